"""Plug-ins as far as a report needs them: what each declares, without its code."""

from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, create_model
from pydantic_core import to_jsonable_python

from grid.plan import Plan
from mmt.backbones.base import Backbone
from mmt.config import Component, Options
from mmt.fusions.base import Fusion
from mmt.objectives.base import Objective
from mmt.plugins.lookup import ONLY_STAND_INS, Sources, names_plug_in
from mmt.resolve import FINDERS
from mmt.scoring.rewards import SentenceReward
from mmt.scoring.sentence_metrics import SentenceMetric, find_metric, version_of

DECLARED: dict[str, tuple[type, tuple[str, ...]]] = {
    "backbone": (Backbone, ("recipes",)),
    "fusion": (Fusion, ("reads", "own_image", "recipes")),
    "objective": (Objective, ("recipe", "epoch_keys")),
    "reward": (SentenceReward, ()),
    "metric": (SentenceMetric, ("label", "higher_is_better", "margin", "digits")),
}


def describe_plug_ins(plan: Plan) -> list[dict[str, Any]]:
    space, found = plan.space, []
    typed = plan.declared | {("metric", name) for name in [space.metric, *space.metrics]}
    typed |= {pair for given in plan.configs for pair in given if pair[0] in FINDERS}
    for config in plan.configs.values():
        typed |= {(key, each.name) for key, each in config.plug_ins.items()}
    for key, value in sorted(p for p in typed if p[0] == "metric" or names_plug_in(p[1])):
        plug_in = FINDERS.get(key, find_metric)(value, plan.sources)
        if not plug_in.is_plug_in:
            continue
        kind = plug_in.kind
        found.append(
            {"key": key, "typed": value, "name": plug_in.name, "identity": plug_in.identity}
            | {"class": kind.__name__, "declares": {n: getattr(kind, n) for n in DECLARED[key][1]}}
            | (_metric(plug_in) if key == "metric" else {"options": _options(plan, key, plug_in)})
        )
    return to_jsonable_python(found, serialize_unknown=True)


def _metric(plug_in: Component[Any]) -> dict[str, Any]:
    """Its cached scores are of use only if their mean is the system's score."""
    return {"version": version_of(plug_in) if plug_in.kind.of is SentenceMetric.of else []}


def _options(plan: Plan, key: str, plug_in: Component[Any]) -> dict[str, Any]:
    """Each option's default, and the value that each text was read as."""
    fields = plug_in.kind.options.model_fields
    options: dict[str, Any] = {n: {"default": f.default, "read": {}} for n, f in fields.items()}
    for given, config in plan.configs.items():
        if key in config.plug_ins and config.plug_ins[key].name == plug_in.name:
            texts = {name.lower(): text for name, text in given}
            for name, value in vars(getattr(config, key) or Options()).items():
                if name.lower() in texts:
                    options[name]["read"][texts[name.lower()]] = value
                else:
                    options[name]["default"] = value
    return options


def stand_ins(described: list[dict[str, Any]]) -> Sources:
    """They resolve and name cells as the real ones did, and can do nothing else."""
    sources: Sources = {ONLY_STAND_INS: True}
    for each in described:
        base, names = DECLARED[each["key"]]
        fields: Any = {
            name: (Annotated[Any, BeforeValidator(partial(_read, o["read"]))], o["default"])
            for name, o in each.get("options", {}).items()
        }
        body = {name: each["declares"][name] for name in names}
        body["options"] = create_model("Options", __base__=Options, **fields)
        body["recorded_version"] = each.get("version")
        kind = type(each["class"], (base,), body)
        found: Component[Any] = Component(
            each["name"], kind, each["identity"], member=each["class"]
        )
        sources[f"{each['key']}={each['typed']}"] = found
    return sources


def _read(known: dict[str, Any], value: Any) -> Any:
    return known.get(value, value) if isinstance(value, str) else value
