"""Each difference with its interval, against zero and the margin."""

from collections.abc import Callable

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from grid.analysis.attribution import Findings
from grid.plan import Plan
from grid.report.drawing import LINE, Chart, chart, panel, styled, wrapped
from mmt.scoring.sentence_metrics import label_of
from mmt.scoring.significance import Comparison

COLOURS = {"better": "#0a6b2d", "worse": "#b3261e", "equivalent": "#1a56a8"}
MAX_ROWS = 10
Rows = list[tuple[str, Comparison]]
CAPTION = (
    "A dot is the gain, and its bar the interval that the true gain very likely lies in. A bar "
    "that lies right of zero shows a gain. The grey band is the margin: a gain within it is too "
    "small to matter."
)


def verdict_chart(plan: Plan, findings: Findings, display: Callable[[str], str]) -> Chart | None:
    """A panel for each verdict that has comparisons, in their order."""
    shown = [(each.name, each.rows) for each in findings.attributions]
    groups = [
        (f"{display(name)}, against:", [(display(label), row) for label, row in rows.items()])
        for name, rows in shown
        if rows
    ]
    return _chart("verdicts", "The gain over each rival", groups, plan)


def named_chart(plan: Plan, findings: Findings, display: Callable[[str], str]) -> Chart | None:
    by_label: dict[str, Rows] = {}
    for each in findings.named:
        if each.b and (headline := each.headline(plan.primary)):
            row = f"{display(each.a.name)} against {display(each.b.name)}", headline[1]
            by_label.setdefault(each.label, []).append(row)
    groups = [
        (label, rows[start : start + MAX_ROWS])
        for label, rows in by_label.items()
        for start in range(0, len(rows), MAX_ROWS)
    ]
    return _chart("comparisons", "The comparisons that the space names", groups, plan)


def _chart(name: str, title: str, groups: list[tuple[str, Rows]], plan: Plan) -> Chart | None:
    with styled():
        figures = (_panel(heading, rows, plan) for heading, rows in groups)
        return chart(name, title, CAPTION, figures) if groups else None


def _panel(title: str, rows: Rows, plan: Plan) -> Figure:
    labels = [wrapped(label, 22) for label, _ in rows]
    pitch = 0.12 + LINE * max(len(label.splitlines()) for label in labels)
    widest = max(len(line) for label in labels for line in label.splitlines())
    figure, axes = panel(title, max(0.6, pitch * len(rows)), 0.5, left=0.25 + 0.07 * widest)
    margin, metric = plan.margin(plan.primary), plan.metrics[plan.primary]
    axes.axvspan(-margin, margin, color="#e3e3e3", linewidth=0)
    axes.axvline(0, color="black", linewidth=0.8)
    for n, (_, row) in enumerate(rows):
        (gain, least, most), colour = row.gains, COLOURS.get(row.verdict, "#555555")
        axes.plot([least, most], [n, n], "|-", color=colour, linewidth=1.6)
        axes.plot([gain], [n], "o", color=colour, ms=4.5)
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(MaxNLocator(5))
    change = "gain" if metric.kind.higher_is_better else "fall"
    axes.set_xlabel(f"{change} in {label_of(metric)} (grey: margin, ±{margin:g})")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return figure
