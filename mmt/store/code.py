"""Which files a stored result was made by, and which others it is known to hold for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from mmt.errors import Damaged
from mmt.store.folders import TrialFolder
from mmt.store.migrations import EARLY_RELEASES, MADE_BY
from mmt.store.release import edited_files
from mmt.support.files import digest, read_versioned, write_json

FORMAT = 1


@dataclass(frozen=True)
class Makers:
    """One version of the files that make a stored result, with the hash of each."""

    code: dict[str, str]  # ours
    is_release: bool  # whether all of those were as we released them
    opened: dict[str, str]  # what its plug-ins read

    @classmethod
    def of(cls, code: Mapping[str, str], opened: Mapping[str, str] | None = None) -> Self:
        """Describe today's files."""
        return cls(dict(code), not edited_files(code), dict(opened or {}))


def read_makers(folder: Path) -> list[Makers]:
    """List the versions that a folder's work holds for, the last used last. It may have none."""
    try:
        stored = read_versioned(folder / MADE_BY, FORMAT)
        return [Makers(one["code"], one["is_release"], one["opened"]) for one in stored["makers"]]
    except (FileNotFoundError, Damaged, KeyError):
        return []


def write_makers(folder: Path, makers: list[Makers]) -> None:
    write_json(folder / MADE_BY, {"format": FORMAT, "makers": list(map(asdict, makers))})


def code_of(trial: TrialFolder) -> set[str]:
    """Name the code that a trial's result was last known to hold for. All releases count as one."""
    if recorded := read_makers(trial.path):
        return {"released" if recorded[-1].is_release else digest(recorded[-1].code)}
    own = str(trial.read_if_whole("provenance").get("source", "")).split(" + ")
    return {"released" if code in EARLY_RELEASES else code for code in own if code}
