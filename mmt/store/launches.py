"""The files that the grid keeps about each launch, and the note that it leaves while it runs.

A *space* describes an experiment. A *launch* is one space as it was run, with its `--set` keys and
its data. A *cell* is one system with one seed, and a trial is what runs it. Each launch has a
folder in `spaces/`, which holds its record, the text that it was scored on, and its report.

The *grid* is the command `mmt-grid`, and a *sweep* is that command while it runs trials. These
types lie outside the grid because `mmt trials`, `mmt prune` and `mmt export` read them too.
"""

import csv
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from mmt.data.split import Split
from mmt.errors import Damaged, InputError, damaged, unknown
from mmt.store.folders import Store
from mmt.store.on_disk import from_stored, stored_as, to_stored
from mmt.store.records import Status
from mmt.support.files import read_versioned, write_json

RECORD = "launch.json"
FORMAT = 2  # A record of format 1 has no design. `grid/migrations.py` makes one for it.
HELD_OUT = "held-out.json"
NOTE_FORMAT = 1  # of the held-out text, and of a running sweep's note
REMEDY = "The space's own command, with --report-only, writes it again."


@dataclass(frozen=True)
class RecordedCell:
    """One system with one seed, and the trial that runs it."""

    key: str  # a hash of all that decides its trial, except for the features
    id: str | None  # of its trial, or None while it waits for features
    stages: list[str]  # the ids of its trial's stages
    missing_features: Annotated[str | None, stored_as("lack")]  # what it waits for
    system: str = ""  # the id of its system in the design
    seed: int = 0
    tuning: bool = False  # whether it only serves to choose a setting


@dataclass(frozen=True, eq=False, kw_only=True)
class LaunchInputs:
    """What a space was launched with. A running experiment and its record both hold these."""

    overrides: dict[str, list[str]]  # the keys given with `--set`
    flags: list[str]  # any other words that a command needs in order to resume it
    data: Path  # where the data folder was
    # The next two are by language pair, and then by split.
    digests: Annotated[dict[str, dict[str, str]], stored_as("texts")]  # the hash of the text
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)  # the number of sentences
    plug_ins: list[dict[str, Any]]  # the `name` and `identity` of each
    corpus_name: str = ""  # as its manifest gives it, if it does

    def inputs(self) -> dict[str, Any]:
        """Return the fields of `LaunchInputs` by name, without those of a subclass.

        They are copied like this from a running experiment into its record, and back.
        """
        return {member.name: getattr(self, member.name) for member in fields(LaunchInputs)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Launch(LaunchInputs):
    """A space as it was last run or reported. With the trials, it is all that a report needs."""

    folder: Path  # where the record lies. It is not stored, so that the folder can be moved.
    date: str
    cells: list[RecordedCell]
    # The grid defines the types of the next two, and this package may not import it.
    space: dict[str, Any]
    design: dict[str, Any] | None = None  # its systems, and how they are compared
    look_keys: list[str] | None = None  # of its files in `looks/`. Earlier releases did not say.

    @property
    def ids(self) -> list[str]:
        """The ids of its trials."""
        return [cell.id for cell in self.cells if cell.id]

    def write(self) -> None:
        """Write the record into its folder."""
        stored = to_stored(self)
        del stored["folder"]
        write_json(self.folder / RECORD, {"format": FORMAT} | stored)


def set_flags(overrides: Mapping[str, list[str]]) -> str:
    """Return a launch's keys as the `--set` flags that give them, for a message."""
    return " ".join(f"--set {key}={','.join(values)}" for key, values in overrides.items())


def read_launch(folder: Path) -> Launch | None:
    """Return the launch that a space's folder records, or None if it has no record."""
    path = folder / RECORD
    try:
        stored = read_versioned(path, FORMAT, REMEDY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        return from_stored(Launch, stored | {"folder": folder})
    except ValueError:
        raise damaged(path, REMEDY) from None


def read_launch_if_whole(folder: Path) -> Launch | None:
    """Return the launch that a space's folder records, or None if that is absent or damaged."""
    try:
        return read_launch(folder)
    except Damaged:
        return None


def space_folders(store: Store, name: str) -> list[Path]:
    """List the folder of a space, and those of its earlier launches, which are `NAME@HASH`."""
    folders = []
    for folder in store.listed("spaces"):
        without_hash = folder.name.rpartition("@")[0]
        if name in (folder.name, without_hash):
            folders.append(folder)
    return folders


def folders_of_known_space(store: Store, name: str) -> list[Path]:
    """List the folders of a space that the user names. Refuse a name that has none."""
    folders = space_folders(store, name)
    if not folders:
        known = [folder.name for folder in store.listed("spaces")]
        if not known:
            raise InputError(f"No space has been run in {store.root}. Name a folder with --out.")
        raise unknown("space", name, known)
    return folders


def recorded_launches(store: Store, name: str | None = None) -> list[Launch]:
    """List the launches of one space or of all, newest first. Damaged records are left out."""
    folders = store.listed("spaces") if name is None else space_folders(store, name)
    launches = []
    for folder in folders:
        launch = read_launch_if_whole(folder)
        if launch is not None:
            launches.append(launch)
    return sorted(launches, key=lambda launch: launch.date, reverse=True)


def reported_ids(folder: Path, status: Status | None = None) -> list[str]:
    """List the trials in a space's `results.csv`, or only those that it shows with this status.

    The list is empty if the file is absent or cannot be read.
    """
    try:
        lines = (folder / "results.csv").read_text(encoding="utf-8").splitlines()
        rows = list(csv.DictReader(lines))
    except (OSError, ValueError, csv.Error):
        return []
    if status is not None:
        rows = [row for row in rows if row.get("status") == status]
    return [row["id"] for row in rows if row.get("id")]


def trial_ids_of(folder: Path) -> list[str]:
    """List the trials of a space's folder, from its record or, failing that, its `results.csv`."""
    launch = read_launch_if_whole(folder)
    return launch.ids if launch else reported_ids(folder)


def write_held_out(folder: Path, texts: Mapping[str, Mapping[str, Split]]) -> None:
    """Store the splits that a launch is scored on, so that its report needs no data folder.

    Further metrics need the references, and resampling needs the images' names.
    """
    stored = {}
    for pair, splits in texts.items():
        stored[pair] = [to_stored(split) for split in splits.values()]
    write_json(folder / HELD_OUT, {"format": NOTE_FORMAT, "splits": stored})


def read_held_out(launch: Launch) -> dict[str, dict[str, Split]]:
    """Return the splits that a launch's trials are scored on, by language pair and name."""
    path = launch.folder / HELD_OUT
    texts = {}
    try:
        for pair, stored in read_versioned(path, NOTE_FORMAT, REMEDY)["splits"].items():
            splits = [from_stored(Split, split) for split in stored]
            texts[pair] = {split.name: split for split in splits}
    except (FileNotFoundError, KeyError, ValueError):
        raise damaged(path, REMEDY) from None
    return texts


@dataclass(frozen=True)
class Running:
    """The note of a sweep that is under way, which `--status` and `mmt prune` read."""

    space: str
    trials: list[str]
    stages: list[str]
    seconds_left: float | None = None  # for the trials that are known so far


@contextmanager
def announcing(store: Store) -> Iterator[Callable[[Running], None]]:
    """Yield a function that writes this sweep's note, and remove the note at the end.

    A note counts only while its lock is held, so one that a killed sweep left is ignored.
    """
    path = store.root / "launches" / f"{uuid.uuid4().hex}.json"

    def announce(running: Running) -> None:
        write_json(path, {"format": NOTE_FORMAT} | to_stored(running))

    with store.locked(path):
        try:
            yield announce
        finally:
            path.unlink(missing_ok=True)


def running_sweeps(store: Store) -> list[Running]:
    """Return the note of each sweep that is running on this results folder."""
    sweeps = []
    for path in store.listed("launches"):
        if not store.is_locked(path):
            continue
        try:
            stored = read_versioned(path, NOTE_FORMAT)
        except FileNotFoundError:  # The sweep has just ended.
            continue
        sweeps.append(from_stored(Running, stored))
    return sweeps
