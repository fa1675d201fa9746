"""From the keys that a user gives to a resolved, canonical `Config`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from mmt.backbones import BACKBONES
from mmt.config import Config, Decoding, Images, Options, Reinforcement, System, Training
from mmt.data.masking import canonical_mask
from mmt.errors import InputError, unknown
from mmt.fusions import FUSIONS
from mmt.fusions.lookup import find_fusion
from mmt.scoring.rewards import Reward
from mmt.vision.sources import format_features, parse_features

Section = TypeVar("Section", bound=Options)
SHARED: list[type[Options]] = [System, Images, Training, Reinforcement, Decoding]
CORE_KEYS = {
    key
    for options in [*SHARED, *(backbone.options for backbone in BACKBONES.values())]
    for key in options.model_fields
}
KEYS = CORE_KEYS | {key for fusion in FUSIONS.values() for key in fusion.options.model_fields}


def fusion_keys(fusion: str) -> set[str]:
    keys = set(find_fusion(fusion).kind.options.model_fields)
    if taken := sorted(keys & CORE_KEYS):
        raise InputError(f"The fusion {fusion} has an option '{taken[0]}', which is already a key.")
    return keys


def resolve(given: Mapping[str, Any], also_known: Iterable[str] = ()) -> Config:
    """Defaults, then the backbone's recipe, then the fusion's, then what was given.

    Keys that do not apply, such as `features` with no fusion, are dropped.
    """
    system = _section(System, given)
    if system.backbone not in BACKBONES:
        raise unknown("backbone", system.backbone, BACKBONES)
    fusion = find_fusion(system.fusion)
    known = KEYS.union(fusion_keys(fusion.name), also_known)
    for key in given:
        if key not in known:
            raise unknown("key", key, known)

    values = {
        **BACKBONES[system.backbone].recipes[system.objective],
        **fusion.kind.recipes.get(system.backbone, {}),
        **given,
        "fusion": fusion.name,
        "mask": canonical_mask(system.mask),
    }
    values["features"] = format_features(*parse_features(_section(Images, values).features))
    reinforcement, training = _section(Reinforcement, values), _section(Training, values)
    values["reward"] = str(Reward(reinforcement.reward))
    if "max_epochs" in given and training.max_epochs:  # a recipe's is meant for MLE alone
        for key in ("critic_epochs", "joint_epochs"):
            values[key] = min(getattr(reinforcement, key), training.max_epochs)
    if not (training.batch_tokens or training.batch_sentences):
        raise InputError("One of batch_tokens and batch_sentences must be a number.")
    if not (training.max_updates or training.max_epochs or training.patience):
        raise InputError("Training would never end: set max_updates, max_epochs or patience.")
    return restore(values)


def restore(flat: Mapping[str, Any]) -> Config:
    """The inverse of `Config.flat`."""
    system = _section(System, flat)
    fusion = find_fusion(system.fusion).kind
    return Config(
        system=system,
        backbone=_section(BACKBONES[system.backbone].options, flat),
        fusion=_section(fusion.options, flat),
        images=_section(Images, flat) if fusion.reads else None,
        training=_section(Training, flat),
        reinforcement=_section(Reinforcement, flat) if system.objective == "a2c" else None,
        decoding=_section(Decoding, flat),
    )


def _section(options: type[Section], values: Mapping[str, Any]) -> Section:
    try:
        return options(**{key: values[key] for key in options.model_fields if key in values})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise InputError(f"Bad settings: {cause}.") from None
        key = str(fault["loc"][0])
        raise InputError(f"Bad value {key}={values.get(key)}: {cause}.") from None
