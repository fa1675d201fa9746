"""The steps that every trial goes through: return its stored result, resume it, or start it.

`mmt train`, the Python interface, `mmt audit` and the grid's workers all enter at `run_trial`.

A *trial* is one run of one system with one seed, and the *grid* runs many of them. A *component* is
a part such as the translation network or the training objective, and a *plug-in* is a component in
a user's own file. To *set aside* stored work is to move it out of the way.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from traceback import format_exc
from typing import Any

from mmt.config import TrialConfig
from mmt.errors import describe
from mmt.speed.hardware import Hardware, release_memory
from mmt.store.folders import Store, TrialFolder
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
    """Run a trial unless its result is stored. Return that, with the paths of folder and model.

    `rerun` sets stored work aside first, and `if_changed` says what to do with stored work whose
    files have changed. `rehearse` tries plug-ins on a few sentences before anything is stored.
    `for_grid` says that the grid has checked the inputs and the stored work already.
    """
    trial = trial_of(config, data)
    identity = trial.identity
    if identity is None:
        raise trial.inputs.missing_features or AssertionError("It lacks an id, but no features.")
    if for_grid:
        # The grid's own check does not hold for a worker that began after an edit.
        compare_files([trial], store, hardware, "stop")
    else:
        trial.inputs.check(store)
        if not rerun:
            check_stored([trial], store, hardware, if_changed)

    folder = store.trial(identity.trial)
    if rehearse and (rerun or folder.result() is None):
        check_plugins([trial], store, hardware)
    if rerun:
        start_afresh([trial], store, hardware)
    with store.locked(folder.path):
        _note_who_asked(trial, folder, for_grid)
        result = folder.result() or _run(trial, identity, store, hardware)

    has_model = result["status"] == Status.DONE and folder.model.is_dir()
    return {**result, "folder": str(folder.path), "model": str(folder.model) if has_model else None}


def _note_who_asked(trial: Trial[Any], folder: TrialFolder, for_grid: bool) -> None:
    """Mark a trial that only the grid has asked for, which `mmt prune --unused` may remove.

    The mark is removed as soon as a user asks for the trial directly. An audit is never marked,
    since its stored answers may have been paid for.
    """
    if not for_grid:
        folder.remove("grid")
    elif trial.answers is None and not folder.path.exists():
        folder.write("grid", {})


def _run(trial: Trial[Any], identity: Identity, store: Store, hardware: Hardware) -> Result:
    """Do a trial's work, and store its result or else the cause of its failure."""
    started = time.perf_counter()
    folder = store.trial(identity.trial)
    folder.remove("failure")
    try:
        now = provenance(hardware, identity.data) | {"corpus": str(trial.data.root)}
        origin = Provenance(store, folder, now)
        description = {
            "id": identity.trial,
            "config": trial.config.flat(),
            "stages": identity.stages,
            "system": trial.facts,
        }
        folder.write("config", description)
        folder.write("progress", {"share": 0})
        result = trial.run(store, folder, hardware, origin)
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            folder.write("failure", {"cause": describe(error), "traceback": format_exc()})
        raise
    finally:
        folder.remove("progress")
        release_memory(hardware.device)

    result["warnings"] = trial.inputs.warnings + result["warnings"]
    result["seconds"] = time.perf_counter() - started
    folder.write("result", result)  # last, since this file is what makes the trial finished
    return result


def check_plugins(trials: Iterable[Trial[Any]], store: Store, hardware: Hardware) -> None:
    """Try the plug-ins of these trials on a few sentences, so that a bug shows before training.

    Each trial's own `check_plugins` method does the trying, and raises an error for a bug. This
    function picks the trials that differ, and prints each of their warnings once.
    """
    to_try = _one_for_each_use_of_a_plug_in(trials)
    if not to_try:
        return
    names = []
    for trial in to_try:
        names += [plug_in.name for plug_in in trial.config.plug_ins.values()]
    say(f"Trying {', '.join(dict.fromkeys(names))} on a few sentences")

    warnings = []
    for trial in to_try:
        warnings += trial.check_plugins(store, hardware)
    for warning in dict.fromkeys(warnings):
        say(f"Warning: {warning}")


def _one_for_each_use_of_a_plug_in(trials: Iterable[Trial[Any]]) -> list[Trial[Any]]:
    """Pick one trial for each distinct combination of components and plug-in options.

    Trials that differ only in other settings, such as the seed, need not all be tried. Trials
    without a plug-in are left out.
    """
    by_use: dict[str, Trial[Any]] = {}
    for trial in trials:
        config = trial.config
        if not config.plug_ins:
            continue
        options = [getattr(config, key) for key in config.plug_ins]
        components = [component.identity for component in config.components.values()]
        by_use.setdefault(repr([components, options]), trial)
    return list(by_use.values())
