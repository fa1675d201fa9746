"""Lets the launches and trials of earlier releases be reported as today's.

There are two cases:

- A launch's record of format 1 holds the space as it was typed, and no design. `with_design`
  resolves its keys once more, with classes that stand in for its plug-ins. Reporting on it then
  records the design, so this happens once.
- A fusion that was mended has new trial ids. `former_trials` finds the trials of its earlier form,
  and the keys that still name them.

A *space* is an experiment's YAML file, and a *launch* is the record of one run of it. Its *design*
lists the systems, with every key (or setting) resolved, and a *cell* is one system with one seed. A
*fusion* is the part of a model that takes in the image. A *plug-in* is a user's own class.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, create_model

from grid.analysis.measures import as_recorded, measures_of
from grid.design import Cell, Design
from grid.plan.designer import Designer, TypedKeys
from grid.plan.plan import Plan
from grid.space import Space
from mmt.backbones.base import Backbone
from mmt.config import Component, Options, TrialConfig
from mmt.fusions.base import Fusion
from mmt.objectives.base import Objective
from mmt.plugins.lookup import ONLY_STAND_INS, Sources
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.rewards import SentenceReward
from mmt.scoring.significance import Scale
from mmt.store.launches import HELD_OUT, RECORD, Launch, RecordedCell, read_held_out, set_flags
from mmt.store.on_disk import to_stored
from mmt.store.records import Status
from mmt.store.sentence_counts import Measure
from mmt.support.console import counted
from mmt.support.files import digest, read_json
from mmt.trial.kinds import former_forms

BASE_CLASSES = {
    "backbone": Backbone,
    "fusion": Fusion,
    "objective": Objective,
    "reward": SentenceReward,
}
# By fusion, the defaults of format 1 that have changed since.
FORMAT_1_DEFAULTS = {
    "concat_mlp": {"mlp_form": "added"},
    "selective_attention": {"image_dropout": "0", "attention_dropout": "0"},
}

# Format 1 describes each plug-in by a JSON object with these keys:
#   key, typed       the key that named it, such as `fusion`, and the value that was typed
#   name, class      its name in configs, and the name of its class
#   identity         the hash of its code. A metric has a `version` as well.
#   declares         the attributes of its class
#   options          each option's `default`, and under `read` the value that each typed text gave
PlugInRecord = dict[str, Any]


class _Format1Designer(Designer):
    """Resolves keys with the defaults that they had when format 1 was written."""

    def resolve(self, typed: TypedKeys) -> TrialConfig:
        """Override `Designer.resolve`, to give a fusion's unset keys their former defaults."""
        config = super().resolve(typed)
        defaults = FORMAT_1_DEFAULTS.get(config.flat().get("fusion", ""))
        return super().resolve(defaults | typed) if defaults else config


def with_design(launch: Launch) -> Launch:
    """Return a launch of format 1 with the design, cells and split sizes of today's format.

    `grid/records.py` calls this when it is asked for the results of a launch that has no design.
    """
    space = Space(**launch.space)
    designer = _Format1Designer(space, launch.overrides, _stand_ins(launch.plug_ins))
    measures, primary = measures_of(space, [], partial(_measure, launch.plug_ins))
    metrics = [as_recorded(measure) for measure in measures.values()]
    design = designer.design(metrics, primary)
    return replace(
        launch,
        cells=_cells_in_design(launch, designer, design),
        sizes=_split_sizes(launch),
        design=to_stored(design),
    )


def _cells_in_design(launch: Launch, designer: Designer, design: Design) -> list[RecordedCell]:
    """Give each of the launch's cells its system and seed in the design.

    Format 1 knew a cell only by `given`, a hash of its keys as they were typed. So every way of
    typing each of the design's cells is hashed, and looked up. A cell with no match is left out.
    """
    fields_by_hash: dict[str, dict[str, Any]] = {}
    for arm in design.arms.values():
        systems = {arm.system, *arm.choices}
        for system, seed in product(systems, arm.seeds + design.tuning_seeds):
            cell_fields = {"system": system, "seed": seed, "tuning": seed not in arm.seeds}
            spellings = [typed | {"seed": str(seed)} for typed in designer.spellings[system]]
            for typed in [designer.keys_of(system, seed), *spellings]:
                fields_by_hash[digest(sorted(typed.items()))] = cell_fields

    cells = []
    stored_cells = read_json(launch.folder / RECORD)["cells"]
    for cell, stored in zip(launch.cells, stored_cells, strict=True):
        if stored["given"] in fields_by_hash:
            cells.append(replace(cell, **fields_by_hash[stored["given"]]))
    return cells


def _split_sizes(launch: Launch) -> dict[str, dict[str, int]]:
    """Count the sentences by pair and split. Format 1 kept the training split's with the text."""
    training_sizes = read_json(launch.folder / HELD_OUT).get("training", {})
    sizes = {}
    for pair, splits in read_held_out(launch).items():
        sizes[pair] = {"train": training_sizes[pair]} if training_sizes.get(pair) else {}
        for name, split in splits.items():
            sizes[pair][name] = len(split)
    return sizes


def _measure(plug_ins: list[PlugInRecord], name: str) -> Measure:
    """Return a metric of the launch: a plug-in as its record describes it, or a shipped one."""
    for plug_in in plug_ins:
        if plug_in["key"] == "metric" and plug_in["typed"] == name:
            declared = plug_in["declares"]
            label = declared["label"] or plug_in["class"]
            scale = Scale(**(declared | {"label": label}))
            return Measure(plug_in["name"], scale, plug_in["version"])
    return Measure.of(find_metric(name, {ONLY_STAND_INS: True}))


def _stand_ins(plug_ins: list[PlugInRecord]) -> Sources:
    """Return a stand-in for each plug-in, so that no file of code is needed or run.

    The entry `ONLY_STAND_INS` tells the look-up of plug-ins that it must not run any code.
    """
    sources: Sources = {ONLY_STAND_INS: True}
    for plug_in in plug_ins:
        if plug_in["key"] in BASE_CLASSES:
            sources[f"{plug_in['key']}={plug_in['typed']}"] = _stand_in(plug_in)
    return sources


def _stand_in(plug_in: PlugInRecord) -> Component[Any]:
    """Build a class that resolves keys as the real plug-in did, and can do nothing else."""
    fields: dict[str, Any] = {}
    for name, option in plug_in["options"].items():
        as_it_was_read = BeforeValidator(partial(_value_as_read, option["read"]))
        fields[name] = (Annotated[Any, as_it_was_read], option["default"])
    options = create_model("Options", __base__=Options, **fields)

    base = BASE_CLASSES[plug_in["key"]]
    attributes = plug_in["declares"] | {"options": options}
    stand_in_class = type(plug_in["class"], (base,), attributes)
    return Component(plug_in["name"], stand_in_class, plug_in["identity"], member=plug_in["class"])


def _value_as_read(values_by_text: dict[str, Any], value: Any) -> Any:
    """Return the value that the real plug-in made of a typed text, such as 2 for "2"."""
    return values_by_text.get(value, value) if isinstance(value, str) else value


class FormerTrials(NamedTuple):
    """Stored trials of a fusion that has since been mended, and the keys that still name them."""

    overrides: dict[str, list[str]]
    trials: int
    are_replaced: bool  # whether any of those cells has been run as it is now

    def __str__(self) -> str:
        trials = counted(self.trials, "stored trial")
        return f"{trials} of an earlier form of its fusion ({set_flags(self.overrides)})"


def former_trials(plan: Plan) -> FormerTrials | None:
    """Find the plan's cells that have ended in an earlier form of their fusion, or return None.

    A sweep warns that those trials no longer count, and a report shows them if there are no others.
    Of a fusion's earlier forms, the latest that has any trial is chosen.
    """
    # A form's age is its place in the fusion's list of earlier forms, where 0 is the latest.
    cells_by_age: dict[int, list[Cell]] = defaultdict(list)
    overrides_by_age: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for cell in plan.cells:
        trial = plan.trials[cell]
        for age, keys in enumerate(former_forms(trial.config)):
            if _has_ended_with(plan, cell, dict(keys)):
                cells_by_age[age].append(cell)
                overrides_by_age[age].update({key: [value] for key, value in keys.items()})
    if not cells_by_age:
        return None

    latest = min(cells_by_age)
    cells = cells_by_age[latest]
    are_replaced = any(cell.status() == Status.DONE for cell in cells)
    return FormerTrials(overrides_by_age[latest], len(cells), are_replaced)


def _has_ended_with(plan: Plan, cell: Cell, former_keys: dict[str, str]) -> bool:
    """Say whether the cell's trial has ended in the earlier form that these keys choose."""
    typed_keys = plan.designer.keys_of(cell.system.id, cell.seed)
    if former_keys.keys() & typed_keys.keys():
        return False  # The user has chosen a form.
    identity = plan.trial_with(cell, former_keys).identity
    return identity is not None and plan.store.trial(identity.trial).status().has_ended
