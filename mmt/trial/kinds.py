"""The one place that chooses between the kinds of trial. No other code asks which kind it has.

| The keys have   | Config          | Trial             | It                                  |
|-----------------|-----------------|-------------------|-------------------------------------|
| `audit=SYSTEM`  | `AuditConfig`   | `AuditTrial`      | questions a system as it comes      |
| `trainer=FILE`  | `TrainerConfig` | `OwnTrainerTrial` | runs a user's own training program  |
| neither         | `Config`        | `TrainingTrial`   | trains one of our models            |

A *trial* is one run of one system. *Keys* are its settings, and `typed_keys` are those that the
user set. A *plug-in* is a user's own code for a part of a model, and may bring keys of its own. The
commands call these functions, and so does the *grid*, which runs all the trials that a YAML file, a
*space*, lists. `sources` remembers the users' files that have been read, so each is read once.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mmt.auditing.options import AUDIT_KEYS, AuditConfig
from mmt.config import Config, TrialConfig
from mmt.errors import InputError
from mmt.fusions import fusion_of
from mmt.plugins.lookup import PLUG_IN_KEYS, Sources
from mmt.resolve import KEYS, idle_keys, option_keys, overruled, resolve, restore, spelled_as
from mmt.support.console import say
from mmt.support.files import file_digest
from mmt.trial.audit import AuditTrial
from mmt.trial.base import Trial
from mmt.trial.data_folder import DataFolder
from mmt.trial.own_trainer.options import TRAINER_KEYS, TrainerConfig, is_passed_on
from mmt.trial.own_trainer.trial import OwnTrainerTrial
from mmt.trial.training import TrainingTrial

KINDS: dict[type[Any], type[Trial[Any]]] = {
    Config: TrainingTrial,
    AuditConfig: AuditTrial,
    TrainerConfig: OwnTrainerTrial,
}


def resolve_trial(
    typed_keys: Mapping[str, Any], also_known: Iterable[str] = (), sources: Sources | None = None
) -> TrialConfig:
    """Turn a user's keys into the config of the kind of trial that they ask for.

    `also_known` are the keys of other trials' plug-ins, which are dropped and not refused.
    """
    if sources is None:
        sources = {}
    plug_in_keys = set(also_known)
    for key in PLUG_IN_KEYS:
        if key in typed_keys:
            plug_in_keys |= option_keys(key, str(typed_keys[key]), sources)
    other_keys = AUDIT_KEYS | TRAINER_KEYS | plug_in_keys | set(filter(is_passed_on, typed_keys))

    # A plug-in may have had an option of either name before we added the key.
    is_audit = _is_set("audit", typed_keys) and "audit" not in plug_in_keys
    has_trainer = _is_set("trainer", typed_keys) and "trainer" not in plug_in_keys
    if is_audit and has_trainer:
        raise InputError("Set `audit` or `trainer`, but not both: an audit trains nothing.")
    if is_audit:
        return AuditConfig.of(spelled_as(typed_keys, KEYS | other_keys))
    if has_trainer:
        return _trainer_config(spelled_as(typed_keys, KEYS | other_keys), sources)
    if str(typed_keys.get("fusion")).strip().lower() == "trainer":
        raise InputError("Name your own training program, as in --set trainer=train.sh.")
    return resolve(typed_keys, other_keys, sources)


def _is_set(key: str, typed_keys: Mapping[str, Any]) -> bool:
    """Say whether the user gave this key any value but `none`, which is its default."""
    return str(typed_keys.get(key, "none")).strip().lower() != "none"


def _trainer_config(typed_keys: Mapping[str, Any], sources: Sources) -> TrainerConfig:
    """Resolve the keys of a user's trainer. `sources` keeps the first hash of its script."""
    script = Path(str(typed_keys["trainer"]).strip()).expanduser().resolve()
    source_key = f"trainer {script}"
    if source_key not in sources:
        if not os.path.isfile(script):  # noqa: PTH113  (Path's test raises for a very long name)
            raise InputError(
                f"The trainer {script} is no file. Name one executable file, with no arguments."
            )
        if not os.access(script, os.R_OK | os.X_OK):
            raise InputError(f"The trainer {script} cannot be run. Allow that with `chmod +rx`.")
        sources[source_key] = file_digest(script)
    return TrainerConfig.of({**typed_keys, "trainer": str(script)}, sources[source_key])


def trainer_config_of(typed_keys: Mapping[str, Any]) -> TrainerConfig:
    """Resolve the keys of `mmt controls`, whose jobs users run themselves with any trainer."""
    known = KEYS | AUDIT_KEYS | TRAINER_KEYS | set(filter(is_passed_on, typed_keys))
    return TrainerConfig.of(spelled_as(typed_keys, known))


def contrastive_keys(data: str, images: str | None, weights: str | None) -> dict[str, str]:
    """Return the keys that name a contrastive set, which the grid adds to a space's trials.

    Such a set tests whether a model picks the translation that fits the image. Our own models are
    loaded after training to score it, so their trials drop these keys. The model of a user's
    trainer cannot be loaded, so the trainer must score the set during its run.

    `data` is the set's folder, and `images` that of its photos. `weights` names the weights of the
    vision network for those photos. That need not be a path, so it is passed on as it is.
    """
    keys = {"trainer_contrastive": str(Path(data).resolve())}
    if images:
        keys["trainer_contrastive_images"] = str(Path(images).resolve())
    if weights:
        keys["trainer_contrastive_weights"] = weights
    return keys


def restore_trial(flat: Mapping[str, Any], sources: Sources | None = None) -> TrialConfig:
    """Rebuild a config from its flat dict of keys, as the grid's workers receive it.

    Only an audit lacks the key `fusion`, and only our own models have the key `backbone`.
    """
    if "fusion" not in flat:
        return AuditConfig.of(flat)
    if "trainer" in flat and "backbone" not in flat:  # a plug-in may have an option of that name
        return _trainer_config(flat, {} if sources is None else sources)
    return restore(flat, sources)


def kind_of(config: TrialConfig) -> type[Trial[Any]]:
    """Return the class of trial that runs this config. The grid asks it for a system's traits."""
    return KINDS[type(config)]


def trial_of(config: TrialConfig, data: DataFolder) -> Trial[Any]:
    """Make the trial that runs this config on this data folder. Nothing is read yet."""
    trial_class = kind_of(config)
    return trial_class(config, data)


def trial_to_train(typed_keys: Mapping[str, Any], root: Callable[[], Path]) -> Trial[Any]:
    """Make the trial of `mmt train`, and say what the user should know of its keys and data.

    `root` gives the data folder. It may download one, so it is called once the keys are sound.
    """
    config = resolve_trial(typed_keys)
    if isinstance(config, AuditConfig):
        raise InputError("An audit trains nothing. Run it as `mmt audit SYSTEM`.")
    for line in key_warnings(typed_keys, config):
        say(line)
    trial = trial_of(config, DataFolder(root()))
    for line in trial.inputs.describe():
        say(line)
    return trial


def keys_of_our_model(typed_keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return keys for a model of ours that reads the same data as the user's trial.

    `mmt check` and `mmt keys` describe our models, whichever kind of trial the user names.
    """
    config = resolve_trial(typed_keys)
    if isinstance(config, Config):
        foreign = (AUDIT_KEYS | TRAINER_KEYS) - config.flat().keys()
        kept = [key for key in typed_keys if key not in foreign and not is_passed_on(key)]
        return {key: typed_keys[key] for key in kept}
    keys = {"pair": config.system.pair, "mask": config.system.mask}
    if isinstance(config, TrainerConfig) and config.images and not config.images.are_photos:
        keys["features"] = config.images.features
    return keys


def config_to_train(typed_keys: Mapping[str, Any]) -> Config:
    """Return the config of a model of ours that reads the data which the typed keys ask for."""
    return resolve(keys_of_our_model(typed_keys))


def trials_to_try(typed_keys: Mapping[str, Any], data: DataFolder) -> list[OwnTrainerTrial]:
    """List the trials with which `mmt check` tries a user's trainer: with images, and text-only.

    The list is empty if the keys name no trainer, and has one trial if they ask for text-only.
    """
    configs = [resolve_trial(typed_keys)]
    if not isinstance(configs[0], TrainerConfig):
        return []
    if configs[0].images:
        configs.append(resolve_trial({**typed_keys, "fusion": "none"}))
    return [OwnTrainerTrial(one, data) for one in configs if isinstance(one, TrainerConfig)]


def unused_keys(typed_keys: Mapping[str, Any], config: TrialConfig) -> set[str]:
    """Return the given keys that do not apply to the trial, or that its other keys make idle.

    The user is warned of these, since a setting that is silently ignored would mislead.
    """
    idle = idle_keys(config) if isinstance(config, Config) else set()
    for options in config.sections():
        idle |= options.without_effect(typed_keys)
    used = {key.lower() for key in config.flat() if key not in idle}
    return {key for key in typed_keys if key.lower() not in used}


def key_warnings(typed_keys: Mapping[str, Any], config: TrialConfig) -> list[str]:
    """Return a line for whatever the user has set that the trial will not do."""
    lines = []
    if unused := unused_keys(typed_keys, config):
        lines.append(f"These keys do not apply to this trial: {', '.join(sorted(unused))}.")
    return lines + overruled_keys(typed_keys, config)


def overruled_keys(typed_keys: Mapping[str, Any], config: TrialConfig) -> list[str]:
    """Return a line for each given value that another key takes the place of."""
    return overruled(typed_keys, config) if isinstance(config, Config) else []


def former_forms(config: TrialConfig) -> list[Mapping[str, str]]:
    """List the keys that give this trial's model the form that each earlier release gave it.

    The latest release comes first. With these keys, the grid finds the trials that such a release
    stored. Only the fusions of our own models have earlier forms.
    """
    return list(fusion_of(config).kind.former_forms) if isinstance(config, Config) else []
