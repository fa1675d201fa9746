"""What a user should know of a plan before it runs."""

from itertools import product
from pathlib import Path
from typing import Any

from grid.design import Cell, Design
from grid.plan.plan import Plan
from mmt.store.launches import recorded_launches
from mmt.store.records import Status
from mmt.support.console import counted
from mmt.trial.base import Trial
from mmt.trial.kinds import kind_of, unused_keys

INPUT_KEYS = (
    "pair",
    "backbone",
    "fusion",
    "features",
    "objects",
    "mask",
    "audit",
    "audit_photos",
    "trainer",
    "trainer_raw",
    "trainer_regions",
)


def plan_warnings(plan: Plan) -> list[str]:
    inputs = (
        f"{trial.config.system.pair}: {line}"
        for trial in distinct_inputs(plan, plan.cells)
        for line in trial.describe_inputs()
    )
    lines = [*dict.fromkeys(inputs), *key_warnings(plan), *_older_results(plan)]
    for cell in plan.cells:
        if cell.status() != Status.DONE and (calls := plan.trials[cell].paid_calls(plan.store)):
            lines.append(f"{cell.system.name} will make {counted(calls, 'call')} to its server.")
    if plan.recalled:
        cells = counted(len(plan.recalled), "cell")
        lines.append(f"{cells} lack their features here, so their stored results stand.")
    return lines


def distinct_inputs(plan: Plan, cells: list[Cell]) -> list[Trial[Any]]:
    """One trial for each way of reading the data."""
    by_inputs = {tuple(map(cell.system.settings.get, INPUT_KEYS)): cell for cell in cells}
    return [plan.trials[cell] for cell in by_inputs.values()]


def key_warnings(plan: Plan) -> list[str]:
    """Whatever the space or `--set` asks for that none of its trials will do."""
    named, used, swept, changing = (set[str]() for _ in range(4))
    tuned, lines = plan.space.tuned_settings(plan.overrides)[0], list[str]()
    for axes in plan.space.axes(plan.overrides):
        varied = tuned.keys() | {key for key, values in axes.items() if len(values) > 1}
        named, swept = named | axes.keys(), swept | varied
        for values in product(*(axes | {"seed": axes["seed"][:1]}).values()):
            given = dict(zip(axes, values, strict=True)) | tuned
            config = plan.designer.resolve(given)
            heeded = given.keys() - unused_keys(given, config)
            used, changing = used | heeded, changing | (heeded & varied)
            lines += kind_of(config).overruled(given, config)
    for key in sorted(swept - changing):
        lines.append(
            f"{key} is swept, but changes no cell: other keys overrule it or leave it out."
        )
    if unused := sorted(named - used - swept - {"seed"}):
        lines.append(f"These keys apply to no cell: {', '.join(unused)}.")
    for comparison in plan.design.comparisons:
        if not comparison.pairs:
            label = comparison.label
            lines.append(f"The comparison '{label}' matches no pair of cells, so it is not made.")
    if idle := [name for name in plan.space.names if name not in _words_of_names(plan.design)]:
        lines.append(f"No system's name has {', '.join(map(repr, idle))}, which `names` lists.")
    return [f"Warning: {line}" for line in dict.fromkeys(lines)]


def _words_of_names(design: Design) -> set[str]:
    names = {system.name for system in design.systems.values()}
    words = {word for name in names for word in name.split()}
    return {*names, *words, *(word.split("=")[0] for word in words)}


def _older_results(plan: Plan) -> list[str]:
    """A line for each plug-in that has stored results from before it was edited."""
    ours, lines = plan.experiment.plug_ins, []
    files, identities = (
        {Path(plug_in["name"]).name for plug_in in ours},
        {plug_in["identity"] for plug_in in ours},
    )
    planned = {cell.id for cell in plan.cells}
    for launch in recorded_launches(plan.store) if ours else []:
        theirs = {
            Path(plug_in["name"]).name
            for plug_in in launch.plug_ins
            if plug_in["identity"] not in identities
        }
        older = plan.store.stored(launch.ids) - planned
        if older and (edited := theirs & files):
            lines.append(
                f"{', '.join(sorted(edited))} had other code on {launch.date[:10]}. The "
                f"{counted(len(older), 'trial')} of that launch of {launch.space['name']} are "
                "kept, and `mmt trials` lists them, but they do not count here."
            )
    return list(dict.fromkeys(lines))
