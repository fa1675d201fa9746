"""Every trial's hits on the contrastive set that an experiment names.

A contrastive set, such as CoMMuTE, gives each ambiguous sentence two images, each with its own
translation. A *trial*, one run of one system with one seed, *hits* a line if it prefers the
translation that fits the image. A *cell* is the place of one trial in the experiment, and the
*space* is the YAML file that lists them all.

Scoring needs the data and the models, so `grid/sweep.py` does it as it runs the trials, and keeps
the hits in the space's folder. From there the analysis reads them as one more metric's *counts*,
which are the numbers for each sentence whose sums give a score.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from grid.design import Cell
from grid.space import ContrastiveSection
from mmt.errors import Damaged
from mmt.scoring.bootstrap import Runs
from mmt.scoring.contrastive import CONTRASTIVE, MARGIN, accuracy_interval, hit_counts
from mmt.scoring.metrics import mean_of
from mmt.scoring.significance import Scale
from mmt.store.launches import REMEDY
from mmt.store.sentence_counts import Measure
from mmt.support.files import read_versioned, write_json

if TYPE_CHECKING:
    from grid.analysis.experiment import SeedGroup

FORMAT = 1
RECORD = "contrastive.json"  # in the space's folder
CONTRASTIVE_SET = "contrastive set"  # stands for it wherever a split would be named


def contrastive_measure(named_set: ContrastiveSection) -> Measure:
    """Return accuracy on this contrastive set as a metric that a verdict can be drawn on."""
    scale = Scale("contrastive accuracy", MARGIN)
    return Measure(CONTRASTIVE, scale, version=[named_set.model_dump()], own_set=CONTRASTIVE_SET)


@dataclass
class ContrastiveScores:
    """The hits that are known so far. A sweep adds to them as its trials finish."""

    named_set: dict[str, Any]  # the space's `contrastive` section
    sources: dict[str, list[str]] = field(default_factory=dict)  # the set's lines, by language pair
    hits: dict[str, list[float]] = field(default_factory=dict)  # of each line, by trial
    warnings: list[str] = field(default_factory=list)
    _scored_now: set[str] = field(default_factory=set)  # the trials that this command has scored

    @classmethod
    def read(cls, folder: Path, named_set: ContrastiveSection) -> "ContrastiveScores":
        """Read the hits in a space's folder.

        The result has no hits if the file is missing or damaged, or is about another contrastive
        set.
        """
        section = named_set.model_dump()
        with suppress(FileNotFoundError, Damaged):
            stored = read_versioned(folder / RECORD, FORMAT, REMEDY)
            # The first releases did not record the set.
            if stored.get("set", section) == section:
                return cls(section, stored["sources"], stored["hits"], stored.get("warnings", []))
        return cls(section)

    def write(self, folder: Path) -> None:
        """Store the hits in a space's folder, so that a later report needs no data and no model."""
        content = {
            "format": FORMAT,
            "set": self.named_set,
            "sources": self.sources,
            "hits": self.hits,
            "warnings": self.warnings,
        }
        write_json(folder / RECORD, content)

    def still_to_score(self, systems: Iterable["SeedGroup"]) -> list[Cell]:
        """Return the finished cells that this command has not scored yet.

        Hits that were read from the folder do not count, since a model or the set's files may have
        changed since they were written.
        """
        finished = []
        for group in systems:
            finished += group.done_cells
        return [cell for cell in finished if cell.id not in self._scored_now]

    def add(self, cell: Cell, sources: list[str], hits: np.ndarray, warnings: list[str]) -> None:
        """Keep a cell's hits on the lines `sources`, with any warnings about them."""
        trial = self._note_scored(cell)
        self.sources[cell.settings["pair"]] = sources
        self.hits[trial] = hits.tolist()
        self.warnings += [warning for warning in warnings if warning not in self.warnings]

    def leave_out(self, cell: Cell, cause: str) -> None:
        """Note that a cell cannot be scored, as when its model is damaged."""
        self._note_scored(cell)
        self.warnings.append(f"{cell.name} is left out of the contrastive set: {cause}")

    def _note_scored(self, cell: Cell) -> str:
        """Count a cell as scored by this command, and return its trial's id.

        The first call discards the hits and warnings that were read from the folder, since they may
        be out of date.
        """
        assert cell.id is not None
        if not self._scored_now:
            self.hits.clear()
            self.warnings.clear()
        self._scored_now.add(cell.id)
        return cell.id

    def runs(self, trials: Sequence[str], pair: str) -> Runs | None:
        """Return these trials' hits as counts to compare, or None unless every one has hits."""
        if not trials or any(trial not in self.hits for trial in trials):
            return None
        hits = np.array([[self.hits[trial]] for trial in trials])  # (runs, 1, lines)
        # The two lines of a pair share their source, and so are resampled together.
        return Runs(hit_counts(hits), mean_of, groups=self.sources[pair])

    def chance(self, pair: str) -> Runs:
        """Return the counts of a system that cannot see the image, and so scores 50%.

        An audited system is compared with these counts, to learn whether it uses its image.
        """
        ties = np.full((1, 1, len(self.sources[pair])), 0.5)
        return Runs(hit_counts(ties), mean_of, groups=self.sources[pair])

    def accuracy(self, cell: Cell) -> float | None:
        """Return a cell's percentage of hits, if it has been scored."""
        hits = self.hits.get(cell.id or "")
        return 100 * float(np.mean(hits)) if hits else None

    def interval(self, group: "SeedGroup") -> tuple[float, float, float] | None:
        """Return a system's accuracy over its scored seeds, and the ends of its 95% interval.

        Return None if none of its seeds has been scored.
        """
        hits = [self.hits[folder.id] for folder in group.folders if folder.id in self.hits]
        if not hits:
            return None
        return accuracy_interval(np.array(hits), self.sources[group.settings["pair"]])
