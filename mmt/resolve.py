"""From the keys that a user gives to a resolved, canonical `Config`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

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
    System,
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

Components = dict[str, Component[Any]]
FINDERS: dict[str, Any] = {
    "backbone": find_backbone,
    "fusion": find_fusion,
    "objective": find_objective,
    "reward": find_reward,
}
_KINDS: list[Any] = [*BACKBONES.values(), Pretrained, *OBJECTIVES.values(), *FUSIONS.values()]
KEYS = {
    key for options in SHARED + [kind.options for kind in _KINDS] for key in options.model_fields
}
LARGEST_NUMBER = 1e35  # float32 holds a little more
LARGEST_COUNT = 10**15


def option_keys(key: str, value: str, sources: Sources | None = None) -> set[str]:
    """The keys that this value of `key` brings, if it names a plug-in."""
    if key not in FINDERS or not names_plug_in(value):
        return set()
    return set(FINDERS[key](value, sources).kind.options.model_fields)


def resolve(
    given: Mapping[str, Any], also_known: Iterable[str] = (), sources: Sources | None = None
) -> Config:
    """Defaults, then the backbone's recipe, then the fusion's, then what was given.

    Keys that do not apply, such as `features` with no fusion, are dropped. `key_warnings` tells.
    """
    sources = {} if sources is None else sources
    found = _components(given, sources)
    own = [key for component in found.values() for key in component.kind.options.model_fields]
    given = spelled_as(given, KEYS.union(own, also_known))
    backbone, fusion, objective = (found[key] for key in ("backbone", "fusion", "objective"))
    if cause := fusion.kind.unfit(backbone.kind):
        raise InputError(f"fusion={fusion.name} cannot apply to backbone={backbone.name}: {cause}.")
    recipe = {
        **backbone.kind.recipe(objective.kind.recipe, given),
        **fusion.kind.recipes.get(backbone.name, {}),
    }
    theirs = _given_way(found)
    values = {key: value for key, value in recipe.items() if key not in theirs} | given
    values |= {key: component.name for key, component in found.items()}
    values["mask"] = canonical_mask(section(System, values, theirs).mask)
    images, training = section(Images, values, theirs), section(Training, values, theirs)
    control, name = parse_features(images.features)
    if fusion.kind.reads == "objects":
        name = objects_of(section(fusion.kind.options, values))
    values["features"] = format_features(control, name)
    options = vars(section(objective.kind.options, values, () if objective.is_plug_in else theirs))
    if "reward" in options and "reward" not in found:
        values["reward"] = str(Reward(options["reward"]))
    if "max_epochs" in given and training.max_epochs:  # a recipe's is meant for MLE alone
        values |= {key: min(options[key], training.max_epochs) for key in objective.kind.epoch_keys}
    if not (training.batch_tokens or training.batch_sentences):
        raise InputError("One of batch_tokens and batch_sentences must be a number.")
    if not (training.max_updates or training.max_epochs or training.patience):
        raise InputError("Training would never end: set max_updates, max_epochs or patience.")
    if training.schedule == "linear" and not (training.max_updates or training.max_epochs):
        raise InputError("schedule=linear needs to know its end: set max_updates or max_epochs.")
    config = _config(values, found)
    _check_values(config)
    if config.trains_nothing and objective.name != "mle":
        raise InputError(
            f"With no fusion and adapt=none, objective={objective.name} has nothing to train."
        )
    return config


def restore(flat: Mapping[str, Any], sources: Sources | None = None) -> Config:
    """The inverse of `Config.flat`."""
    found = _components(flat, {} if sources is None else sources)
    # A config that was stored before a key was added means what that release did.
    fields = (entry for kind in found.values() for entry in kind.kind.options.model_fields.items())
    before = {key: m.value for key, f in fields for m in f.metadata if isinstance(m, AsBefore)}
    return _config(
        {**before, **flat} | {key: component.name for key, component in found.items()}, found
    )


def idle_keys(config: Config) -> set[str]:
    """The keys of training, for a model that is taken as it comes."""
    return vars(config.training).keys() - {"label_smoothing"} if config.trains_nothing else set()


def overruled(given: Mapping[str, Any], config: Config) -> list[str]:
    """A line for each value that another key takes the place of."""
    return _cut_epochs(given, config) + _unread_features(given, config)


def _unread_features(given: Mapping[str, Any], config: Config) -> list[str]:
    asked = parse_features(str(given.get("features", "resnet")).strip().lower())[1]
    if config.images is None or asked in ("resnet", parse_features(config.images.features)[1]):
        return []
    if config.components["fusion"].kind.reads != "objects":
        return []
    return [f"{config.system.fusion} reads the set that `objects` names, and not '{asked}'."]


def _cut_epochs(given: Mapping[str, Any], config: Config) -> list[str]:
    keys = config.components["objective"].kind.epoch_keys
    values = {key: getattr(config.objective, key) for key in keys if key in given}
    return [
        f"max_epochs={config.training.max_epochs} limits every stage, so {key} is {value}."
        for key, value in values.items()
        if float(given[key]) != value
    ]


def _components(values: Mapping[str, Any], sources: Sources) -> Components:
    system = section(System, values)
    keys = ("backbone", "fusion", "objective")
    found = {key: FINDERS[key](getattr(system, key), sources) for key in keys}
    if field := found["objective"].kind.options.model_fields.get("reward"):
        reward = str(values.get("reward", field.default))
        found |= {"reward": find_reward(reward, sources)} if names_plug_in(reward) else {}
    return found


def spelled_as(given: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
    """`--set` lower-cases its keys, and a plug-in's option may have capitals."""
    spellings = {key.lower(): key for key in known} | {key: key for key in known}
    for key in given.keys() - spellings.keys():
        raise unknown("key", key, known)
    return {spellings[key]: value for key, value in given.items()}


def _given_way(found: Components) -> set[str]:
    """Our keys that a plug-in has too. Those newer than the first release give way to it."""
    plug_ins = {key: component for key, component in found.items() if component.is_plug_in}
    ours = [
        *SHARED,
        *(component.kind.options for component in found.values() if not component.is_plug_in),
    ]
    fields = {key: field for options in ours for key, field in options.model_fields.items()}
    taken = {k for k, f in fields.items() if not any(isinstance(m, AsBefore) for m in f.metadata)}
    newer = fields.keys() - taken
    for kind, plug_in in plug_ins.items():
        keys = plug_in.kind.options.model_fields.keys()
        if clashes := sorted(keys & taken):
            raise InputError(
                f"The {kind} {plug_in.name} has an option '{clashes[0]}', which is already a key."
            )
        taken |= keys
    return newer & taken


def _config(values: Mapping[str, Any], found: Components) -> Config:
    theirs = _given_way(found)
    own = {
        key: section(component.kind.options, values, () if component.is_plug_in else theirs)
        for key, component in found.items()
    }
    return Config(
        system=section(System, values, theirs),
        backbone=own["backbone"],
        fusion=own["fusion"],
        images=section(Images, values, theirs) if found["fusion"].kind.reads else None,
        training=section(Training, values, theirs),
        objective=own["objective"] if vars(own["objective"]) else None,
        decoding=section(Decoding, values, theirs),
        reward=own.get("reward"),
        components=found,
    )


def _check_values(config: Config) -> None:
    for options in config.sections():
        fields = type(options).model_fields
        for key, value in vars(options).items():
            if type(value) in (int, float) and key != "seed":
                limits = [note.limit for note in fields[key].metadata if isinstance(note, AtMost)]
                limit = min([*limits, LARGEST_COUNT if type(value) is int else LARGEST_NUMBER])
                if value > limit:
                    raise InputError(f"Bad value {key}={value}: it can be at most {limit:g}.")
            elif not isinstance(value, str | int | None):
                try:
                    json.dumps(value)
                except TypeError:
                    problem = f"must be a number, text, true or false, not a {type(value).__name__}"
                    raise InputError(f"The option {key} {problem}.") from None
