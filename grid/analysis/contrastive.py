"""`contrastive.json`: every trial's hits on the contrastive set that its space names."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from grid.analysis.experiment import SeedGroup
from grid.design import Cell
from mmt.errors import Damaged, describe
from mmt.scoring.contrastive import accuracy_interval
from mmt.store.launches import REMEDY
from mmt.support.console import say
from mmt.support.files import read_versioned, write_json

FORMAT = 1
RECORD = "contrastive.json"  # in the space's folder


@dataclass(frozen=True)
class ContrastiveScores:
    sources: dict[str, list[str]]  # by pair
    hits: dict[str, list[float]]  # by trial, for each of those
    warnings: list[str]

    @classmethod
    def read(cls, folder: Path) -> "ContrastiveScores | None":
        try:
            stored = read_versioned(folder / RECORD, FORMAT, REMEDY)
        except (FileNotFoundError, Damaged) as error:
            say(f"The contrastive set is left out: {describe(error)}")
            return None
        return cls(stored["sources"], stored["hits"], stored.get("warnings", []))

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT} | asdict(self))

    def accuracy(self, cell: Cell) -> float | None:
        hits = self.hits.get(cell.id or "")
        return 100 * float(np.mean(hits)) if hits else None

    def interval(self, system: SeedGroup) -> tuple[float, float, float] | None:
        hits = [self.hits[folder.id] for folder in system.folders if folder.id in self.hits]
        source = self.sources[system.settings["pair"]]
        return accuracy_interval(np.array(hits), source) if hits else None
