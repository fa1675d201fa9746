"""What a user should know of a plan before it runs: what it reads, costs, and leaves unused.

Nothing here stops a run. The faults that do are found by `grid/plan/checks.py`.

A *space* is an experiment's YAML file, and a *plan* lists its *cells*, each of which is one system
with one seed. A *key* is one option, and is *swept* if the space gives it several values. A
*launch* is the record of an earlier run. `grid/sweep.py` prints these lines.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from grid.plan.plan import Plan
from mmt.store.launches import recorded_launches
from mmt.store.records import Status
from mmt.support.console import counted
from mmt.trial.kinds import overruled_keys, unused_keys


def plan_warnings(plan: Plan) -> list[str]:
    """Return every line that the user is told before the plan runs."""
    lines = _input_descriptions(plan)
    lines += key_warnings(plan)
    lines += _edited_plug_ins(plan)
    lines += _paid_calls(plan)
    if plan.recalled:
        cells = counted(len(plan.recalled), "cell")
        lines.append(f"{cells} lack their features here, so their stored results stand.")
    return lines


def _input_descriptions(plan: Plan) -> list[str]:
    """Describe the text and the images that the trials read, each once."""
    lines = []
    for trial in plan.distinct_inputs(plan.cells):
        pair = trial.config.system.pair
        lines += [f"{pair}: {line}" for line in trial.inputs.describe()]
    return list(dict.fromkeys(lines))


def _paid_calls(plan: Plan) -> list[str]:
    """Say how many calls each unfinished audit of a server will make, since they may cost money.

    An audit puts the test sentences to a finished system, such as a hosted chat model.
    """
    lines = []
    for cell in plan.cells:
        if cell.status() == Status.DONE:
            continue
        answers = plan.trials[cell].answers
        calls = answers.paid_calls(plan.store) if answers else 0
        if calls:
            lines.append(f"{cell.system.name} will make {counted(calls, 'call')} to its server.")
    return lines


@dataclass
class _KeyUse:
    """What becomes of the keys that a space and `--set` give, over all of the space's settings."""

    named: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)  # those that some setting heeds
    swept: set[str] = field(default_factory=set)  # those that take several values
    swept_and_used: set[str] = field(default_factory=set)  # heeded where they take several values
    overruled: list[str] = field(default_factory=list)  # a line for each value that gives way


def key_warnings(plan: Plan) -> list[str]:
    """Warn of whatever the space or `--set` asks for that none of the trials will do."""
    use = _use_of_keys(plan)
    lines = list(use.overruled)
    for key in sorted(use.swept - use.swept_and_used):
        lines.append(
            f"{key} is swept, but changes no cell: other keys overrule it or leave it out."
        )
    unused = sorted(use.named - use.used - use.swept - {"seed"})
    if unused:
        lines.append(f"These keys apply to no cell: {', '.join(unused)}.")

    for comparison in plan.design.comparisons:
        if not comparison.pairs:
            label = comparison.label
            lines.append(f"The comparison '{label}' matches no pair of cells, so it is not made.")

    if plan.space.names:
        lines += plan.results().name_warnings()
    return [f"Warning: {line}" for line in dict.fromkeys(lines)]


def _use_of_keys(plan: Plan) -> _KeyUse:
    """Resolve each setting of the space, and note which of its keys have an effect."""
    use = _KeyUse()
    tuned = plan.space.tuned_settings(plan.overrides)[0]  # Any one of them has all the tuned keys.
    for axes in plan.space.axes(plan.overrides):
        swept = tuned.keys() | {key for key, values in axes.items() if len(values) > 1}
        use.named.update(axes)
        use.swept.update(swept)
        for setting in _settings_of_one_seed(axes):
            typed_keys = setting | tuned
            config = plan.designer.resolve(typed_keys)
            heeded = typed_keys.keys() - unused_keys(typed_keys, config)
            use.used.update(heeded)
            use.swept_and_used.update(heeded & swept)
            use.overruled += overruled_keys(typed_keys, config)
    return use


def _settings_of_one_seed(axes: dict[str, list[str]]) -> Iterator[dict[str, str]]:
    """Yield each combination of the keys' values, with the first seed only.

    The seed does not change which keys have an effect, so the other seeds need not be resolved.
    """
    with_one_seed = axes | {"seed": axes["seed"][:1]}
    for values in product(*with_one_seed.values()):
        yield dict(zip(with_one_seed, values, strict=True))


def _edited_plug_ins(plan: Plan) -> list[str]:
    """Say which stored trials do not count here, because their plug-in has been edited since.

    A trial's id covers the code of a user's class. After an edit everything trains again, and the
    user might think that the earlier results were lost.
    """
    plug_ins = plan.experiment.plug_ins
    if not plug_ins:
        return []
    todays_files = {Path(plug_in["name"]).name for plug_in in plug_ins}
    todays_identities = {plug_in["identity"] for plug_in in plug_ins}
    planned_ids = {cell.id for cell in plan.cells}

    lines = []
    for launch in recorded_launches(plan.store):
        others = [other for other in launch.plug_ins if other["identity"] not in todays_identities]
        edited_files = todays_files & {Path(other["name"]).name for other in others}
        older_ids = plan.store.stored(launch.ids) - planned_ids
        if edited_files and older_ids:
            lines.append(
                f"{', '.join(sorted(edited_files))} had other code on {launch.date[:10]}. The "
                f"{counted(len(older_ids), 'trial')} of that launch of {launch.space['name']} are "
                "kept, and `mmt trials` lists them, but they do not count here."
            )
    return list(dict.fromkeys(lines))
