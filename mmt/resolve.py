"""From the keys that a user gives to the resolved `Config` of a trial that trains our own model.

A *trial* is one run of one model with one seed, and a *key* is one of its settings. A *component*
is a backbone (the encoder-decoder), a fusion (which brings in the image), an objective (the way to
train) or a reward (for reinforcement learning). Each brings keys of its own, and may bring a
*recipe*: its paper's values for other keys. A *plug-in* is a component that a user wrote. Resolving
fills in every default and gives each value one spelling, so that two ways of asking for the same
trial give the same config, and so the same id.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from mmt.backbones import BACKBONES, find_backbone
from mmt.backbones.pretrained import Pretrained
from mmt.config import (
    SHARED,
    AsBefore,
    AtMost,
    Component,
    Config,
    Decoding,
    Images,
    Options,
    SystemOptions,
    Training,
    section,
)
from mmt.data.masking import canonical_mask
from mmt.errors import InputError, unknown
from mmt.fusions import FUSIONS, find_fusion
from mmt.fusions.base import objects_of
from mmt.objectives import OBJECTIVES, find_objective
from mmt.plugins.lookup import Sources, names_plug_in
from mmt.scoring.rewards import Reward, find_reward
from mmt.vision.sources import format_features, parse_features

Components = dict[str, Component[Any]]  # by the key that names each
FINDERS: dict[str, Any] = {  # by key, the function that turns its value into a component
    "backbone": find_backbone,
    "fusion": find_fusion,
    "objective": find_objective,
    "reward": find_reward,
}
LARGEST_NUMBER = 1e35  # float32 holds a little more
LARGEST_COUNT = 10**15


def _fields_of(groups: Iterable[type[Options]]) -> dict[str, FieldInfo]:
    """Return the definition of every key in these groups of keys."""
    fields: dict[str, FieldInfo] = {}
    for options in groups:
        fields |= options.model_fields
    return fields


_SHIPPED: list[Any] = [*BACKBONES.values(), Pretrained, *OBJECTIVES.values(), *FUSIONS.values()]
KEYS = set(_fields_of(SHARED + [component.options for component in _SHIPPED]))  # all of ours


def resolve(
    typed_keys: Mapping[str, Any], also_known: Iterable[str] = (), sources: Sources | None = None
) -> Config:
    """Turn a user's keys into a config, and refuse any that are unknown or cannot work together.

    A given value overrules the fusion's recipe, which overrules the backbone's, which overrules the
    defaults. Keys that do not apply, such as `features` with no fusion, are dropped, as are those
    in `also_known`. `sources` keeps the plug-ins' code, so that it is read only once.
    """
    components = _components(typed_keys, {} if sources is None else sources)
    own_keys = _fields_of(component.kind.options for component in components.values())
    typed_keys = spelled_as(typed_keys, KEYS.union(own_keys, also_known))
    backbone = components["backbone"]
    fusion = components["fusion"]
    objective = components["objective"]
    if cause := fusion.kind.unfit(backbone.kind):
        raise InputError(f"fusion={fusion.name} cannot apply to backbone={backbone.name}: {cause}.")

    recipe = dict(backbone.kind.recipe(objective.kind.recipe, typed_keys))
    recipe |= fusion.kind.recipes.get(backbone.name, {})
    ceded = _keys_ceded_to_plug_ins(components)
    values = {key: value for key, value in recipe.items() if key not in ceded}
    values |= typed_keys
    values |= {key: component.name for key, component in components.items()}

    values["mask"] = canonical_mask(section(SystemOptions, values, ceded).mask)
    images = section(Images, values, ceded)
    training = section(Training, values, ceded)
    values["features"] = _canonical_features(images, fusion, values)
    objective_options = vars(_options_of(objective, values, ceded))
    if "reward" in objective_options and "reward" not in components:  # so it is one of ours
        values["reward"] = str(Reward(objective_options["reward"]))
    # The user's limit on epochs holds for every stage. A recipe's is meant for MLE alone.
    if "max_epochs" in typed_keys and training.max_epochs:
        for key in objective.kind.epoch_keys:
            values[key] = min(objective_options[key], training.max_epochs)

    _check_limits_of_training(training)
    config = _config(values, components)
    _check_values(config)
    if config.trains_nothing and objective.name != "mle":
        raise InputError(
            f"With no fusion and adapt=none, objective={objective.name} has nothing to train."
        )
    return config


def restore(flat: Mapping[str, Any], sources: Sources | None = None) -> Config:
    """Rebuild a config from the keys that `Config.flat` gave, perhaps in an earlier release.

    Stored trials and saved models are opened with this. Unlike `resolve`, it applies no recipe and
    none of the limits on new trials.
    """
    components = _components(flat, {} if sources is None else sources)
    # A config that was stored before a key was added means what that release did.
    values = {}
    for component in components.values():
        for key, field in component.kind.options.model_fields.items():
            if before := _as_before(field):
                values[key] = before.value
    values |= flat
    values |= {key: component.name for key, component in components.items()}
    return _config(values, components)


def option_keys(key: str, value: str, sources: Sources | None = None) -> set[str]:
    """Return the keys that the setting `key=value` brings, if it names a plug-in.

    Callers need them in order to tell a plug-in's own keys from mistyped ones.
    """
    if key not in FINDERS or not names_plug_in(value):
        return set()
    plug_in = FINDERS[key](value, sources)
    return set(plug_in.kind.options.model_fields)


def spelled_as(typed_keys: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
    """Return `typed_keys` with each key spelled as in `known`, and refuse a key that is not there.

    `--set` lower-cases its keys, and a plug-in's option may have capitals.
    """
    spellings = {key.lower(): key for key in known}
    spellings |= {key: key for key in known}  # an exact match comes first
    for key in typed_keys:
        if key not in spellings:
            raise unknown("key", key, known)
    return {spellings[key]: value for key, value in typed_keys.items()}


# The steps of resolving


def _components(values: Mapping[str, Any], sources: Sources) -> Components:
    """Find the backbone, the fusion and the objective, and the reward if that is a plug-in."""
    system = section(SystemOptions, values)
    components = {}
    for key in ("backbone", "fusion", "objective"):
        components[key] = FINDERS[key](getattr(system, key), sources)
    reward_field = components["objective"].kind.options.model_fields.get("reward")
    if reward_field:
        reward = str(values.get("reward", reward_field.default))
        if names_plug_in(reward):
            components["reward"] = find_reward(reward, sources)
    return components


def _as_before(field: FieldInfo) -> AsBefore | None:
    """Return the mark of a key that was added after the first release, if it has one."""
    return next((note for note in field.metadata if isinstance(note, AsBefore)), None)


def _keys_ceded_to_plug_ins(components: Components) -> set[str]:
    """Return those of our keys whose names belong to a plug-in's option in this trial.

    A key that we added after the first release gives way, since the plug-in may be older than it.
    Any other clash of names is refused.
    """
    shipped = [part.kind.options for part in components.values() if not part.is_plug_in]
    our_fields = _fields_of([*SHARED, *shipped])
    newer = {key for key, field in our_fields.items() if _as_before(field)}
    taken = our_fields.keys() - newer
    for role, component in components.items():
        if not component.is_plug_in:
            continue
        keys = component.kind.options.model_fields.keys()
        if clashes := sorted(keys & taken):
            raise InputError(
                f"The {role} {component.name} has an option '{clashes[0]}', which is already a key."
            )
        taken |= keys
    return newer & taken


def _canonical_features(images: Images, fusion: Component[Any], values: Mapping[str, Any]) -> str:
    """Return the one spelling of the key `features`, so that equal trials get equal ids.

    For a fusion that reads only detected objects, the name of their set replaces the set that was
    given. Any control, such as `shuffled`, is kept.
    """
    control, name = parse_features(images.features)
    if fusion.kind.reads == "objects":
        name = objects_of(section(fusion.kind.options, values))
    return format_features(control, name)


def _options_of(component: Component[Any], values: Mapping[str, Any], ceded: set[str]) -> Options:
    """Fill a component's own keys. A shipped component skips those `ceded` to a plug-in."""
    return section(component.kind.options, values, without=() if component.is_plug_in else ceded)


def _config(values: Mapping[str, Any], components: Components) -> Config:
    """Share the flat values out among a config's sections, each of which checks its own."""
    ceded = _keys_ceded_to_plug_ins(components)
    options = {key: _options_of(component, values, ceded) for key, component in components.items()}
    return Config(
        system=section(SystemOptions, values, ceded),
        backbone=options["backbone"],
        fusion=options["fusion"],
        images=section(Images, values, ceded) if components["fusion"].kind.reads else None,
        training=section(Training, values, ceded),
        objective=options["objective"] if vars(options["objective"]) else None,
        decoding=section(Decoding, values, ceded),
        reward=options.get("reward"),
        components=components,
    )


def _check_limits_of_training(training: Training) -> None:
    """Refuse keys with which a batch, or the training itself, would have no end."""
    if not (training.batch_tokens or training.batch_sentences):
        raise InputError("One of batch_tokens and batch_sentences must be a number.")
    if not (training.max_updates or training.max_epochs or training.patience):
        raise InputError("Training would never end: set max_updates, max_epochs or patience.")
    if training.schedule == "linear" and not (training.max_updates or training.max_epochs):
        raise InputError("schedule=linear needs to know its end: set max_updates or max_epochs.")


def _check_values(config: Config) -> None:
    """Refuse a number too large to compute with, and a plug-in's value that cannot be stored.

    Only a new trial is held to this, so that a stored one with such a number still opens.
    """
    for options in config.sections():
        fields = type(options).model_fields
        for key, value in vars(options).items():
            if type(value) in (int, float) and key != "seed":
                _check_size(key, value, fields[key])
            elif not isinstance(value, str | int | None):
                _check_storable(key, value)


def _check_size(key: str, value: float, field: FieldInfo) -> None:
    """Refuse a number above its key's own limit, or above that of all numbers."""
    limits = [note.limit for note in field.metadata if isinstance(note, AtMost)]
    limits.append(LARGEST_COUNT if type(value) is int else LARGEST_NUMBER)
    if value > min(limits):
        raise InputError(f"Bad value {key}={value}: it can be at most {min(limits):g}.")


def _check_storable(key: str, value: Any) -> None:
    """Refuse a value that JSON cannot hold, since a trial's keys are stored and hashed as JSON."""
    try:
        json.dumps(value)
    except TypeError:
        raise InputError(
            f"The option {key} must be a number, text, true or false, not a {type(value).__name__}."
        ) from None


# What the user has set in vain, for warnings


def idle_keys(config: Config) -> set[str]:
    """Return the keys of training that do nothing because the model is not trained at all.

    That is so for a frozen pretrained model with no fusion. For any other model the set is empty.
    """
    if not config.trains_nothing:
        return set()
    return vars(config.training).keys() - {"label_smoothing"}  # which its validation loss has too


def overruled(typed_keys: Mapping[str, Any], config: Config) -> list[str]:
    """Return a warning for each given value that another key overrules."""
    return _cut_epochs(typed_keys, config) + _unread_features(typed_keys, config)


def _cut_epochs(typed_keys: Mapping[str, Any], config: Config) -> list[str]:
    """Return a warning for each stage of training whose epochs `max_epochs` has cut short."""
    lines = []
    for key in config.components["objective"].kind.epoch_keys:
        epochs = getattr(config.objective, key)
        if key in typed_keys and float(typed_keys[key]) != epochs:
            limit = config.training.max_epochs
            lines.append(f"max_epochs={limit} limits every stage, so {key} is {epochs}.")
    return lines


def _unread_features(typed_keys: Mapping[str, Any], config: Config) -> list[str]:
    """Return a warning if `features` names a set that a fusion of objects does not read."""
    typed_features = str(typed_keys.get("features", "resnet")).strip().lower()
    _, asked = parse_features(typed_features)  # a set's name
    if config.images is None or config.components["fusion"].kind.reads != "objects":
        return []
    _, read = parse_features(config.images.features)
    if asked in ("resnet", read):  # The default, resnet, need not be the user's choice.
        return []
    return [f"{config.system.fusion} reads the set that `objects` names, and not '{asked}'."]
