"""A launch as analysis sees it, and each system's finished trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any

from grid.analysis.contrastive import ContrastiveScores
from grid.design import Cell, Design, System
from grid.space import Space, is_outdated
from mmt.data.corpus import Split
from mmt.scoring.bootstrap import Runs
from mmt.scoring.split_scores import RIGHT
from mmt.store.code import code_of
from mmt.store.folders import Store, TrialFolder
from mmt.store.launches import LaunchInputs
from mmt.store.records import Epoch, Judged, Origin, Result, Status, curve
from mmt.store.sentence_counts import Measure, SentenceCounts, Splits
from mmt.support.console import listed
from mmt.support.files import digest

MOST_NAMED = 3  # systems, in a warning that is not about all of them


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment(LaunchInputs):
    """All that is fixed when a space is launched. It is the same live and from a record."""

    store: Store
    space: Space
    design: Design
    texts: dict[str, dict[str, Split]]  # by pair and name, all but the training split
    measures: dict[str, Measure]

    @cached_property
    def counts(self) -> SentenceCounts:
        return SentenceCounts(self.store, self.texts)

    @cached_property
    def contrastive(self) -> ContrastiveScores | None:
        """The trials' hits on the contrastive set, if the space names one."""
        named_set = self.space.contrastive
        return ContrastiveScores.read(self.folder, named_set) if named_set else None

    @property
    def primary(self) -> Measure:
        return self.measures[self.design.primary]

    @property
    def is_of_files(self) -> bool:
        """Whether its systems are output files given to `mmt audit`, so that none can be run."""
        return any("outputs" in system.settings for system in self.design.systems.values())

    @property
    def folder(self) -> Path:
        return self.store.space(self.space.name)

    @cached_property
    def former_space(self) -> Path | None:
        """The file that keeps a shipped space as it was launched, if that has changed since."""
        if not is_outdated(self.space):
            return None
        content = digest(self.space.model_dump(mode="json"))
        return self.store.root / "former-spaces" / content / f"{self.space.name}.yaml"

    def group(self, cells: list[Cell]) -> "SeedGroup":
        statuses = [self._status(cell) for cell in cells]
        done = [cell for cell, status in zip(cells, statuses, strict=True) if status == Status.DONE]
        ended = [
            cell.seed for cell, status in zip(cells, statuses, strict=True) if status.has_ended
        ]
        return SeedGroup(self, cells, done, ended)

    def _status(self, cell: Cell) -> Status:
        """A trial whose sentences cannot be read is no seed to compare. Tuning needs none."""
        status = cell.status()
        if status == Status.DONE and cell.id and not (cell.tuning or self.counts.figures(cell.id)):
            return Status.DAMAGED
        return status


@dataclass(frozen=True, eq=False)
class SeedGroup:
    """Cells of one system."""

    experiment: Experiment
    cells: list[Cell]
    done: list[Cell]
    ended_seeds: list[int]  # done or diverged

    def only(self, done: Iterable[Cell]) -> "SeedGroup":
        """With just these of its finished cells."""
        done = list(done)
        return SeedGroup(self.experiment, done, done, [cell.seed for cell in done])

    @property
    def system(self) -> System:
        return self.cells[0].system

    @property
    def name(self) -> str:
        return self.cells[0].system_name

    @property
    def settings(self) -> dict[str, Any]:
        return self.system.settings

    @property
    def is_its_own_rival(self) -> bool:
        """Whether its verdict compares it with itself, given other images."""
        return self.system.traits.judged == Judged.AGAINST_ITSELF

    @property
    def planned(self) -> int:
        return len(self.cells)

    @property
    def diverged(self) -> int:
        return len(self.ended_seeds) - len(self.done)

    @property
    def has_ended(self) -> bool:
        return len(self.ended_seeds) == self.planned

    @cached_property
    def folders(self) -> list[TrialFolder]:
        return [cell.folder for cell in self.done if cell.folder]

    @cached_property
    def results(self) -> list[Result]:
        return [self.experiment.counts.result(folder.id) for folder in self.folders]

    @property
    def obstacles(self) -> list[str]:
        """Why no verdict may rest on its results."""
        return [cause for result in self.results for cause in result.get("obstacles", [])]

    @property
    def splits(self) -> list[str]:
        return list(self.results[0]["scores"]) if self.results else []

    def values(self, split: str, figure: str) -> list[float]:
        """Of each finished seed. `figure` is a metric of the space, or any that trials record."""
        counts, measure = self.experiment.counts, self.experiment.measures.get(figure)
        if measure and measure.own_set:
            runs = self.runs(measure, (split,))
            return runs.scores.tolist() if runs else []
        if measure:
            found = [counts.score(folder.id, measure, split) for folder in self.folders]
        else:
            found = [result["scores"].get(split, {}).get(figure) for result in self.results]
        return [value for value in found if value is not None]

    def runs(self, measure: Measure, splits: Splits, images: str = RIGHT) -> Runs | None:
        trials = tuple(folder.id for folder in self.folders)
        if measure.own_set:
            scores = self.experiment.contrastive
            is_known = splits == (measure.own_set,) and images == RIGHT
            return scores.runs(trials, self.settings["pair"]) if scores and is_known else None
        return self.experiment.counts.runs(trials, measure, splits, images)

    def unseen_runs(self, measure: Measure, splits: Splits, images: str = RIGHT) -> Runs | None:
        """Return its runs on the sentences that were not trained on, which comparisons use."""
        if measure.own_set:
            return self.runs(measure, splits, images)
        trials = tuple(folder.id for folder in self.folders)
        return self.experiment.counts.unseen_runs(trials, measure, splits, images)

    @property
    def tuning_measure(self) -> Measure:
        """The metric that chooses its settings: the primary one if validation has it, or BLEU."""
        primary = self.experiment.primary
        return primary if self.values("val", primary.name) else self.experiment.measures["bleu"]

    def merit(self) -> tuple[float, float]:
        """For choosing among settings: the share of seeds that finish, then validation."""
        measure = self.tuning_measure
        if not (values := self.values("val", measure.name)):
            return 0, 0
        sign = 1 if measure.scale.higher_is_better else -1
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

    @cached_property
    def origins(self) -> list[Origin]:
        return [folder.origin() for folder in self.folders]

    def trained_with(self, fact: str) -> list[str]:
        """Each precision, device or commit that had a part in its seeds' training."""
        found = (str(origin[fact]).split(" + ") for origin in self.provenances if origin.get(fact))
        return sorted({part for parts in found for part in parts})


def trial_warnings(systems: Iterable[SeedGroup]) -> list[str]:
    """Return each warning in their results once. One that not all have says whose it is."""
    finished = [system for system in dict.fromkeys(systems) if system.results]
    warned: dict[str, Counter[SeedGroup]] = defaultdict(Counter)  # each system's number of seeds
    for system in finished:
        for result in system.results:
            for warning in dict.fromkeys(result.get("warnings", [])):
                warned[warning][system] += 1

    trials = sum(len(system.results) for system in finished)
    of_all, of_some = [], []
    for warning, seeds in warned.items():
        if seeds.total() == trials:
            of_all.append(warning)
        elif len(seeds) > MOST_NAMED:
            of_some.append(f"In {seeds.total()} trials of {len(seeds)} systems: {warning}")
        else:
            shares = [
                f"{count} of {len(system.results)} seeds of {system.name}"
                for system, count in seeds.items()
            ]
            of_some.append(f"In {listed(shares)}: {warning}")
    return of_all + of_some
