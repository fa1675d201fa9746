"""A space's finished trials, gathered into systems: cells that differ only in their seed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from grid.plan import Cell, Key, Plan, system_key
from mmt.scoring import metrics
from mmt.scoring.significance import Resampled, resample
from mmt.trial.results_folder import TrialFolder

STATISTICS = {"bleu": metrics.bleu_of, "nll": metrics.mean_of}


@dataclass(eq=False)
class System:
    cell: Cell  # any one of its cells
    planned: int = 0
    folders: list[TrialFolder] = field(default_factory=list)  # of the seeds that are done
    results: list[dict[str, Any]] = field(default_factory=list)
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
    def mixes_code(self) -> bool:
        return len({(each.read("provenance") or {}).get("source") for each in self.folders}) > 1

    @cached_property
    def _sentences(self) -> list[dict[str, np.ndarray]]:
        return [folder.sentences() for folder in self.folders]

    def counts(self, name: str, splits: tuple[str, ...]) -> np.ndarray | None:
        """(runs, ..., sentences, C), the splits end to end."""
        keys = [f"{split} {name}" for split in splits]
        if not self.results or not all(key in self._sentences[0] for key in keys):
            return None
        return np.stack(
            [np.concatenate([run[k] for k in keys], axis=-2) for run in self._sentences]
        )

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


def gather(plan: Plan) -> dict[Key, System]:
    systems: dict[Key, System] = {}
    for cell in plan.cells:
        system = systems.setdefault(system_key(cell.config), System(cell))
        system.planned += 1
        result = cell.folder and cell.folder.read("result")
        if cell.folder and result and result["status"] == "done":
            system.folders.append(cell.folder)
            system.results.append(result)
    return systems
