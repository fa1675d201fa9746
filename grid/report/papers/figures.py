"""A paper's figure: a panel for each of its columns, with a line for each of its rows."""

from collections import Counter, defaultdict

from grid.papers.exhibits import Axis, Curves
from grid.report.charts import MEANINGS, curve_of, stage_starts
from grid.report.drawing import Chart, chart
from grid.report.lines import Layout, Line, Plot, panels
from grid.report.papers.matching import Match, Matches
from mmt.scoring.sentence_metrics import SENTENCE_METRICS

Shown = list[tuple[str, Match]]


def drawn(name: str, figure: Curves, matches: Matches) -> Chart | None:
    found, shown = plots(figure, matches)
    if not found:
        return None
    layout = Layout({row.label: {} for row in figure.rows}, str)
    caption = " ".join(filter(None, [figure.caption, figure.note, *matches.notes(shown)]))
    across = max(2, *Counter(column.section for column in found).values())
    every = [panel for plot in found.values() for panel in panels(plot, layout)]
    return chart(name, figure.title, caption, every, across)


def plots(figure: Curves, matches: Matches) -> tuple[dict[Axis, Plot], Shown]:
    """Those that have a line, by column, and the systems in them."""
    found, shown = dict[Axis, Plot](), Shown()
    for column in figure.columns:
        plot = (_against_key if figure.values else _by_epoch)(figure, column, matches, shown)
        if plot.lines:
            found[column] = plot
    return found, shown


def _title(column: Axis) -> str:
    return ", ".join(filter(None, [column.section, column.label]))


def _against_key(figure: Curves, column: Axis, matches: Matches, shown: Shown) -> Plot:
    lines: dict[str, Line] = defaultdict(dict)
    for row in figure.rows:
        place = figure.place(row, column)
        for value in figure.values:
            match = matches.of(f"{place.system} {figure.across}={value}", place.pair)
            if match and (values := match.values(place)):
                lines[row.label][float(value)] = values
                shown.append((row.label, match))
    up = SENTENCE_METRICS[figure.figure].label
    return Plot(_title(column), figure.across.replace("_", " "), up, lines, is_curve=False)


def _by_epoch(figure: Curves, column: Axis, matches: Matches, shown: Shown) -> Plot:
    places = {row.label: figure.place(row, column) for row in figure.rows}
    found = {
        k: match for k, place in places.items() if (match := matches.of(place.system, place.pair))
    }
    starts = [epoch for match in found.values() for epoch in stage_starts(match.system)]
    first = min(starts, default=0) if figure.from_second_stage else 0
    key, lines = figure.place(column).figure, dict[str, Line]()
    for label, match in found.items():
        if line := {x: values for x, values in curve_of(match.system, key).items() if x >= first}:
            lines[label] = line
            shown.append((label, match))
    return Plot(_title(column), figure.across, MEANINGS[key][0], lines, is_log=key == "gate_mean")
