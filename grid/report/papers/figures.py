"""Draw one of a paper's figures from our results: a panel for each column, a line for each row.

`Curves` describes the figure, and an `Axis` is one of its rows or columns. A *place* says what to
plot for a row and a column: which of the paper's systems, on which language pair, and which
quantity (its `figure`). `Matches` finds our system that stands for the paper's. `Exhibits.add`
calls `drawn`.
"""

from collections import Counter, defaultdict

from grid.papers.exhibits import Axis, Curves
from grid.report.charts import MEANINGS, curve_of, stage_starts
from grid.report.drawing import Chart, chart
from grid.report.lines import Line, PanelLayout, Plot, panels
from grid.report.papers.matching import LabelledMatch, Matches
from mmt.scoring.sentence_metrics import SENTENCE_METRICS

FEWEST_ACROSS = 2  # panels side by side, so that a single one does not fill the page


def drawn(name: str, figure: Curves, matches: Matches) -> Chart | None:
    """Draw a figure under this file name, or return None if we have no line for it."""
    plot_of_column, shown = plots(figure, matches)
    if not plot_of_column:
        return None

    layout = PanelLayout({row.label: {} for row in figure.rows}, display=str)
    every_panel = []
    for plot in plot_of_column.values():
        every_panel += panels(plot, layout)
    columns_by_section = Counter(column.section for column in plot_of_column)
    across = max(FEWEST_ACROSS, *columns_by_section.values())
    sentences = [figure.caption, figure.note, *matches.notes(shown)]
    return chart(name, figure.title, " ".join(filter(None, sentences)), every_panel, across)


def plots(figure: Curves, matches: Matches) -> tuple[dict[Axis, Plot], list[LabelledMatch]]:
    """Return the plot of each column that has any line, and the systems in those plots."""
    # A figure with `values` has a setting on its x axis. Any other has the epoch.
    plot_column = _against_key if figure.values else _by_epoch
    plot_of_column = {}
    shown = []
    for column in figure.columns:
        plot, its_systems = plot_column(figure, column, matches)
        if plot.lines:
            plot_of_column[column] = plot
            shown += its_systems
    return plot_of_column, shown


def _title(column: Axis) -> str:
    """Return a panel's title: its column's section and label, as far as it has them."""
    return ", ".join(filter(None, [column.section, column.label]))


def _against_key(
    figure: Curves, column: Axis, matches: Matches
) -> tuple[Plot, list[LabelledMatch]]:
    """Plot a score against a setting such as weight decay, with a system for each point.

    Return the plot and the systems in it, whose departures from the paper the caption must tell.
    """
    lines: dict[str, Line] = defaultdict(dict)
    shown = []
    for row in figure.rows:
        place = figure.place(row, column)
        for value in figure.values:
            match = matches.of(figure.system_at(place.system, value), place.pair)
            if match and (scores := match.values(place)):
                lines[row.label][float(value)] = scores
                shown.append(LabelledMatch(row.label, match))

    across_label = figure.across.replace("_", " ")
    up_label = SENTENCE_METRICS[figure.figure].label
    return Plot(_title(column), across_label, up_label, lines, is_curve=False), shown


def _by_epoch(figure: Curves, column: Axis, matches: Matches) -> tuple[Plot, list[LabelledMatch]]:
    """Plot a quantity that training recorded, such as the gate, with one system for each line.

    Return the plot and the systems in it, whose departures from the paper the caption must tell.
    """
    matched = []
    for row in figure.rows:
        place = figure.place(row, column)
        if match := matches.of(place.system, place.pair):
            matched.append(LabelledMatch(row.label, match))

    first_epoch = _start_of_second_stage(matched) if figure.from_second_stage else 0
    key = figure.place(column).figure
    lines: dict[str, Line] = {}
    shown = []
    for labelled in matched:
        curve = curve_of(labelled.match.system, key)
        line = {epoch: values for epoch, values in curve.items() if epoch >= first_epoch}
        if line:
            lines[labelled.label] = line
            shown.append(labelled)

    up_label = MEANINGS[key][0]
    return Plot(_title(column), figure.across, up_label, lines, is_log=key == "gate_mean"), shown


def _start_of_second_stage(systems: list[LabelledMatch]) -> int:
    """Return the earliest epoch at which any of these systems began a second phase of training.

    A figure of reinforcement learning starts there. Return 0 if no system had such a phase.
    """
    starts: list[int] = []
    for labelled in systems:
        starts += stage_starts(labelled.match.system)
    return min(starts, default=0)
