"""Describes each *key*, or setting that a user can give: its meaning, its values and its
default.

`mmt keys` shows this. It is all read from the classes that define the keys, so it cannot fall
behind them. A *component* is a backbone (the translation network), a fusion (its image module) or a
training objective, and a *plug-in* is a component in a user's own file. A *setting* here is text
such as `backbone=lstm`, which brings keys of its own or changes the defaults of others.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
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

SHIPPED: dict[str, Mapping[str, Any]] = {  # our components, by the key that chooses among them
    "backbone": BACKBONES,
    "fusion": FUSIONS,
    "objective": OBJECTIVES,
}
HUB_MODEL = "hf:NAME"
# Words for the types and the bounds of a JSON schema.
TYPES = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text",
    "null": "none",
}
BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "below",
    "multipleOf": "divisible by",
}


@dataclass
class Key:
    """One entry of `mmt keys`. These fields are also the names in its JSON."""

    key: str
    meaning: str
    values: str
    default: Any
    other_defaults: dict[str, Any]  # by the setting that brings each, such as "backbone=lstm"
    applies_to: list[str]  # the settings that have it; empty if all do


def describe_keys(typed_keys: Mapping[str, Any]) -> list[Key]:
    """Describe each of our keys, and those of any plug-in that the typed keys name."""
    # Two components may use one name in different meanings, and each then has its own entry.
    entries: dict[tuple[str, str], Key] = {}
    for setting, options in _groups_of_keys(typed_keys):
        for name, field in options.model_fields.items():
            meaning = field.description or "Its plug-in gives no meaning."
            if (name, meaning) not in entries:
                entries[name, meaning] = _new_entry(name, meaning, field)
            if setting:
                entries[name, meaning].applies_to.append(setting)

    for entry in entries.values():
        is_of_our_models = set(entry.applies_to) <= _defaults_by_setting().keys()
        if entry.key not in SHIPPED and is_of_our_models:
            _add_defaults(entry)
    return list(entries.values())


def _groups_of_keys(typed_keys: Mapping[str, Any]) -> list[tuple[str | None, type[Options]]]:
    """List each group of keys with the setting that brings it, or None if every model has it."""
    groups: list[tuple[str | None, type[Options]]] = [(None, options) for options in SHARED]
    for key, components in SHIPPED.items():
        for name, component in components.items():
            groups.append((f"{key}={name}", component.options))
    groups.append((f"backbone={HUB_MODEL}", PretrainedOptions))
    for name, options in KINDS.items():
        groups.append((f"audit={name}", options))
    groups.append(("trainer=FILE", TrainerProgram))
    groups.append(("trainer=FILE", TrainerRegions))
    for key, plug_in in config_to_train(typed_keys).plug_ins.items():
        groups.append((f"{key}={plug_in.name}", plug_in.kind.options))
    return groups


def _new_entry(name: str, meaning: str, field: FieldInfo) -> Key:
    """Begin a key's entry from its field. `describe_keys` adds what depends on other settings."""
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    values = _describe_values(name, field)
    return Key(name, meaning, values, default, other_defaults={}, applies_to=[])


@cache
def _defaults_by_setting() -> dict[str, dict[str, Any]]:
    """Return the default of every key under each setting of our own components.

    Each component is resolved alone, and then each backbone with each objective. A component brings
    its paper's training settings, so only resolving it shows the defaults that hold.
    """
    choices = []
    for key, components in SHIPPED.items():
        choices += [{key: name} for name in components]
    for backbone, objective in product(BACKBONES, OBJECTIVES):
        choices.append({"backbone": backbone, "objective": objective})
    choices.append({"backbone": HUB_MODEL})
    choices.append({"backbone": HUB_MODEL, "objective": "a2c"})

    defaults = {}
    for keys in choices:
        setting = " ".join(f"{key}={value}" for key, value in keys.items())
        defaults[setting] = resolve(keys).flat()
    return defaults


def _add_defaults(entry: Key) -> None:
    """Give an entry its usual default, and each other default with the setting that brings it."""
    by_setting = {}
    for setting, defaults in _defaults_by_setting().items():
        if entry.key in defaults:
            by_setting[setting] = defaults[entry.key]
    entry.default = next(iter(by_setting.values()))

    for setting, value in by_setting.items():
        # A setting of two parts is listed only if the line of one part does not already say this.
        listed_parts = [part for part in setting.split() if part in entry.other_defaults]
        expected = entry.other_defaults[listed_parts[0]] if listed_parts else entry.default
        if value != expected:
            entry.other_defaults[setting] = value


def _describe_values(name: str, field: FieldInfo) -> str:
    """Put the values that a key takes into words, such as `a whole number above 0, or none`."""
    components = REWARDS if name == "reward" else SHIPPED.get(name)
    if components:
        names = list(components)
        if name == "backbone":
            names.append(HUB_MODEL)
        return f"{', '.join(names)}, FILE.py, FILE.py:Class or package:Class"

    annotated: Any = Annotated[field.annotation, field]
    schema = TypeAdapter(annotated).json_schema()
    for note in field.metadata:
        if isinstance(note, AtMost):
            schema["maximum"] = note.limit
    alternatives = schema.get("anyOf", [schema])
    return ", or ".join(map(_describe_schema, alternatives))


def _describe_schema(schema: dict[str, Any]) -> str:
    """Put a JSON schema of one type into words: its choices, or else its type and its bounds."""
    if "enum" in schema:
        return ", ".join(map(str, schema["enum"]))
    type_name = TYPES.get(schema.get("type", ""), "any")
    bounds = [f"{words} {schema[bound]:g}" for bound, words in BOUNDS.items() if bound in schema]
    return f"{type_name} {', '.join(bounds)}" if bounds else type_name
