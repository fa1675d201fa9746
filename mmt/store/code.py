"""Which code a stored result came from, and which it was last found to agree with."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from mmt.errors import Damaged
from mmt.store.folders import TrialFolder
from mmt.store.migrations import UNCHECKING_RELEASES
from mmt.support.files import digest, read_versioned, write_json
from mmt.support.version import commit as commit

PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(r"^ *(from \S+ import (\([^)]*\)|.*)|import .*)$", re.MULTILINE)


@cache
def code_hash(package: Path = PACKAGE) -> str:
    """Paths and imports stay out of it, so moving a module changes nothing."""
    texts = (IMPORT.sub("", path.read_text(encoding="utf-8")) for path in package.rglob("*.py"))
    return digest(sorted(filter(None, (" ".join(text.split()) for text in texts))))


FORMAT = 1
FILE = "checked.json"


def _hash_of(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)])


# Taken on import, since a file that is edited later is not what this process runs.
CODE = _hash_of(path for path in PACKAGE.rglob("[!.]*") if path.suffix in (".py", ".c", ".txt"))


@dataclass(frozen=True)
class Checked:
    code: str
    figures: list[dict[str, float | None]] = field(default_factory=list)  # its probe's, by stage

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            stored = read_versioned(folder / FILE, FORMAT)
            return cls(stored["code"], stored["figures"])
        except (FileNotFoundError, Damaged, KeyError):
            return None

    def write(self, folder: Path) -> None:
        if self.read(folder) != self:
            write_json(folder / FILE, {"format": FORMAT} | asdict(self))


def code_of(trial: TrialFolder) -> set[str]:
    """The code that a trial's result is true of: the last that it agreed with, or else its own."""
    if checked := Checked.read(trial.path):
        return {checked.code}
    own = str(trial.read_if_whole("provenance").get("source", "")).split(" + ")
    return {"released" if code in UNCHECKING_RELEASES else code for code in own if code}
