"""What the grid leaves in the results folder: each space's record, and a note while it runs."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mmt.data.corpus import Split
from mmt.errors import Damaged, damaged
from mmt.store.folders import Store
from mmt.support.files import read_versioned, write_json

FORMAT = 2  # the first has no design; `grid/migrations.py` makes one
NOTE_FORMAT = 1  # of the held-out text, and of a running sweep's note
RECORD, HELD_OUT = "launch.json", "held-out.json"
REMEDY = "The space's own command, with --report-only, writes it again."


@dataclass(frozen=True)
class RecordedCell:
    key: str  # a hash of all that decides it but the features
    id: str | None  # None while it waits for features
    stages: list[str]
    lack: str | None  # what it waits for
    system: str = ""  # in the design
    seed: int = 0
    tuning: bool = False
    given: str = ""  # in place of those three in the first format: a hash of its keys as typed


@dataclass(frozen=True)
class Launch:
    """A space as it was last run or reported. With the trials, it is all that a report needs."""

    space: dict[str, Any]
    overrides: dict[str, list[str]]
    flags: list[str]  # any others that a resuming command needs
    date: str
    data: str  # where it was
    texts: dict[str, dict[str, str]]  # by pair and split, the hash of the text
    plug_ins: list[dict[str, Any]]  # the `name` and `identity` of each
    cells: list[RecordedCell]
    folder: Path = field(compare=False)
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)  # the sentences, as `texts`
    design: dict[str, Any] | None = None  # its systems, and how they are compared

    @property
    def ids(self) -> list[str]:
        return [cell.id for cell in self.cells if cell.id]

    def write(self) -> None:
        content = vars(self) | {"cells": list(map(vars, self.cells))}
        del content["folder"]
        write_json(self.folder / RECORD, {"format": FORMAT} | content)


def read_launch(folder: Path) -> Launch | None:
    try:
        stored = read_versioned(folder / RECORD, FORMAT, REMEDY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    del stored["format"]
    cells = [RecordedCell(**cell) for cell in stored.pop("cells")]
    return Launch(**stored, cells=cells, folder=folder)


def write_held_out(folder: Path, texts: Mapping[str, Mapping[str, Split]]) -> None:
    """Further metrics need the references, and resampling needs the images' names."""
    splits = {pair: list(map(asdict, by_name.values())) for pair, by_name in texts.items()}
    write_json(folder / HELD_OUT, {"format": NOTE_FORMAT, "splits": splits})


def read_held_out(launch: Launch) -> dict[str, dict[str, Split]]:
    """The splits that its trials are scored on, by pair and name."""
    try:
        stored = read_versioned(launch.folder / HELD_OUT, NOTE_FORMAT, REMEDY)["splits"]
    except FileNotFoundError:
        raise damaged(launch.folder / HELD_OUT, REMEDY) from None
    return {
        pair: {split["name"]: Split(**split) for split in splits} for pair, splits in stored.items()
    }


def recorded_launches(store: Store, name: str | None = None) -> list[Launch]:
    """Those that are whole, newest first. A space's earlier ones are in `NAME@...`."""
    found = []
    for folder in store.listed("spaces"):
        if name in (None, folder.name, folder.name.rpartition("@")[0]):
            with suppress(Damaged):
                found.append(read_launch(folder))
    return sorted(filter(None, found), key=lambda each: each.date, reverse=True)


@dataclass(frozen=True)
class Running:
    """A sweep that is under way."""

    space: str
    trials: list[str]
    stages: list[str]
    seconds_left: float | None = None  # of the trials that are known so far


@contextmanager
def announcing(store: Store) -> Iterator[Callable[[Running], None]]:
    """The note counts only while its lock is held, so a killed sweep's is ignored."""
    path = store.root / "launches" / f"{uuid.uuid4().hex}.json"
    with store.locked(path):
        try:
            yield lambda running: write_json(path, {"format": NOTE_FORMAT, **vars(running)})
        finally:
            path.unlink(missing_ok=True)


def running_sweeps(store: Store) -> list[Running]:
    found = []
    for path in filter(store.is_locked, store.listed("launches")):
        with suppress(FileNotFoundError):
            stored = read_versioned(path, NOTE_FORMAT)
            found.append(Running(**{k: v for k, v in stored.items() if k != "format"}))
    return found
