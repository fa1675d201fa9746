"""Reads and writes `made-by.json`, which says what files a piece of stored work was made by.

A trial's id covers its keys and data, but not our own code, nor the files that a plug-in opens. So
each trial, stage and retriever keeps the hashes of those, and `mmt/trial/reuse.py` compares them
with today's before it reuses the work. If the user says that a change does not matter, today's
hashes are added, so the file may list several versions.

A *trial* is one run of a system, a *stage* is one part of its training, and a *retriever* is a
model that finds images for sentences. A *plug-in* is a user's own class.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mmt.errors import Damaged
from mmt.store.folders import TrialFolder
from mmt.store.migrations import MADE_BY, unrecorded_code
from mmt.store.on_disk import from_stored, to_stored
from mmt.store.release import edited_files
from mmt.support.files import digest, read_versioned, write_json

FORMAT = 1
RELEASED = "released"  # names the code of any release, since each vouches for the earlier ones


@dataclass(frozen=True)
class Makers:
    """One version of the files that make a piece of stored work, with the hash of each."""

    code: dict[str, str]  # our own files
    is_release: bool  # whether all of those were as we released them
    opened: dict[str, str]  # the files that its plug-ins read

    @classmethod
    def of(cls, code: Mapping[str, str], opened: Mapping[str, str] | None = None) -> Self:
        """Describe today's files, from their hashes."""
        return cls(code=dict(code), is_release=not edited_files(code), opened=dict(opened or {}))


def read_makers(folder: Path) -> list[Makers]:
    """List the versions of the files for which a folder's work is known to be valid.

    The version that was used last is at the end. The list is empty if the record is absent or
    damaged.
    """
    try:
        stored = read_versioned(folder / MADE_BY, FORMAT)
        return [from_stored(Makers, version) for version in stored["makers"]]
    except (FileNotFoundError, Damaged, KeyError, ValueError):
        return []


def write_makers(folder: Path, makers: list[Makers]) -> None:
    """Record the versions for which a folder's work is valid, in place of any earlier list."""
    versions = [to_stored(version) for version in makers]
    write_json(folder / MADE_BY, {"format": FORMAT, "makers": versions})


def code_of(trial: TrialFolder) -> set[str]:
    """Return a name for the version of our code under which a trial's result was last valid.

    A report compares these names, to mark a system whose seeds were made by different code. A trial
    with no `made-by.json` gets a name for each version in its provenance, so perhaps several or
    none.
    """
    recorded = read_makers(trial.path)
    if not recorded:
        return unrecorded_code(trial.origin().source, RELEASED)
    latest = recorded[-1]
    return {RELEASED if latest.is_release else digest(latest.code)}
