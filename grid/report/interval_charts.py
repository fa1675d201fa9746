"""Charts of comparisons: each gain as a dot, with its interval as a bar, beside the margin.

`Report` calls `verdict_chart` and `named_chart`. A *verdict* says whether a system gains from its
image, by comparing it with *rivals* that lack the right images. The *margin* is the least gain that
matters. The *space*, the experiment's YAML file, may name further comparisons.
"""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from grid.analysis.experiment import Experiment
from grid.analysis.findings import Findings
from grid.report.drawing import LINE, Chart, Panel, chart, wrapped
from mmt.scoring.significance import Comparison

COLOURS = {"better": "#0a6b2d", "worse": "#b3261e", "equivalent": "#1a56a8", "no_gain": "#1a56a8"}
OPEN_COLOUR = "#555555"  # of a comparison that settles nothing
MARGIN_COLOUR = "#e3e3e3"
MAX_INTERVALS = 10  # in a panel
LABEL_CHARACTERS = 22  # in a line
CAPTION = (
    "A dot is the gain, and its bar the interval that the true gain very likely lies in. A bar "
    "that lies right of zero shows a gain. The grey band is the margin: a gain within it is too "
    "small to matter."
)
HOLLOW_DOTS = "A hollow dot has no bar, since there is too little evidence to tell."
Labelled = list[tuple[str, Comparison]]


def verdict_chart(experiment: Experiment, findings: Findings) -> Chart | None:
    """Draw a panel for each verdict that has comparisons, in the order of the verdicts.

    Return None if no verdict has any. The page relies on that order to put each panel beside its
    verdict.
    """
    display = experiment.space.display
    panels = []
    every_row: Labelled = []
    for finding in findings.verdicts:
        by_rival = finding.verdict.rows
        rows = [(display(rival), comparison) for rival, comparison in by_rival.items()]
        if rows:
            panels.append(_panel(f"{display(finding.name)}, against:", rows))
            every_row += rows
    if not panels:
        return None
    return chart("verdicts", "The gain over each rival", _caption(every_row), panels)


def named_chart(experiment: Experiment, findings: Findings) -> Chart | None:
    """Draw the comparisons that the space names, with a panel or more for each name.

    Return None if none of them has a result yet.
    """
    display = experiment.space.display
    rows_by_name: dict[str, Labelled] = defaultdict(list)
    for matchup in findings.named:
        headline = matchup.headline(experiment.design.primary)
        if matchup.b and headline:
            sides = f"{display(matchup.a.name)} against {display(matchup.b.name)}"
            rows_by_name[matchup.label].append((sides, headline[1]))

    panels = []
    every_row: Labelled = []
    for name, rows in rows_by_name.items():
        every_row += rows
        for start in range(0, len(rows), MAX_INTERVALS):
            panels.append(_panel(name, rows[start : start + MAX_INTERVALS]))
    if not panels:
        return None
    return chart("comparisons", "The comparisons that the space names", _caption(every_row), panels)


def _caption(rows: Labelled) -> str:
    """Explain the dots and bars, and the hollow dots too if any of these rows has one."""
    has_hollow_dot = any(comparison.too_few for _, comparison in rows)
    return f"{CAPTION} {HOLLOW_DOTS}" if has_hollow_dot else CAPTION


def _panel(title: str, rows: Labelled) -> Panel:
    """Return a panel with one interval in each row, as high and as wide as its labels need."""
    labels = [wrapped(label, LABEL_CHARACTERS) for label, _ in rows]
    comparisons = [comparison for _, comparison in rows]
    scale = comparisons[0].scale

    def draw(axes: Axes) -> None:
        """Draw the margin's band and the line at zero, then the intervals and their labels."""
        axes.axvspan(-scale.margin, scale.margin, color=MARGIN_COLOUR, linewidth=0)
        axes.axvline(0, color="black", linewidth=0.8)
        for position, comparison in enumerate(comparisons):
            _draw_interval(axes, position, comparison)
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)  # the first row is at the top
        axes.use_sticky_edges = False
        axes.xaxis.set_major_locator(MaxNLocator(5))
        change = "gain" if scale.higher_is_better else "fall"
        axes.set_xlabel(f"{change} in {scale.label} (grey: ±{scale.margin:g})")
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)

    # In inches.
    label_lines = "\n".join(labels).splitlines()
    row_height = 0.12 + LINE * max(len(label.splitlines()) for label in labels)
    for_labels = 0.25 + 0.07 * max(map(len, label_lines))
    return Panel(title, draw, max(0.6, row_height * len(rows)), below=0.5, left=for_labels)


def _draw_interval(axes: Axes, position: int, comparison: Comparison) -> None:
    """Draw one gain with its bar. With too few seeds or sentences, the dot is hollow and alone."""
    gain, least, most = comparison.gain
    colour = COLOURS.get(comparison.verdict, OPEN_COLOUR)
    if not comparison.too_few:
        axes.plot([least, most], [position, position], "|-", color=colour, linewidth=1.6)
    fill = "white" if comparison.too_few else colour
    axes.plot([gain], [position], "o", color=colour, markersize=4.5, markerfacecolor=fill)
