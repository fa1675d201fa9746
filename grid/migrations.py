"""What launches of earlier releases need in order to be read as today's.

A record of format 1 holds the space as it was typed, and no design. So its keys are resolved once
more, with classes that stand in for its plug-ins. Reporting on it then records the design.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, create_model

from grid.analysis.measures import as_recorded, measures_of
from grid.plan.designer import Designer, Given
from grid.plan.plan import Plan
from grid.space import Space
from mmt.auditing.options import TrialConfig
from mmt.backbones.base import Backbone
from mmt.config import Component, Options
from mmt.fusions.base import Fusion
from mmt.objectives.base import Objective
from mmt.plugins.lookup import ONLY_STAND_INS, Sources
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.rewards import SentenceReward
from mmt.scoring.significance import Scale
from mmt.store.launches import HELD_OUT, RECORD, Launch, read_held_out
from mmt.store.on_disk import to_stored
from mmt.store.records import Status
from mmt.store.sentence_counts import Measure
from mmt.support.console import counted
from mmt.support.files import digest, read_json

BASES = {"backbone": Backbone, "fusion": Fusion, "objective": Objective, "reward": SentenceReward}
FORMAT_1_DEFAULTS = {  # by fusion, those that have changed since
    "concat_mlp": {"mlp_form": "added"},
    "selective_attention": {"image_dropout": "0", "attention_dropout": "0"},
}


class _Format1Designer(Designer):
    """With the defaults of that release."""

    def resolve(self, given: Given) -> TrialConfig:
        config = super().resolve(given)
        defaults = FORMAT_1_DEFAULTS.get(config.flat().get("fusion", ""))
        return super().resolve(defaults | given) if defaults else config


def with_design(launch: Launch) -> Launch:
    """A launch of format 1, as one of today's."""
    space = Space(**launch.space)
    designer = _Format1Designer(space, launch.overrides, _stand_ins(launch.plug_ins))
    measures, primary = measures_of(space, [], partial(_measure, launch.plug_ins))
    design = designer.design(list(map(as_recorded, measures.values())), primary)

    places = {}  # by the hash of its keys as they were typed
    for arm in design.arms.values():
        for system, seed in product({arm.system, *arm.choices}, arm.seeds + design.tuning_seeds):
            spellings = [given | {"seed": str(seed)} for given in designer.spellings[system]]
            for given in [designer.given(system, seed), *spellings]:
                places[digest(sorted(given.items()))] = system, seed, seed not in arm.seeds
    stored_cells = read_json(launch.folder / RECORD)["cells"]
    cells = [
        replace(cell, system=place[0], seed=place[1], tuning=place[2])
        for cell, stored in zip(launch.cells, stored_cells, strict=True)
        if (place := places.get(stored["given"]))
    ]
    sizes = {
        pair: {n: len(s) for n, s in splits.items()}
        for pair, splits in read_held_out(launch).items()
    }
    for pair, training in read_json(launch.folder / HELD_OUT).get("training", {}).items():
        sizes[pair] = {"train": training} | sizes[pair] if training else sizes[pair]
    return replace(launch, cells=cells, sizes=sizes, design=to_stored(design))


def _measure(described: list[dict[str, Any]], name: str) -> Measure:
    for plug_in in described:
        if (plug_in["key"], plug_in["typed"]) == ("metric", name):
            facts = plug_in["declares"]
            scale = Scale(**facts | {"label": facts["label"] or plug_in["class"]})
            return Measure(plug_in["name"], scale, plug_in["version"])
    return Measure.of(find_metric(name, {ONLY_STAND_INS: True}))


def _stand_ins(described: list[dict[str, Any]]) -> Sources:
    """They resolve cells as the real ones did, and can do nothing else."""
    sources: Sources = {ONLY_STAND_INS: True}
    for plug_in in (plug_in for plug_in in described if plug_in["key"] in BASES):
        fields: Any = {
            name: (
                Annotated[Any, BeforeValidator(partial(_read, option["read"]))],
                option["default"],
            )
            for name, option in plug_in["options"].items()
        }
        body = plug_in["declares"] | {
            "options": create_model("Options", __base__=Options, **fields)
        }
        kind = type(plug_in["class"], (BASES[plug_in["key"]],), body)
        found: Component[Any] = Component(
            plug_in["name"], kind, plug_in["identity"], member=plug_in["class"]
        )
        sources[f"{plug_in['key']}={plug_in['typed']}"] = found
    return sources


def _read(known: dict[str, Any], value: Any) -> Any:
    return known.get(value, value) if isinstance(value, str) else value


class FormerTrials(NamedTuple):
    """Stored trials of a fusion that has since been mended, and the keys that still name them."""

    overrides: dict[str, list[str]]
    trials: int
    are_replaced: bool  # whether any of those cells has been run as it is now

    def __str__(self) -> str:
        flags = " ".join(f"--set {key}={value}" for key, (value,) in self.overrides.items())
        return f"{counted(self.trials, 'stored trial')} of an earlier form of its fusion ({flags})"


def former_trials(plan: Plan) -> FormerTrials | None:
    """Of several earlier forms, the latest that has any."""
    found = defaultdict(list)
    overrides: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for cell in plan.cells:
        trial, given = plan.trials[cell], plan.designer.given(cell.system.id, cell.seed)
        for age, keys in enumerate(trial.former_forms(trial.config)):
            if keys.keys() & given.keys():
                continue
            former = plan.trial_with(cell, dict(keys)).identity
            if former and plan.store.trial(former.trial).status().has_ended:
                found[age].append(cell)
                overrides[age] |= {key: [value] for key, value in keys.items()}
    if not found:
        return None
    latest = min(found)
    are_replaced = any(cell.status() == Status.DONE for cell in found[latest])
    return FormerTrials(overrides[latest], len(found[latest]), are_replaced)
