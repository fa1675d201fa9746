"""A space's trials, gathered into systems: cells that differ only in their seed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean
from typing import Any, Self

import numpy as np

from grid.analysis.measurements import Measurements, Splits
from grid.plan import Cell, Key, Plan, system_key
from mmt.scoring.records import Epoch, Result, curve
from mmt.scoring.significance import Resampled
from mmt.trial.checked_code import code_of
from mmt.trial.results_folder import TrialFolder


@dataclass(eq=False)
class SeedGroup:
    cell: Cell  # any one of its cells
    planned: int = 0
    folders: list[TrialFolder] = field(default_factory=list)  # of the seeds that are done
    results: list[Result] = field(default_factory=list)
    done: list[Cell] = field(default_factory=list)
    diverged: int = 0
    measurements: Measurements = field(default=None, repr=False)  # type: ignore[assignment]

    @classmethod
    def of(cls, cells: list[Cell], measurements: Measurements) -> Self:
        statuses = list(map(measurements.status, cells))
        done = [cell for cell, status in zip(cells, statuses, strict=True) if status == "done"]
        folders = [cell.folder for cell in done if cell.folder]
        results, diverged = list(map(measurements.result, done)), statuses.count("diverged")
        return cls(cells[0], len(cells), folders, results, done, diverged, measurements)

    def only(self, done: Iterable[Cell]) -> "SeedGroup":
        """With just these of its finished seeds."""
        done = list(done)
        return SeedGroup.of(done, self.measurements) if done else SeedGroup(self.cell)

    @property
    def name(self) -> str:
        return self.cell.system

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.cell.config.flat()

    @property
    def has_ended(self) -> bool:
        return len(self.done) + self.diverged == self.planned

    @property
    def obstacles(self) -> list[str]:
        """Why no verdict may rest on its results."""
        return [cause for result in self.results for cause in result.get("obstacles", [])]

    @property
    def splits(self) -> list[str]:
        return list(self.results[0]["scores"]) if self.results else []

    def values(self, split: str, figure: str) -> list[float]:
        """Of each finished seed. `figure` is a metric of the space, or any that trials record."""
        if self.done and figure in self.measurements.plan.metrics:
            found = [self.measurements.score(cell, figure, split) for cell in self.done]
        else:
            found = [result["scores"].get(split, {}).get(figure) for result in self.results]
        return [value for value in found if value is not None]

    def merit(self) -> tuple[float, float]:
        """For choosing among settings: the share of seeds that finish, then validation."""
        plan = self.measurements.plan
        metric = plan.primary if self.values("val", plan.primary) else "bleu"  # it may skip all val
        if not (values := self.values("val", metric)):
            return 0, 0
        sign = 1 if plan.metrics[metric].kind.higher_is_better else -1
        return len(values) / (len(values) + self.diverged), sign * mean(values)

    @cached_property
    def histories(self) -> list[list[dict[str, Any]]]:
        return [folder.history_if_whole() for folder in self.folders]

    @cached_property
    def epochs(self) -> list[Epoch]:
        """Of all its seeds."""
        runs = zip(self.histories, self.results, strict=True)
        return [epoch for history, result in runs for epoch in curve(history, result)]

    @cached_property
    def mixes_code(self) -> bool:
        return len(set().union(*map(code_of, self.folders))) > 1

    @cached_property
    def provenances(self) -> list[dict[str, Any]]:
        return [folder.read_if_whole("provenance") for folder in self.folders]

    def trained_with(self, fact: str) -> list[str]:
        """Each precision, device or commit that had a part in its seeds' training."""
        found = (str(each[fact]).split(" + ") for each in self.provenances if each.get(fact))
        return sorted({part for parts in found for part in parts})

    def counts(self, name: str, splits: Splits) -> np.ndarray | None:
        return self.measurements.joined(self.done, name, splits) if self.done else None

    def resampled(self, metric: str, splits: Splits, wrong: bool) -> Resampled | None:
        return self.measurements.resampled(self.done, metric, splits, wrong) if self.done else None


def gather(plan: Plan, measurements: Measurements | None = None) -> dict[Key, SeedGroup]:
    """Trials that only served to choose a setting are left out."""
    cells: dict[Key, list[Cell]] = {}
    for cell in plan.cells:
        if not cell.tuning:
            cells.setdefault(system_key(cell.config), []).append(cell)
    measurements = measurements or Measurements(plan)
    return {key: SeedGroup.of(each, measurements) for key, each in cells.items()}


def trial_warnings(systems: Iterable[SeedGroup]) -> list[str]:
    """The warnings in their results. One that not all have says whose it is."""
    systems = [system for system in dict.fromkeys(systems) if system.results]
    every = [result.get("warnings", []) for system in systems for result in system.results]
    shared = [line for line in (every[0] if every else []) if all(line in own for own in every)]
    lines = list(shared)
    for system in systems:
        own = [line for result in system.results for line in result.get("warnings", [])]
        counts = Counter(line for line in own if line not in shared)
        seeds = f"{len(system.results)} seeds of {system.name}"
        lines += [f"In {count} of {seeds}: {line}" for line, count in counts.items()]
    return lines
