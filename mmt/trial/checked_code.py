"""`checked.json`: the code that a trial's or a stage's folder was last found to agree with."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from mmt.errors import Damaged
from mmt.support.files import digest, read_versioned, write_json
from mmt.trial.code_hash import PACKAGE
from mmt.trial.migrations import UNCHECKING_RELEASES
from mmt.trial.results_folder import TrialFolder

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
