"""The one place that chooses between the two kinds of trial: training a model, or auditing one."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mmt.auditing.options import AUDIT_KEYS, AuditConfig, TrialConfig
from mmt.config import Config
from mmt.errors import InputError
from mmt.plugins.lookup import PLUG_IN_KEYS, Sources
from mmt.resolve import KEYS, option_keys, resolve, restore, spelled_as
from mmt.support.console import say
from mmt.trial.audit import AuditTrial
from mmt.trial.base import Trial
from mmt.trial.data_folder import DataFolder
from mmt.trial.training import TrainingTrial


def resolve_trial(
    given: Mapping[str, Any], also_known: Iterable[str] = (), sources: Sources | None = None
) -> TrialConfig:
    """From a user's keys. `also_known` are those of other trials' plug-ins."""
    sources = {} if sources is None else sources
    theirs = set(also_known).union(
        *(option_keys(key, str(given[key]), sources) for key in PLUG_IN_KEYS if key in given)
    )
    # A plug-in may have had an option of this name before the key was added.
    if str(given.get("audit", "none")).strip().lower() != "none" and "audit" not in theirs:
        return AuditConfig.of(spelled_as(given, KEYS | AUDIT_KEYS | theirs))
    return resolve(given, AUDIT_KEYS | theirs, sources)


def restore_trial(flat: Mapping[str, Any], sources: Sources | None = None) -> TrialConfig:
    """From the keys that a trial stores."""
    return restore(flat, sources) if "fusion" in flat else AuditConfig.of(flat)


def kind_of(config: TrialConfig) -> type[Trial[Any]]:
    return TrainingTrial if isinstance(config, Config) else AuditTrial


def trial_of(config: TrialConfig, data: DataFolder) -> Trial[Any]:
    return kind_of(config)(config, data)


def trial_to_train(given: Mapping[str, Any], root: Callable[[], Path]) -> TrainingTrial:
    """For a user who asks to train. It says what they should know of their keys and data."""
    config = resolve_trial(given)
    if not isinstance(config, Config):
        raise InputError("An audit trains nothing. Run it as `mmt audit SYSTEM`.")
    for line in key_warnings(given, config):
        say(line)
    trial = TrainingTrial(config, DataFolder(root()))
    for line in trial.describe_inputs():
        say(line)
    return trial


def config_to_train(given: Mapping[str, Any]) -> Config:
    """The keys' config. Of an audit's keys, only those that choose the text count."""
    config = resolve_trial(given)
    if isinstance(config, Config):
        return config
    return resolve({"pair": config.system.pair, "mask": config.system.mask})


def unused_keys(given: Mapping[str, Any], config: TrialConfig) -> set[str]:
    """Those that do not apply to the trial, or that change nothing beside its other keys."""
    idle = {key for options in config.sections() for key in options.without_effect(given)}
    used = {key.lower() for key in config.flat().keys() - idle - kind_of(config).idle_keys(config)}
    return {key for key in given if key.lower() not in used}


def key_warnings(given: Mapping[str, Any], config: TrialConfig) -> list[str]:
    """A line for whatever the user has set that the trial will not do."""
    unused = ", ".join(sorted(unused_keys(given, config)))
    lines = [f"These keys do not apply to this trial: {unused}."] if unused else []
    return lines + kind_of(config).overruled(given, config)
