"""A paper's figure: a panel for each of its columns, with a line for each of its rows."""

from collections import Counter, defaultdict

from grid.report.drawing import Chart, chart, styled
from grid.report.exhibits.casting import Cast, Part
from grid.report.exhibits.described import Axis, Curves
from grid.report.figures import MEANINGS, stage_starts
from grid.report.lines import Layout, Line, Plot, panels
from mmt.scoring.sentence_metrics import SENTENCE_METRICS

Shown = list[tuple[str, Part]]


def drawn(name: str, figure: Curves, cast: Cast) -> Chart | None:
    found, shown = plots(figure, cast)
    if not found:
        return None
    layout = Layout({row.label: {} for row in figure.rows}, str)
    sentences = [figure.caption, figure.note, *cast.notes(shown)]
    across = max(Counter(column.section for column in found).values())
    with styled():
        pages = (page for plot in found.values() for page in panels(plot, layout))
        return chart(name, figure.title, " ".join(filter(None, sentences)), pages, max(2, across))


def plots(figure: Curves, cast: Cast) -> tuple[dict[Axis, Plot], Shown]:
    """Those that have a line, by column, and the systems in them."""
    found, shown = dict[Axis, Plot](), Shown()
    for column in figure.columns:
        plot = (_against_key if figure.values else _by_epoch)(figure, column, cast, shown)
        found |= {column: plot} if plot.lines else {}
    return found, shown


def _title(column: Axis) -> str:
    return ", ".join(filter(None, [column.section, column.label]))


def _against_key(figure: Curves, column: Axis, cast: Cast, shown: Shown) -> Plot:
    lines: dict[str, Line] = defaultdict(dict)
    for row in figure.rows:
        place = figure.place(row, column)
        for value in figure.values:
            part = cast.part(f"{place.system} {figure.across}={value}", place.pair)
            if part and (values := part.values(place)):
                lines[row.label][float(value)] = values
                shown.append((row.label, part))
    up = SENTENCE_METRICS[figure.figure].label
    return Plot(_title(column), figure.across.replace("_", " "), up, lines, is_curve=False)


def _by_epoch(figure: Curves, column: Axis, cast: Cast, shown: Shown) -> Plot:
    places = {row.label: figure.place(row, column) for row in figure.rows}
    parts = {k: part for k, each in places.items() if (part := cast.part(each.system, each.pair))}
    stages = {label: stage_starts(part.system) for label, part in parts.items()}
    starts = [epoch for each in stages.values() for epoch in each if figure.from_second_stage]
    key = figure.place(column).figure
    is_log, lines = key == "gate_mean", dict[str, Line]()
    for label, part in parts.items():
        line: Line = defaultdict(list)
        for epoch in part.system.epochs:
            value = epoch.figures.get(key)
            if value is not None and (value > 0 or not is_log):
                line[epoch.epoch].append(value)
        if line := {x: values for x, values in line.items() if x >= min(starts, default=0)}:
            lines[label] = line
            shown.append((label, part))
    return Plot(_title(column), figure.across, MEANINGS[key][0], lines, is_log=is_log)
