"""The report's charts: intervals, scores against each swept or tuned key, and training curves."""

import re
from collections import defaultdict
from itertools import pairwise
from typing import Any

from matplotlib.ticker import MaxNLocator

from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.results import Results
from grid.report.drawing import LINE, Chart, Panel, chart, wrapped
from grid.report.lines import Layout, Line, Plot, panels
from mmt.scoring.significance import Comparison
from mmt.store.records import EXTRA_LOSS

CURVES = {  # keys of the history
    "gate_mean": "Mean gate on validation",
    "valid_nll": "Validation NLL",
    "valid_reward": "Validation sentence reward",
    "valid_bleu": "Validation BLEU, greedy",
    "sampled_reward": "Reward of samples",
    "explained_variance": "Share of the variance in returns that is predicted",
    "recall_at_5": "Retriever's recall at 5 on validation",
    "distinct_retrieved": "Distinct images retrieved on validation",
}
MEANINGS = {  # the axis, and how to read it
    "gate_mean": (
        "gate",
        "The gate is how much of the image a model lets in, from 0 to 1. One that falls towards 0 "
        "has shut the image out.",
    ),
    "valid_nll": (
        "nats a token",
        "NLL is how surprised the model is by the right translations. Lower is better.",
    ),
    "valid_reward": ("reward", "The score of single sentences that reinforcement (A2C) raises."),
    "valid_bleu": ("BLEU", "Greedy search takes the likeliest word each time."),
    "sampled_reward": ("reward", "The score of the translations that A2C draws to learn from."),
    "explained_variance": ("share", "How well A2C foresees the reward. 1 is perfect."),
    "recall_at_5": ("recall", "How often a sentence's own image is among the five retrieved."),
    "distinct_retrieved": ("images", "Few of them means that all sentences get the same images."),
}
# These are drawn as lines, and not along an axis.
COMPARED = ("pair", "backbone", "fusion", "features", "objective", "audit")
COLOURS = {"better": "#0a6b2d", "worse": "#b3261e", "equivalent": "#1a56a8"}
MAX_INTERVALS = 10  # in a panel
INTERVALS_CAPTION = (
    "A dot is the gain, and its bar the interval that the true gain very likely lies in. A bar "
    "that lies right of zero shows a gain. The grey band is the margin: a gain within it is too "
    "small to matter."
)
Labelled = list[tuple[str, Comparison]]


def verdict_chart(experiment: Experiment, findings: Findings) -> Chart | None:
    """A panel for each verdict that has comparisons, in their order."""
    display, found = experiment.space.display, []
    for finding in findings.verdicts:
        if rows := [(display(rival), row) for rival, row in finding.verdict.rows.items()]:
            found.append(_intervals(f"{display(finding.name)}, against:", rows))
    return (
        chart("verdicts", "The gain over each rival", INTERVALS_CAPTION, found) if found else None
    )


def named_chart(experiment: Experiment, findings: Findings) -> Chart | None:
    display, by_label = experiment.space.display, defaultdict(list)
    for matchup in findings.named:
        if matchup.b and (headline := matchup.headline(experiment.design.primary)):
            sides = f"{display(matchup.a.name)} against {display(matchup.b.name)}"
            by_label[matchup.label].append((sides, headline[1]))
    found = [
        _intervals(label, rows[start : start + MAX_INTERVALS])
        for label, rows in by_label.items()
        for start in range(0, len(rows), MAX_INTERVALS)
    ]
    title = "The comparisons that the space names"
    return chart("comparisons", title, INTERVALS_CAPTION, found) if found else None


def _intervals(title: str, rows: Labelled) -> Panel:
    labels, scale = [wrapped(label, 22) for label, _ in rows], rows[0][1].scale

    def draw(axes: Any) -> None:
        axes.axvspan(-scale.margin, scale.margin, color="#e3e3e3", linewidth=0)
        axes.axvline(0, color="black", linewidth=0.8)
        for n, (_, row) in enumerate(rows):
            (gain, least, most), colour = row.gains, COLOURS.get(row.verdict, "#555555")
            if not row.too_few:
                axes.plot([least, most], [n, n], "|-", color=colour, linewidth=1.6)
            axes.plot(
                [gain], [n], "o", color=colour, ms=4.5, mfc="white" if row.too_few else colour
            )
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.use_sticky_edges = False
        axes.xaxis.set_major_locator(MaxNLocator(5))
        change = "gain" if scale.higher_is_better else "fall"
        axes.set_xlabel(f"{change} in {scale.label} (grey: margin, ±{scale.margin:g})")
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)

    pitch = 0.12 + LINE * max(len(label.splitlines()) for label in labels)
    widest = max(len(line) for label in labels for line in label.splitlines())
    return Panel(title, draw, max(0.6, pitch * len(rows)), below=0.5, left=0.25 + 0.07 * widest)


def line_charts(results: Results) -> list[Chart]:
    design, systems = results.experiment.design, [group for group in results.systems if group.done]
    layout = Layout(
        {group.name: group.settings for group in systems}, results.experiment.space.display
    )
    swept = [key for key in design.varying if key not in (*COMPARED, *design.tuned)]
    found = [drawn for key in swept for drawn in _against(key, systems, results.experiment, layout)]
    return found + _tuning(results, systems, layout) + _curves(systems, layout)


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text)


def _against(
    key: str, systems: list[SeedGroup], experiment: Experiment, whole: Layout
) -> list[Chart]:
    """A system that has only one value of the key is a point beside the others' lines."""
    design, display, families = experiment.design, whole.display, defaultdict(list)
    for system in systems:
        if key in system.settings:
            families[design.name_without(system.system, [key, *design.tuned])].append(system)
    if not any(len({_x(group, key) for group in family}) > 1 for family in families.values()):
        return []
    layout = whole.of_families({name: [group.name for group in f] for name, f in families.items()})
    found, metric = [], experiment.primary.scale.label
    for split in dict.fromkeys(split for family in families.values() for split in family[0].splits):
        scores = {
            name: {
                _x(group, key): v for group in family if (v := group.values(split, design.primary))
            }
            for name, family in families.items()
        }
        if not (lines := {name: line for name, line in scores.items() if line}):
            continue
        plot = Plot(f"{metric} on {split}", display(key), metric, lines, is_curve=False)
        caption = (
            f"{plot.title} for each value of {display(key)}, spaced evenly. A point is the mean of "
            "the seeds, and its bar their standard deviation."
        )
        name = _file_name(f"{'decay' if key == 'weight_decay' else key}-{split}")
        found.append(chart(name, plot.title, caption, panels(plot, layout)))
    return found


def _x(system: SeedGroup, key: str) -> object:
    value = system.settings[key]
    return value if type(value) in (int, float) else str(value)


def _tuning(results: Results, systems: list[SeedGroup], whole: Layout) -> list[Chart]:
    design, display, found = results.experiment.design, whole.display, []
    arms = {
        design.name_without(tuning.tried[0].system, design.tuned): tuning.tried
        for tuning in results.tunings.values()
    }
    layout = Layout({name: tried[0].settings for name, tried in arms.items()}, display)
    chosen = {
        design.name_without(group.system, design.tuned): [group.name] for group in reversed(systems)
    }
    if arms.keys() <= chosen.keys():
        layout = whole.of_families({name: chosen[name] for name in arms})
    metric = results.experiment.primary.scale.label
    for key in design.tuned:
        lines: dict[str, Line] = defaultdict(dict)
        for name, tried in arms.items():
            for group in sorted(tried, key=SeedGroup.merit):  # so that the best is the last
                if key in group.settings and (values := group.values("val", design.primary)):
                    lines[name][_x(group, key)] = values
        if not lines:
            continue
        plot = Plot(f"Tuning: {metric} on val", display(key), metric, lines, is_curve=False)
        caption = (
            f"Each system's best validation {metric} at each value of {display(key)} that it "
            "tried. These seeds served only to choose a setting."
        )
        found.append(chart(_file_name(f"tuning-{key}"), plot.title, caption, panels(plot, layout)))
    return found


def _curves(systems: list[SeedGroup], layout: Layout) -> list[Chart]:
    titles, found = dict(CURVES), []
    for key in sorted(
        {key for system in systems for epoch in system.epochs for key in epoch.figures}
    ):
        if key.startswith(EXTRA_LOSS):
            titles[key] = f"The fusion's {key.removeprefix(EXTRA_LOSS)} loss in training"
    stages = {system.name: stage_starts(system) for system in systems}
    for key, title in titles.items():
        if not (lines := {group.name: line for group in systems if (line := curve_of(group, key))}):
            continue
        for line in lines.values():
            if key == "valid_nll" and len(line) > 3:
                line.pop(0, None)  # the untrained model's would flatten the rest
        up, meaning = MEANINGS.get(key, ("loss", ""))
        sentences = [
            f"{title}, after each pass over the training text, as the mean of the seeds.",
            meaning,
        ]
        if key == "valid_bleu" and any(group.settings.get("beam", 1) > 1 for group in systems):
            sentences.append("The tables' scores come from beam search, so the two do not compare.")
        if any(stages[name] for name in lines):
            sentences.append("A dotted line is where the stage beside it begins.")
        plot = Plot(title, "epoch", up, lines, is_log=key == "gate_mean", stages=stages)
        found.append(
            chart(_file_name(key), title, " ".join(filter(None, sentences)), panels(plot, layout))
        )
    return found


def curve_of(system: SeedGroup, figure: str) -> Line:
    """Each epoch with every seed's value. A gate of zero has no place on a log scale."""
    line: Line = defaultdict(list)
    for epoch in system.epochs:
        value = epoch.figures.get(figure)
        if value is not None and (value > 0 or figure != "gate_mean"):
            line[epoch.epoch].append(value)
    return line


def stage_starts(system: SeedGroup) -> dict[int, str]:
    return {
        last["epoch"]: first.get("stage", "")
        for history in system.histories
        for last, first in pairwise(history)
        if first.get("stage") != last.get("stage")
    }
