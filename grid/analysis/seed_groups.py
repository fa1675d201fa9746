"""A space's finished trials, gathered into systems: cells that differ only in their seed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from grid.plan import Cell, Key, Plan, system_key
from mmt.scoring import metrics
from mmt.scoring.records import Epoch, Result, SentenceFigures
from mmt.scoring.significance import Resampled, resample
from mmt.trial.code_hash import same_code
from mmt.trial.results_folder import TrialFolder

STATISTICS = {"bleu": metrics.bleu_of, "nll": metrics.mean_of}


@dataclass(eq=False)
class SeedGroup:
    cell: Cell  # any one of its cells
    planned: int = 0
    folders: list[TrialFolder] = field(default_factory=list)  # of the seeds that are done
    results: list[Result] = field(default_factory=list)
    _resampled: dict[Any, Resampled | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.cell.system

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.cell.config.flat()

    @property
    def splits(self) -> list[str]:
        return list(self.results[0]["scores"]) if self.results else []

    def values(self, split: str, figure: str) -> list[float]:
        scores = (result["scores"].get(split, {}) for result in self.results)
        return [each[figure] for each in scores if figure in each]

    @cached_property
    def histories(self) -> list[list[dict[str, Any]]]:
        return [folder.history() for folder in self.folders]

    @cached_property
    def epochs(self) -> list[Epoch]:
        """Of all its seeds."""
        return [Epoch.from_row(row) for history in self.histories for row in history]

    @cached_property
    def mixes_code(self) -> bool:
        return not same_code(
            [(each.read("provenance") or {}).get("source") for each in self.folders]
        )

    @cached_property
    def _figures(self) -> list[dict[str, SentenceFigures]]:
        return [folder.figures() for folder in self.folders]

    def counts(self, name: str, splits: tuple[str, ...]) -> np.ndarray | None:
        """(runs, ..., sentences, C), the splits end to end. `name` is one of `SentenceFigures`."""
        runs = [[getattr(run.get(split), name, None) for split in splits] for run in self._figures]
        if not runs or any(part is None for parts in runs for part in parts):
            return None
        return np.stack([np.concatenate(cast(Any, parts), axis=-2) for parts in runs])

    def resampled(self, metric: str, splits: tuple[str, ...], wrong: bool) -> Resampled | None:
        """With `wrong`, each run's mean over its derangements of the images."""
        key = metric, splits, wrong
        if key not in self._resampled:
            counts = self.counts(f"wrong_{metric}" if wrong else metric, splits)
            self._resampled[key] = None
            if counts is not None:
                rows = counts.reshape(-1, *counts.shape[-2:])
                self._resampled[key] = resample(rows, STATISTICS[metric]).grouped(len(counts))
        return self._resampled[key]


def gather(plan: Plan) -> dict[Key, SeedGroup]:
    systems: dict[Key, SeedGroup] = {}
    for cell in plan.cells:
        system = systems.setdefault(system_key(cell.config), SeedGroup(cell))
        system.planned += 1
        result = cell.folder and cell.folder.result()
        if cell.folder and result and result["status"] == "done":
            system.folders.append(cell.folder)
            system.results.append(result)
    return systems
