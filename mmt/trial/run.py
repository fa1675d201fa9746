"""One trial: return its stored result, resume it, or start it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from traceback import format_exc
from typing import Any

from mmt.config import TrialConfig
from mmt.errors import describe
from mmt.speed.hardware import Hardware, release_memory
from mmt.store.folders import Store
from mmt.store.records import Result, Status
from mmt.support.command_line import IfChanged
from mmt.support.console import say
from mmt.trial.base import Identity, Trial
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import trial_of
from mmt.trial.provenance import Provenance, provenance
from mmt.trial.reuse import check_stored, compare_files, start_afresh


def run_trial(
    config: TrialConfig,
    data: DataFolder,
    store: Store,
    hardware: Hardware,
    rerun: bool = False,
    rehearse: bool = False,
    for_grid: bool = False,
    if_changed: IfChanged = "stop",
) -> dict[str, Any]:
    """Return a trial's result, with its folder and its model.

    With `rehearse`, plug-ins are tried on a few sentences before anything is stored.
    The grid has called `check_inputs` and `check_stored` itself, and may prune its trials.
    """
    trial = trial_of(config, data)
    if (identity := trial.identity) is None:
        raise trial.missing_features or AssertionError
    if for_grid:  # its check does not hold for a worker that began after an edit
        compare_files([trial], store, hardware, "stop")
    else:
        trial.check_inputs(store)
        if not rerun:
            check_stored([trial], store, hardware, if_changed)
    folder = store.trial(identity.trial)
    if rehearse and (rerun or folder.result() is None):
        check_plugins([trial], store, hardware)
    if rerun:
        start_afresh([trial], store, hardware)
    with store.locked(folder.path):
        if not for_grid:
            folder.remove("grid")
        elif trial.is_disposable and not folder.path.exists():
            folder.write("grid", {})
        result = folder.result() or _run(trial, identity, store, hardware)
    has_model = result["status"] == Status.DONE and folder.model.is_dir()
    return {**result, "folder": str(folder.path), "model": str(folder.model) if has_model else None}


def _run(trial: Trial[Any], identity: Identity, store: Store, hardware: Hardware) -> Result:
    started, folder = time.perf_counter(), store.trial(identity.trial)
    folder.remove("failure")
    try:
        now = provenance(hardware, identity.data) | {"corpus": str(trial.data.root)}
        origin = Provenance(store, folder, now)
        described = {"id": identity.trial, "config": trial.config.flat(), "stages": identity.stages}
        folder.write("config", described | {"system": trial.facts})
        folder.write("progress", {"share": 0})
        result = trial.run(store, folder, hardware, origin)
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            folder.write("failure", {"cause": describe(error), "traceback": format_exc()})
        raise
    finally:
        folder.remove("progress")
        release_memory(hardware.device)
    result["warnings"] = trial.warnings + result["warnings"]
    result["seconds"] = time.perf_counter() - started
    folder.write("result", result)
    return result


def check_plugins(trials: Iterable[Trial[Any]], store: Store, hardware: Hardware) -> None:
    """Try each plug-in once, with each setting of its options and each component beside it."""
    distinct: dict[str, Trial[Any]] = {}
    for trial in trials:
        if plug_ins := trial.config.plug_ins:
            options = [getattr(trial.config, key) for key in plug_ins]
            components = [component.identity for component in trial.config.components.values()]
            distinct.setdefault(repr([components, options]), trial)
    names = [
        plug_in.name for trial in distinct.values() for plug_in in trial.config.plug_ins.values()
    ]
    if names:
        say(f"Trying {', '.join(dict.fromkeys(names))} on a few sentences")
    warnings = (w for trial in distinct.values() for w in trial.check_plugins(store, hardware))
    for warning in dict.fromkeys(warnings):
        say(f"Warning: {warning}")
