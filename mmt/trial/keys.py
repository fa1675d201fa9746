"""What each key means, which values it takes and what its default is. `mmt keys` shows this."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from mmt.auditing.options import KINDS
from mmt.backbones import BACKBONES
from mmt.backbones.pretrained import PretrainedOptions
from mmt.config import SHARED, AtMost, Options
from mmt.fusions import FUSIONS
from mmt.objectives import OBJECTIVES
from mmt.resolve import resolve
from mmt.scoring.rewards import REWARDS
from mmt.trial.kinds import config_to_train
from mmt.trial.own_trainer.options import TrainerProgram, TrainerRegions

SHIPPED: dict[str, Mapping[str, Any]] = {
    "backbone": BACKBONES,
    "fusion": FUSIONS,
    "objective": OBJECTIVES,
}
HUB_MODEL = "hf:NAME"
TYPES = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}
TYPES |= {"string": "text", "null": "none"}
BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to"}
BOUNDS |= {"exclusiveMaximum": "below", "multipleOf": "divisible by"}


@dataclass
class Key:
    key: str
    meaning: str
    values: str
    default: Any
    other_defaults: dict[str, Any]  # by the setting that brings each, such as "backbone=lstm"
    applies_to: list[str]  # the settings that have it; empty if all do


def describe_keys(given: Mapping[str, Any]) -> list[Key]:
    """Ours, and those of any plug-in that `given` names."""
    owners: list[tuple[str, type[Options]]] = [("", options) for options in SHARED]
    owners += [(f"{k}={n}", c.options) for k, kinds in SHIPPED.items() for n, c in kinds.items()]
    owners += [(f"backbone={HUB_MODEL}", PretrainedOptions)]
    owners += [(f"audit={name}", options) for name, options in KINDS.items()]
    owners += [("trainer=FILE", TrainerProgram), ("trainer=FILE", TrainerRegions)]
    config = config_to_train(given)
    owners += [
        (f"{k}={plug_in.name}", plug_in.kind.options) for k, plug_in in config.plug_ins.items()
    ]

    keys: dict[tuple[str, str], Key] = {}
    for owner, options in owners:
        for name, field in options.model_fields.items():
            meaning = field.description or "Its plug-in gives no meaning."
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            new = Key(name, meaning, _values(name, field), default, {}, [])
            keys.setdefault((name, meaning), new).applies_to.extend([owner] if owner else [])
    for key in keys.values():
        if key.key not in SHIPPED and set(key.applies_to) <= {o for o, _ in _recipes()}:
            _add_defaults(key)
    return list(keys.values())


@cache
def _recipes() -> list[tuple[str, dict[str, Any]]]:
    """The resolved keys of each shipped component alone, then of each backbone and objective."""
    settings = [{key: name} for key, kinds in SHIPPED.items() for name in kinds]
    settings += [{"backbone": b, "objective": o} for b in BACKBONES for o in OBJECTIVES]
    settings += [{"backbone": HUB_MODEL}, {"backbone": HUB_MODEL, "objective": "a2c"}]
    return [(" ".join(map("=".join, keys.items())), resolve(keys).flat()) for keys in settings]


def _add_defaults(key: Key) -> None:
    found = {setting: flat[key.key] for setting, flat in _recipes() if key.key in flat}
    key.default = next(iter(found.values()))
    for setting, value in found.items():
        inherited = [
            key.other_defaults[word] for word in setting.split() if word in key.other_defaults
        ]
        if value != (inherited or [key.default])[0]:
            key.other_defaults[setting] = value


def _values(name: str, field: FieldInfo) -> str:
    names: Any
    if names := (SHIPPED | {"reward": REWARDS}).get(name):
        names = [*names, HUB_MODEL] if name == "backbone" else names
        return f"{', '.join(names)}, FILE.py, FILE.py:Class or package:Class"
    annotated: Any = Annotated[field.annotation, field]
    schema = TypeAdapter(annotated).json_schema()
    for note in field.metadata:
        schema |= {"maximum": note.limit} if isinstance(note, AtMost) else {}
    return ", or ".join(_choices(schema))


def _choices(schema: dict[str, Any]) -> Iterator[str]:
    for choice in schema.get("anyOf", [schema]):
        bounds = [
            f"{words} {choice[bound]:g}" for bound, words in BOUNDS.items() if bound in choice
        ]
        kind = " ".join([TYPES.get(choice.get("type", ""), "any"), ", ".join(bounds)]).strip()
        yield ", ".join(map(str, choice["enum"])) if "enum" in choice else kind
