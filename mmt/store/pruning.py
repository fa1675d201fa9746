"""Frees the disk for `mmt prune`: `removable` lists what can go, and `remove` deletes it.

A trial's folder holds its scores and its model. Its *stages* lie apart, since several trials may
share one. A stage holds checkpoints and weights, or the answers of an audited system. `set-aside/`
holds the results that a rerun replaced.

Only what is known to be ours and unwanted goes, unless the user names it. An audit's answers may
have been paid for, so they go only when their own trial or set-aside folder is named.

A *trial* is one run of a system, and a stage is one part of its training. An *audit* is a trial
that only questions a finished system. A *space* is an experiment that the *grid* (`mmt-grid`) runs,
and a *sweep* is such a run that is under way. A *general* prune names nothing,
and is not limited to models.
"""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from mmt.errors import InputError
from mmt.store.catalog import Catalog
from mmt.store.folders import ANSWERS, Store
from mmt.store.launches import (
    folders_of_known_space,
    read_launch,
    recorded_launches,
    running_sweeps,
)
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.console import counted, listed, say
from mmt.support.files import digest, size_of

Kind = Literal["trial", "model", "stage", "set-aside"]
FINAL_WEIGHTS = "final.safetensors"  # in a stage whose training has finished
SET_ASIDE_FOLDERS = ("trials", "stages", "retrievers")  # what a folder in `set-aside/` holds
NOT_THE_GRIDS_OWN = (
    "of an audit, of `mmt train` or of an early release. Such a trial goes only if you give its id"
)


@dataclass(frozen=True)
class Selection:
    """What the user asks to remove. With nothing chosen, that is what no trial needs any more."""

    names: Sequence[str] = ()  # the ids of trials, or the names of folders in `set-aside/`
    spaces: Sequence[str] = ()
    unused: bool = False  # whether the grid's trials that no space lists go too
    models_only: bool = False  # whether the chosen trials keep all but their weights


@dataclass(frozen=True)
class Removal:
    """A folder that can go."""

    path: Path
    kind: Kind
    bytes: int


def removable(catalog: Catalog, selection: Selection) -> list[Removal]:
    """List the folders that a selection removes. Refuse one that names something running."""
    if selection.models_only and not (selection.names or selection.spaces or selection.unused):
        raise InputError("Say whose models to remove: give --space, --unused or the ids of trials.")

    pruner = _Pruner(catalog, selection)
    trials = pruner.chosen_trials()
    if selection.models_only:
        # A trial that has not ended needs its checkpoints to go on.
        trials = [trial for trial in trials if trial.status.has_ended]
        removals = _sized("model", [trial.folder.model for trial in trials if trial.has_model])
    else:
        removals = _sized("trial", [trial.folder.path for trial in trials])
    removals += _sized("stage", pruner.stages_to_remove(trials))
    removals += _sized("set-aside", pruner.set_aside_to_remove())
    return removals


def _sized(kind: Kind, paths: Iterable[Path]) -> list[Removal]:
    """Describe each folder as a removal, with its size, so that the user sees what it frees."""
    return [Removal(path, kind, size_of(path)) for path in paths]


class _Pruner:
    """Works out what one selection removes from one results folder, and what must stay."""

    def __init__(self, catalog: Catalog, selection: Selection) -> None:
        self.catalog = catalog
        self.store = catalog.store
        self.selection = selection
        self.sweeps = running_sweeps(self.store)
        self.set_aside = {
            folder.name: folder for folder in self.store.listed("set-aside") if _is_ours(folder)
        }
        self.space_folders: set[str] = set()  # the names of the chosen spaces' folders
        for space in selection.spaces:
            folders = folders_of_known_space(self.store, space)
            self.space_folders.update(folder.name for folder in folders)

    @property
    def _is_general(self) -> bool:
        """Whether the user wants the whole folder tidied, and not just something that is named."""
        selection = self.selection
        return not (selection.names or selection.spaces or selection.models_only)

    @cached_property
    def _busy_ids(self) -> set[str]:
        """The trials that are running, or that belong to a running sweep."""
        busy = {trial.id for trial in self.catalog.trials if trial.status == Status.RUNNING}
        for sweep in self.sweeps:
            busy.update(sweep.trials)
        return busy

    def chosen_trials(self) -> list[StoredTrial]:
        """List the trials that are named, that only the chosen spaces use, or that none uses."""
        trials = self._named_trials()
        if self.selection.spaces or self.selection.unused:
            # This refuses a damaged record, which would make the trials of its space look unused.
            for folder in self.store.listed("spaces"):
                read_launch(folder)
        if self.selection.spaces:
            trials += self._trials_of_spaces()
        if self.selection.unused:
            trials += self._unused_trials()
        return list({trial.id: trial for trial in trials}.values())

    def _named_trials(self) -> list[StoredTrial]:
        """List the trials that the user named. A name may also be a set-aside folder's."""
        names = [name for name in self.selection.names if Path(name).name not in self.set_aside]
        trials = [self.catalog.find(name) for name in names]
        self._refuse_busy(trials)
        return trials

    def _refuse_busy(self, trials: Iterable[StoredTrial]) -> None:
        """Raise InputError if any of these trials is running, or belongs to a running sweep."""
        for trial in trials:
            if trial.id in self._busy_ids:
                raise InputError(
                    f"{trial.id} is running, or part of a sweep that is. Nothing was removed."
                )

    def _trials_of_spaces(self) -> list[StoredTrial]:
        """List the grid's own trials that only the chosen spaces use, and say which others stay."""
        going = []
        reasons_to_stay: Counter[str] = Counter()
        for trial in self.catalog.trials:
            users = set(self.catalog.spaces.get(trial.id, []))
            if not users & self.space_folders:
                continue
            other_users = sorted(users - self.space_folders)
            if other_users:
                reasons_to_stay[f"also used by {listed(other_users)}"] += 1
            elif not trial.folder.is_the_grids_own:
                reasons_to_stay[NOT_THE_GRIDS_OWN] += 1
            else:
                going.append(trial)
        self._refuse_busy(going)
        for reason, count in reasons_to_stay.items():
            say(f"Keeping {counted(count, 'trial')} {reason}.")
        return going

    def _unused_trials(self) -> list[StoredTrial]:
        """List the trials that the grid made, that no space lists any more, and that are idle."""
        in_use = self._busy_ids | self.catalog.spaces.keys()
        unused = [trial for trial in self.catalog.trials if trial.id not in in_use]
        return [trial for trial in unused if trial.folder.is_the_grids_own]

    def stages_to_remove(self, going: list[StoredTrial]) -> list[Path]:
        """List the stages that no trial uses but those in `going`, which are being removed.

        A general prune also lists every stage that has finished, since each ended trial has its own
        copy of its model. A stage that is locked or still needed always stays, and so do an audit's
        answers if only models are to go.
        """
        going_ids = {trial.id for trial in going}
        staying = [trial for trial in self.catalog.trials if trial.id not in going_ids]
        orphaned = _stages_of(going) - _stages_of(staying)
        needed = self._stages_still_needed(going_ids)

        paths = []
        for path in self.store.listed("stages"):
            if path.name in needed or self.store.is_locked(path):
                continue
            if self.selection.models_only and (path / ANSWERS).exists():
                continue
            is_finished = (path / FINAL_WEIGHTS).exists()
            if path.name in orphaned or (self._is_general and is_finished):
                paths.append(path)
        return paths

    def _stages_still_needed(self, going_ids: set[str]) -> set[str]:
        """Return the stages of running sweeps, and of all trials that are still to be finished."""
        ended_ids = {trial.id for trial in self.catalog.trials if trial.status.has_ended}
        settled_ids = ended_ids | going_ids
        needed = _stages_of(trial for trial in self.catalog.trials if trial.id not in settled_ids)
        for sweep in self.sweeps:
            needed.update(sweep.stages)

        # A trial that has not begun has no folder, but its launch lists the stages that it shares.
        for launch in recorded_launches(self.store):
            is_given_up = launch.folder.name in self.space_folders
            if is_given_up and not self.selection.models_only:
                continue
            for cell in launch.cells:
                if cell.id not in settled_ids:
                    needed.update(cell.stages)
        return needed

    def set_aside_to_remove(self) -> list[Path]:
        """List the set-aside folders that the user named.

        A general prune lists every set-aside folder instead, but spares any answers of an audit.
        """
        if self._is_general:
            paths: list[Path] = []
            for folder in self.set_aside.values():
                paths += _all_but_answers(folder)
            return paths
        typed = {Path(name).name for name in self.selection.names}
        named = [folder for name, folder in self.set_aside.items() if name in typed]
        if named and self.selection.models_only:
            raise InputError(f"{named[0].name} can only be removed whole, without --models.")
        return named


def _stages_of(trials: Iterable[StoredTrial]) -> set[str]:
    """Return the id of every stage that any of these trials uses."""
    stages: set[str] = set()
    for trial in trials:
        stages.update(trial.stages)
    return stages


def _is_ours(aside: Path) -> bool:
    """Say whether a folder in `set-aside/` holds only what a rerun or a stopped prune put there."""
    if not aside.is_dir():
        return False
    ours = {*SET_ASIDE_FOLDERS, *get_args(Kind)}
    return all(path.name in ours for path in aside.iterdir())


def _all_but_answers(aside: Path) -> list[Path]:
    """List a set-aside folder itself or, if it holds an audit's answers, everything else in it."""
    with_answers = [file.parent for file in aside.glob(f"stages/*/{ANSWERS}")]
    if not with_answers:
        return [aside]
    say(f"{aside} keeps an audit's answers, unless you name it: mmt prune {aside.name}")
    return [path for path in sorted(aside.glob("*/*")) if path not in with_answers]


def remove(store: Store, removals: list[Removal]) -> list[Removal]:
    """Delete these folders, and return those that went. One that is in use by now is left."""
    gone = []
    for removal in removals:
        # A model has no lock of its own. It is written under the lock of its trial.
        guarded = removal.path.parent if removal.kind == "model" else removal.path
        if store.is_locked(guarded):
            continue
        # It is moved away first, so that a stop halfway leaves no half of it under its own name.
        leaving = store.root / "set-aside" / f"pruned-{digest(str(removal.path))}"
        leaving.mkdir(parents=True, exist_ok=True)
        with store.locked(guarded):
            removal.path.rename(leaving / removal.kind)
        shutil.rmtree(leaving)
        gone.append(removal)
    return gone
