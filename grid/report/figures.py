"""The report's line charts: scores against each swept or tuned key, and training curves."""

import re
from collections import defaultdict
from functools import partial
from itertools import pairwise

from grid.analysis.procedure import Procedure
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from grid.report.display import display_name
from grid.report.drawing import STYLE, Chart, chart, styled
from grid.report.lines import MAX_LINES, Layout, Line, Plot, panels
from mmt.model.extra_losses import PREFIX
from mmt.scoring.sentence_metrics import label_of

__all__ = ["CURVES", "MAX_LINES", "STYLE", "Chart", "Line", "charts"]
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
    "valid_bleu": (
        "BLEU",
        "Greedy search takes the likeliest word each time, so this is below the tables' scores.",
    ),
    "sampled_reward": ("reward", "The score of the translations that A2C draws to learn from."),
    "explained_variance": ("share", "How well A2C foresees the reward. 1 is perfect."),
    "recall_at_5": ("recall", "How often a sentence's own image is among the five retrieved."),
    "distinct_retrieved": ("images", "Few of them means that all sentences get the same images."),
}
COMPARED = ("pair", "backbone", "fusion", "features", "objective")  # as lines, and not as an axis


def charts(systems: list[SeedGroup], procedure: Procedure | None = None) -> list[Chart]:
    if not (systems or procedure):
        return []
    plan = procedure.plan if procedure else systems[0].measurements.plan
    display = partial(display_name, plan.space)
    swept = [key for key in plan.varying if key not in (*COMPARED, *plan.tuned)]
    layout = Layout({each.name: each.settings for each in systems}, display)
    with styled():
        found = [each for key in swept for each in _against(key, systems, plan, layout)]
        found += _tuning(procedure, systems, layout) if procedure else []
        return found + (_curves(systems, layout) if systems else [])


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text)


def _against(key: str, systems: list[SeedGroup], plan: Plan, whole: Layout) -> list[Chart]:
    families, display = defaultdict(list), whole.display
    for system in systems:
        if key in system.settings:
            families[plan.names.of(system.cell.config, [key, *plan.tuned])].append(system)
    swept = {
        k: each for k, each in families.items() if len({str(s.settings[key]) for s in each}) > 1
    }
    layout = whole.of_families({name: [s.name for s in each] for name, each in swept.items()})
    found, metric = [], label_of(plan.metrics[plan.primary])
    for split in dict.fromkeys(s for family in swept.values() for s in family[0].splits):
        scores = {
            name: {_x(each, key): v for each in family if (v := each.values(split, plan.primary))}
            for name, family in swept.items()
        }
        title, lines = f"{metric} on {split}", {k: line for k, line in scores.items() if line}
        plot = Plot(title, display(key), metric, lines, is_curve=False)
        caption = (
            f"{title} for each value of {display(key)}, spaced evenly. A point is the mean of the "
            "seeds, and its bar their standard deviation."
        )
        name = _file_name(f"{'decay' if key == 'weight_decay' else key}-{split}")
        found += [chart(name, title, caption, panels(plot, layout))] if lines else []
    return found


def _x(system: SeedGroup, key: str) -> object:
    value = system.settings[key]
    return value if type(value) in (int, float) else str(value)


def _tuning(procedure: Procedure, systems: list[SeedGroup], whole: Layout) -> list[Chart]:
    plan, display, found = procedure.plan, whole.display, []
    arms = {
        plan.names.of(tuning.tried[0].cell.config, plan.tuned): tuning.tried
        for tuning in procedure.tunings.values()
    }
    layout = Layout({name: tried[0].settings for name, tried in arms.items()}, display)
    chosen = {plan.names.of(s.cell.config, plan.tuned): [s.name] for s in reversed(systems)}
    if arms.keys() <= chosen.keys():
        layout = whole.of_families({name: chosen[name] for name in arms})
    metric = label_of(plan.metrics[plan.primary])
    for key in plan.tuned:
        lines: dict[str, Line] = defaultdict(dict)
        for name, tried in arms.items():
            for each in sorted(tried, key=SeedGroup.merit):  # so that the best is the last
                if key in each.settings and (values := each.values("val", plan.primary)):
                    lines[name][_x(each, key)] = values
        title = f"Tuning: {metric} on val"
        plot = Plot(title, display(key), metric, lines, is_curve=False)
        caption = (
            f"Each system's best validation {metric} at each value of {display(key)} that it "
            "tried. These seeds served only to choose a setting."
        )
        name = _file_name(f"tuning-{key}")
        found += [chart(name, title, caption, panels(plot, layout))] if lines else []
    return found


def _curves(systems: list[SeedGroup], layout: Layout) -> list[Chart]:
    found = []
    logged = {key for system in systems for epoch in system.epochs for key in epoch.figures}
    extra = {key: key.removeprefix(PREFIX) for key in sorted(logged) if key.startswith(PREFIX)}
    titles = CURVES | {key: f"The fusion's {name} loss in training" for key, name in extra.items()}
    stages = {system.name: stage_starts(system) for system in systems}
    for key, title in titles.items():
        lines: dict[str, Line] = defaultdict(lambda: defaultdict(list))
        is_log = key == "gate_mean"
        for system in systems:
            for epoch in system.epochs:
                if (value := epoch.figures.get(key)) is not None and (value > 0 or not is_log):
                    lines[system.name][epoch.epoch].append(value)
        for line in lines.values() if key == "valid_nll" else ():
            if len(line) > 3:
                line.pop(0, None)  # the untrained model's would flatten the rest
        if lines:
            up, meaning = MEANINGS.get(key, ("loss", ""))
            plot = Plot(title, "epoch", up, lines, is_log=is_log, stages=stages)
            caption = f"{title}, after each pass over the training text, as the mean of the seeds."
            marked = " A dotted line is where the stage beside it begins."
            caption += f" {meaning}".rstrip() + marked * any(stages[name] for name in lines)
            found.append(chart(_file_name(key), title, caption, panels(plot, layout)))
    return found


def stage_starts(system: SeedGroup) -> dict[int, str]:
    return {
        last["epoch"]: first.get("stage", "")
        for history in system.histories
        for last, first in pairwise(history)
        if first.get("stage") != last.get("stage")
    }
