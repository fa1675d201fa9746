"""The report's line charts: scores against each swept or tuned key, and the curves of training.

`Report` calls `line_charts`, and `lines.py` does the drawing. A *system* is one choice of all the
settings but the seed, and a `SeedGroup` holds its runs. A *key* is one setting. It is *swept* if
the experiment reports a system for each of its values, and *tuned* if one value is chosen on
validation. A *family* is the systems that differ only in the key on the x axis, and so make one
line. A run's *history* has its measurements after each epoch, and a *stage* is one phase of
training, such as reinforcement after likelihood training.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.results import Results
from grid.report.drawing import Chart, chart
from grid.report.lines import Line, PanelLayout, Plot, panels
from mmt.store.records import EXTRA_LOSS, Judged

GATE_KEY = "gate_mean"  # in a trial's history
GATE_MEANING = (
    "The gate is the weight, from 0 to 1, that a model gives its image, averaged over the words. "
    "A model with a tiny gate may still need its image, so only the test with wrong images shows "
    "whether it does."
)
CURVES = {  # the title of the chart of each key of the history
    GATE_KEY: "Gate on validation",
    "valid_nll": "Validation NLL",
    "valid_reward": "Validation sentence reward",
    "valid_bleu": "Validation BLEU, greedy",
    "sampled_reward": "Reward of samples",
    "explained_variance": "Share of the variance in returns that is predicted",
    "recall_at_5": "Retriever's recall at 5 on validation",
    "distinct_retrieved": "Distinct images retrieved on validation",
}
MEANINGS = {  # the label of its y axis, and how to read it
    GATE_KEY: ("gate", GATE_MEANING),
    "valid_nll": (
        "nats a token",
        "NLL is how surprised the model is by the right translations. Lower is better.",
    ),
    "valid_reward": ("reward", "The reward scores each translation by itself. Higher is better."),
    "valid_bleu": ("BLEU", "Greedy search takes the likeliest word each time."),
    "sampled_reward": ("reward", "The score of the translations that A2C draws to learn from."),
    "explained_variance": ("share", "How well A2C foresees the reward. 1 is perfect."),
    "recall_at_5": ("recall", "How often a sentence's own image is among the five retrieved."),
    "distinct_retrieved": ("images", "Few of them means that all sentences get the same images."),
}
# Systems that differ in one of these keys get a line each. Any other key gets an axis.
COMPARED_KEYS = (
    "pair",
    "backbone",
    "fusion",
    "features",
    "objective",
    "audit",
    "trainer",
    "outputs",
)
WIDER_LINES = "Markers only tell the lines apart. Where lines run together, those behind are wider."
Families = Mapping[str, list[SeedGroup]]  # the systems that one line joins, by its name


def line_charts(results: Results) -> list[Chart]:
    """Draw all the line charts of an experiment. A system has one colour in all of them."""
    experiment = results.experiment
    systems = [group for group in results.systems if group.done_cells]
    layout = PanelLayout(
        {group.name: group.settings for group in systems}, experiment.space.display
    )

    charts = []
    for key in experiment.design.varying:
        if key not in COMPARED_KEYS and key not in experiment.design.tuned:
            charts += _swept_charts(key, systems, experiment, layout)
    charts += _tuning_charts(results, systems, layout)
    trained = [group for group in systems if group.traits.trains]
    return charts + _training_charts(trained, layout)


def _file_name(text: str) -> str:
    """Replace any character that a file's name should not have. A plug-in may name a key."""
    return re.sub(r"[^\w.-]", "_", text)


def _under_test(families: Families) -> set[str]:
    """Return the names of the lines whose systems are tested for a gain from the image.

    These lines are drawn over those of the baselines and controls, so that they are never hidden.
    """
    names = set()
    for name, family in families.items():
        if any(group.traits.judged != Judged.NOT for group in family):
            names.add(name)
    return names


def _has_several_seeds(lines: Iterable[Line]) -> bool:
    """Return whether any point averages several seeds, which the caption must then explain."""
    return any(max(map(len, line.values())) > 1 for line in lines)


def _x_of(group: SeedGroup, key: str) -> object:
    """Return a system's value of a key as a place on an axis: a number, or else text."""
    value = group.settings[key]
    return value if type(value) in (int, float) else str(value)


def _swept_charts(
    key: str, systems: list[SeedGroup], experiment: Experiment, of_systems: PanelLayout
) -> list[Chart]:
    """Draw the primary metric against one key, with a chart for each split.

    A line joins the systems that differ only in that key. A family with a single value of the key
    is drawn as a point, and there is no chart if every family is such a point. `of_systems` has the
    systems' colours, which their families take over.
    """
    design = experiment.design
    families: dict[str, list[SeedGroup]] = defaultdict(list)
    for group in systems:
        if key in group.settings:
            families[design.name_without(group.system, [key, *design.tuned])].append(group)

    members = {}
    splits: dict[str, None] = {}
    has_line = False
    for name, family in families.items():
        members[name] = [group.name for group in family]
        splits |= dict.fromkeys(family[0].splits)
        has_line |= len({_x_of(group, key) for group in family}) > 1
    if not has_line:
        return []
    layout = of_systems.of_families(members)
    if own_set := experiment.primary.own_set:
        splits = {own_set: None}

    charts = []
    metric = experiment.primary.scale.label
    across = layout.display(key)
    for split in splits:
        lines = _lines_against(key, families, split, design.primary)
        if not lines:
            continue
        title = f"{metric} on {split}"
        plot = Plot(title, across, metric, lines, is_curve=False, foremost=_under_test(families))
        caption = f"{title} for each value of {across}, spaced evenly."
        if _has_several_seeds(lines.values()):
            caption += " A point is the mean of the seeds, and its bar their standard deviation."
        name = _file_name(f"{'decay' if key == 'weight_decay' else key}-{split}")
        charts.append(chart(name, title, caption, panels(plot, layout)))
    return charts


def _lines_against(key: str, families: Families, split: str, metric: str) -> dict[str, Line]:
    """Return each family's scores on a split, by the value of a key.

    Where two systems of a family have the same value, the later one is taken. The tuning charts
    sort each family so that this is the better one.
    """
    lines: dict[str, Line] = defaultdict(dict)
    for name, family in families.items():
        for system in family:
            values = system.values(split, metric)
            if values and key in system.settings:
                lines[name][_x_of(system, key)] = values
    return dict(lines)


def _tuning_charts(
    results: Results, systems: list[SeedGroup], of_systems: PanelLayout
) -> list[Chart]:
    """Draw, for each tuned key, the best validation score that each system had at each value."""
    design = results.experiment.design
    families = {}
    finished = []
    for tuning in results.tunings.values():
        name = design.name_without(tuning.tried[0].system, design.tuned)
        families[name] = sorted(tuning.tried, key=SeedGroup.merit)  # so that the best is the last
        finished += [setting for setting in tuning.tried if setting.done_cells]
    if not finished:
        return []
    layout = _tuning_layout(families, systems, of_systems)
    measure = finished[0].tuning_measure
    metric = measure.scale.label

    charts = []
    for key in design.tuned:
        lines = _lines_against(key, families, "val", measure.name)
        if not lines:
            continue
        across = layout.display(key)
        title = f"Tuning: {metric} on val"
        plot = Plot(title, across, metric, lines, is_curve=False, foremost=_under_test(families))
        caption = (
            f"Each system's best validation {metric} at each value of {across} that it tried. "
            "These seeds served only to choose a setting."
        )
        charts.append(chart(_file_name(f"tuning-{key}"), title, caption, panels(plot, layout)))
    return charts


def _tuning_layout(
    families: Families, systems: list[SeedGroup], of_systems: PanelLayout
) -> PanelLayout:
    """Return the colours and panels for the tuning charts.

    Once every tuned system has final runs, each keeps the colour that it has in the other charts.
    Until then the colours are dealt afresh.
    """
    first_finished: dict[str, list[str]] = {}
    for group in systems:
        design = group.experiment.design
        first_finished.setdefault(design.name_without(group.system, design.tuned), [group.name])
    if families.keys() <= first_finished.keys():
        return of_systems.of_families({name: first_finished[name] for name in families})
    settings = {name: family[0].settings for name, family in families.items()}
    return PanelLayout(settings, of_systems.display)


def _training_charts(systems: list[SeedGroup], layout: PanelLayout) -> list[Chart]:
    """Draw a chart by epoch for each quantity, such as validation NLL, that training recorded."""
    stages = {system.name: stage_starts(system) for system in systems}
    foremost = _under_test({system.name: [system] for system in systems})
    charts = []
    for key, title in _curve_titles(systems).items():
        lines = {system.name: line for system in systems if (line := curve_of(system, key))}
        for line in lines.values():
            if key == "valid_nll" and len(line) > 3:
                line.pop(0, None)  # The untrained model's NLL would flatten the rest.
        y_label, _ = MEANINGS.get(key, ("loss", ""))
        plot = Plot(
            title, "epoch", y_label, lines, is_log=key == GATE_KEY, stages=stages, foremost=foremost
        )
        if drawn := panels(plot, layout):
            charts.append(chart(_file_name(key), title, _curve_caption(key, plot, systems), drawn))
    return charts


def _curve_titles(systems: list[SeedGroup]) -> dict[str, str]:
    """Return the title of each quantity that may have a curve, by its key in the history.

    A fusion, the part of a model that brings in the image, may record extra losses of its own.
    """
    recorded: set[str] = set()
    for system in systems:
        for epoch in system.epochs:
            recorded.update(epoch.figures)
    titles = dict(CURVES)
    for key in sorted(recorded):
        if key.startswith(EXTRA_LOSS):
            titles[key] = f"The fusion's {key.removeprefix(EXTRA_LOSS)} loss in training"
    return titles


def _curve_caption(key: str, plot: Plot, systems: list[SeedGroup]) -> str:
    """Say what a chart of training shows, and how to read it."""
    sentences = [f"{plot.title}, after each pass over the training text."]
    if _has_several_seeds(plot.lines.values()):
        if plot.is_log:
            sentences.append("A line is the median of the seeds, and its band spans them.")
        else:
            sentences.append("A line is the mean of the seeds.")
    if len(plot.lines) > 1:
        sentences.append(WIDER_LINES)
    if key in MEANINGS:
        sentences.append(MEANINGS[key][1])
    beams = [system.settings.get("beam", 1) for system in systems if system.name in plot.lines]
    if key == "valid_bleu" and max(beams) > 1:
        sentences.append("The tables' scores come from beam search, so the two do not compare.")
    if any(plot.stages[name] for name in plot.lines):
        sentences.append("A dotted line is where the stage beside it begins.")
    return " ".join(sentences)


def curve_of(group: SeedGroup, figure: str) -> Line:
    """Return every seed's value of one quantity of the history, by epoch. `papers/` uses it too."""
    line: Line = defaultdict(list)
    for epoch in group.epochs:
        if figure in epoch.figures:
            line[epoch.epoch].append(epoch.figures[figure])
    return line


def stage_starts(group: SeedGroup) -> dict[int, str]:
    """Return the name of each later stage of training, by the epoch after which it began."""
    starts = {}
    for history in group.histories:
        for last, first in pairwise(history):
            if first.get("stage") != last.get("stage"):
                starts[last["epoch"]] = first.get("stage", "")
    return starts
