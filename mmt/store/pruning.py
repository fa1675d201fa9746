"""Freeing the disk. Only what is known to be ours and unwanted goes, unless it is named."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmt.errors import InputError
from mmt.store.catalog import Catalog, StoredTrial
from mmt.store.launches import read_launch, recorded_launches, running_sweeps
from mmt.store.records import Status
from mmt.support.files import digest, size_of

SET_ASIDE = {"trials", "stages", "trial", "stage", "set-aside"}  # the last three by a cut prune


@dataclass(frozen=True)
class Removal:
    path: Path
    kind: str  # trial, stage or set-aside
    bytes: int


def removable(catalog: Catalog, named: Sequence[str] = (), unused: bool = False) -> list[Removal]:
    """Just the `named` trials, if any. Otherwise finished stages and set-aside results."""
    store, sweeps = catalog.store, running_sweeps(catalog.store)
    busy = {trial for sweep in sweeps for trial in sweep.trials}
    busy |= {trial.id for trial in catalog.trials if trial.status == Status.RUNNING}
    going = {trial.id: trial for trial in map(catalog.find, named)}
    if running := sorted(going.keys() & busy):
        raise InputError(
            f"{running[0]} is running, or part of a sweep that is. Nothing was removed."
        )
    if unused:
        for folder in store.listed("spaces"):
            read_launch(folder)  # a damaged record must not make its trials look unused
        kept = busy | catalog.spaces.keys()
        disposable = (trial for trial in catalog.trials if trial.folder.is_the_grids_own)
        going |= {trial.id: trial for trial in disposable if trial.id not in kept}

    staying = [trial for trial in catalog.trials if trial.id not in going]
    ended = {trial.id for trial in catalog.trials if trial.status.has_ended}
    settled = ended | going.keys()
    cells = (cell for launch in recorded_launches(store) for cell in launch.cells)
    needed = {stage for cell in cells if cell.id not in settled for stage in cell.stages}
    needed |= _stages([trial for trial in staying if trial.id not in ended])
    needed |= {stage for sweep in sweeps for stage in sweep.stages}
    orphaned = _stages(list(going.values())) - _stages(staying)
    stages = [
        path
        for path in store.listed("stages")
        if path.name in orphaned or (not named and (path / "final.safetensors").exists())
        if path.name not in needed and not store.is_locked(path)
    ]
    paths = {
        "trial": [trial.folder.path for trial in going.values()],
        "stage": stages,
        "set-aside": [] if named else list(filter(_is_ours, store.listed("set-aside"))),
    }
    return [Removal(path, kind, size_of(path)) for kind, places in paths.items() for path in places]


def _is_ours(aside: Path) -> bool:
    return aside.is_dir() and {path.name for path in aside.iterdir()} <= SET_ASIDE


def _stages(trials: list[StoredTrial]) -> set[str]:
    return {stage for trial in trials for stage in trial.described.get("stages", [])}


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
