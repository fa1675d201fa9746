"""Freeing the disk. Only what is known to be ours and unwanted goes, unless it is named."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmt.errors import InputError
from mmt.store.catalog import Catalog
from mmt.store.folders import ANSWERS
from mmt.store.launches import Running, read_launch, recorded_launches, running_sweeps
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.console import say
from mmt.support.files import digest, size_of

SET_ASIDE = {"trials", "stages", "retrievers"}  # what a set-aside folder holds
LEFT_BY_A_CUT_PRUNE = {"trial", "stage", "set-aside"}


@dataclass(frozen=True)
class Removal:
    path: Path
    kind: str  # trial, stage or set-aside
    bytes: int


def removable(catalog: Catalog, named: Sequence[str] = (), unused: bool = False) -> list[Removal]:
    """List what can go: the `named` trials and set-aside folders, if any.

    Otherwise it is finished stages and set-aside results. An audit's answers may have been paid
    for, so they go only when their trial or their set-aside folder is named.
    """
    store, sweeps = catalog.store, running_sweeps(catalog.store)
    asides = {path.name: path for path in store.listed("set-aside") if _is_ours(path)}
    named_asides = [path for name, path in asides.items() if name in _last_parts(named)]
    named_trials = [name for name in named if Path(name).name not in asides]

    going = _trials_to_remove(catalog, sweeps, named_trials, unused)
    paths = {
        "trial": [trial.folder.path for trial in going],
        "stage": _stages_to_remove(catalog, sweeps, going, every_finished=not named),
        "set-aside": named_asides if named else _without_answers(list(asides.values())),
    }
    return [Removal(path, kind, size_of(path)) for kind, places in paths.items() for path in places]


def _last_parts(paths: Sequence[str]) -> set[str]:
    return {Path(path).name for path in paths}


def _trials_to_remove(
    catalog: Catalog, sweeps: list[Running], named: list[str], unused: bool
) -> list[StoredTrial]:
    busy = {trial for sweep in sweeps for trial in sweep.trials}
    busy |= {trial.id for trial in catalog.trials if trial.status == Status.RUNNING}
    going = {trial.id: trial for trial in map(catalog.find, named)}
    if running := sorted(going.keys() & busy):
        raise InputError(
            f"{running[0]} is running, or part of a sweep that is. Nothing was removed."
        )
    if unused:
        for folder in catalog.store.listed("spaces"):
            read_launch(folder)  # a damaged record must not make its trials look unused
        kept = busy | catalog.spaces.keys()
        disposable = (trial for trial in catalog.trials if trial.folder.is_the_grids_own)
        going |= {trial.id: trial for trial in disposable if trial.id not in kept}
    return list(going.values())


def _stages_to_remove(
    catalog: Catalog, sweeps: list[Running], going: list[StoredTrial], every_finished: bool
) -> list[Path]:
    """List the stages that only the going trials used, and perhaps every finished one."""
    store = catalog.store
    going_ids = {trial.id for trial in going}
    staying = [trial for trial in catalog.trials if trial.id not in going_ids]
    ended = {trial.id for trial in catalog.trials if trial.status.has_ended}
    settled = ended | going_ids

    cells = (cell for launch in recorded_launches(store) for cell in launch.cells)
    needed = {stage for cell in cells if cell.id not in settled for stage in cell.stages}
    needed |= _stages([trial for trial in staying if trial.id not in ended])
    needed |= {stage for sweep in sweeps for stage in sweep.stages}
    orphaned = _stages(going) - _stages(staying)
    return [
        path
        for path in store.listed("stages")
        if path.name in orphaned or (every_finished and (path / "final.safetensors").exists())
        if path.name not in needed and not store.is_locked(path)
    ]


def _is_ours(aside: Path) -> bool:
    ours = SET_ASIDE | LEFT_BY_A_CUT_PRUNE
    return aside.is_dir() and {path.name for path in aside.iterdir()} <= ours


def _without_answers(asides: list[Path]) -> list[Path]:
    """List these set-aside folders. Of one that holds an audit's answers, list all else in it."""
    paths = []
    for aside in asides:
        answers = [file.parent for file in aside.glob(f"stages/*/{ANSWERS}")]
        if answers:
            say(f"{aside} keeps an audit's answers, unless you name it: mmt prune {aside.name}")
            paths += [path for path in sorted(aside.glob("*/*")) if path not in answers]
        else:
            paths.append(aside)
    return paths


def _stages(trials: list[StoredTrial]) -> set[str]:
    return {stage for trial in trials for stage in trial.stages}


def remove(catalog: Catalog, removals: list[Removal]) -> list[Removal]:
    """Returns those that went. Any that a process has taken up meanwhile is passed over."""
    store, gone = catalog.store, []
    for removal in removals:
        if store.is_locked(removal.path):
            continue
        # Renamed first, so that a stop halfway leaves no half of a trial under its id.
        leaving = store.root / "set-aside" / f"pruned-{digest(removal.path.name)}"
        leaving.mkdir(parents=True, exist_ok=True)
        with store.locked(removal.path):
            removal.path.rename(leaving / removal.kind)
        shutil.rmtree(leaving)
        gone.append(removal)
    return gone
