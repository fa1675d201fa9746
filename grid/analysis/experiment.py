"""An experiment as the analysis sees it, and each of its systems' finished trials.

A *space* is the YAML file that lists an experiment, and a *launch* is one run of `mmt-grid` on it.
A *system* is one choice of all the settings, or *keys*, but the seed. A *cell* is a system with one
seed, and a *trial* is the run that fills it. A *verdict* says whether a system gains from its
image.

A `Measure` is a metric, and its *counts* are the numbers for each sentence whose sums give the
score. The verdicts and the report read all trials through the two classes here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from grid.analysis.contrastive import ContrastiveScores
from grid.design import Cell, Design, System
from grid.space import Space
from grid.space_files import is_outdated
from mmt.data.split import Split
from mmt.scoring.bootstrap import Runs
from mmt.scoring.split_scores import RIGHT
from mmt.store.code import code_of
from mmt.store.folders import Store, TrialFolder
from mmt.store.launches import LaunchInputs
from mmt.store.records import Epoch, Judged, Origin, Result, Status, Traits, curve
from mmt.store.sentence_counts import Measure, SentenceCounts, Splits
from mmt.support.console import listed
from mmt.support.files import digest

MOST_NAMED = 3  # systems, in a warning that is not about all of them


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment(LaunchInputs):
    """All that is fixed when a space is launched.

    It is built from the plan during a launch, or from the launch's record afterwards, so the
    analysis needs neither the plan nor the data.
    """

    store: Store
    space: Space
    design: Design
    texts: dict[str, dict[str, Split]]  # by language pair and name, all but the training split
    measures: dict[str, Measure]  # the space's metrics, by name

    @cached_property
    def counts(self) -> SentenceCounts:
        """The reader of its trials' results, and of their counts for each sentence."""
        return SentenceCounts(self.store, self.texts)

    @cached_property
    def contrastive(self) -> ContrastiveScores | None:
        """The trials' hits on the contrastive set, if the space names one."""
        named_set = self.space.contrastive
        return ContrastiveScores.read(self.folder, named_set) if named_set else None

    @property
    def primary(self) -> Measure:
        """The metric that verdicts are drawn on."""
        return self.measures[self.design.primary]

    @property
    def is_of_files(self) -> bool:
        """Whether its systems are output files given to `mmt audit`, so that none can be run."""
        # A trained system has a fusion, and its plug-in may have an option named `outputs`.
        all_settings = [system.settings for system in self.design.systems.values()]
        return any("outputs" in settings and "fusion" not in settings for settings in all_settings)

    @property
    def folder(self) -> Path:
        """The space's folder, which holds its record and its report."""
        return self.store.space(self.space.name)

    @cached_property
    def former_space(self) -> Path | None:
        """The file that keeps a shipped space as it was launched, if that has changed since.

        A command that resumes the launch must name this file, and not the shipped space.
        """
        if not is_outdated(self.space):
            return None
        content_hash = digest(self.space.model_dump(mode="json"))
        return self.store.root / "former-spaces" / content_hash / f"{self.space.name}.yaml"

    def group(self, cells: list[Cell]) -> "SeedGroup":
        """Read how far one system's cells have come, and return them as a group."""
        done = []
        ended_seeds = []
        for cell in cells:
            status = self._status(cell)
            if status == Status.DONE:
                done.append(cell)
            if status.has_ended:
                ended_seeds.append(cell.seed)
        return SeedGroup(self, cells, done, ended_seeds)

    def _status(self, cell: Cell) -> Status:
        """Return a cell's status, but DAMAGED if it is done and its counts cannot be read.

        Such a trial cannot be compared. A trial that only serves for tuning is not checked, since
        tuning needs just its score.
        """
        status = cell.status()
        is_compared = status == Status.DONE and not cell.tuning
        if is_compared and cell.id and not self.counts.figures(cell.id):
            return Status.DAMAGED
        return status


class Merit(NamedTuple):
    """The rank of a setting in tuning. The larger is better, and the first field counts first."""

    finished_share: float  # of its seeds that ended, those that did not diverge
    validation_score: float  # negated where lower is better


@dataclass(frozen=True, eq=False)
class SeedGroup:
    """One system's cells, one for each seed, as far as they had come when they were read."""

    experiment: Experiment
    cells: list[Cell]
    done_cells: list[Cell]  # those that have scores
    ended_seeds: list[int]  # of those that are done or have diverged

    def only(self, done: Iterable[Cell]) -> "SeedGroup":
        """Return a group of just these finished cells, as when some runs are left out of a test."""
        cells = list(done)
        return SeedGroup(self.experiment, cells, cells, [cell.seed for cell in cells])

    # Its system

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
    def traits(self) -> Traits:
        """Its kind of system: whether it trains, when it sees its image, and how it is judged."""
        return self.system.traits

    @property
    def is_fixed_system(self) -> bool:
        """Whether the system is only audited, so that it is compared with itself on other images.

        Such a system is called *fixed*. No rivals were trained for it.
        """
        return self.traits.judged == Judged.AGAINST_ITSELF

    # Its progress

    @property
    def planned(self) -> int:
        """The number of its seeds, finished or not."""
        return len(self.cells)

    @property
    def diverged(self) -> int:
        """The number of its seeds whose training diverged."""
        return len(self.ended_seeds) - len(self.done_cells)

    @property
    def has_ended(self) -> bool:
        """Whether every seed is done or has diverged. Tuning and further seeds wait for this."""
        return len(self.ended_seeds) == self.planned

    @property
    def waits_for_features(self) -> bool:
        """Whether the system cannot run yet, because its image features are missing."""
        return bool(self.cells[0].missing_features)

    # What its finished seeds stored. Each list has an entry for each of `done_cells`.

    @cached_property
    def folders(self) -> list[TrialFolder]:
        return [cell.folder for cell in self.done_cells if cell.folder]

    @cached_property
    def results(self) -> list[Result]:
        """Each finished seed's `result.json`, which holds its scores and warnings."""
        return [self.experiment.counts.result(folder.id) for folder in self.folders]

    @cached_property
    def histories(self) -> list[list[dict[str, Any]]]:
        """Each finished seed's log of training, or [] where it has none or a damaged one."""
        return [folder.history_if_whole() for folder in self.folders]

    @cached_property
    def provenances(self) -> list[dict[str, Any]]:
        """Each finished seed's record of when, and from which code and data, it was made."""
        return [folder.read_if_whole("provenance") for folder in self.folders]

    @cached_property
    def origins(self) -> list[Origin]:
        """Where each finished seed was trained, such as its device, precision and commit."""
        return [folder.origin() for folder in self.folders]

    @property
    def obstacles(self) -> list[str]:
        """The reasons, if any, that its trials gave why no verdict may rest on them."""
        causes = []
        for result in self.results:
            causes += result.get("obstacles", [])
        return causes

    @cached_property
    def epochs(self) -> list[Epoch]:
        """The learning curves of all its finished seeds, one after another."""
        epochs = []
        for history, result in zip(self.histories, self.results, strict=True):
            epochs += curve(history, result)
        return epochs

    @cached_property
    def mixes_code(self) -> bool:
        """Whether several versions of our code had a part in its seeds, which the report notes."""
        versions = set()
        for folder in self.folders:
            versions.update(code_of(folder))
        return len(versions) > 1

    def trained_with(self, fact: str) -> list[str]:
        """Return each `precision`, `device` or `commit` that its seeds were trained with.

        `fact` names one of those three. The report states them, since they can change a result.
        """
        values = set()
        for origin in self.origins:
            # A trial that was resumed elsewhere has several, joined by a plus.
            if joined := getattr(origin, fact):
                values.update(joined.split(" + "))
        return sorted(values)

    # Its scores

    @property
    def splits(self) -> list[str]:
        """The names of the splits that it was scored on."""
        return list(self.results[0]["scores"]) if self.results else []

    def values(self, split: str, figure: str) -> list[float]:
        """Return one number on a whole split, for each finished seed that has it.

        `figure` names the number: a metric of the space, or anything else that trials record, such
        as `gate_mean`.
        """
        measure = self.experiment.measures.get(figure)
        if measure is None:
            values = [result["scores"].get(split, {}).get(figure) for result in self.results]
        elif measure.own_set:
            runs = self.runs(measure, (split,))
            values = runs.scores.tolist() if runs else []
        else:
            counts = self.experiment.counts
            values = [counts.score(trial, measure, split) for trial in self._trials]
        return [value for value in values if value is not None]

    def runs(self, measure: Measure, splits: Splits, images: str = RIGHT) -> Runs | None:
        """Return its finished seeds' counts on these splits together, or None if any are unknown.

        `images` names the images that were given at test time, such as "wrong". A metric with a
        test set of its own, which is contrastive accuracy, has counts only on that set and with the
        right images.
        """
        if not measure.own_set:
            return self.experiment.counts.runs(self._trials, measure, splits, images)
        contrastive = self.experiment.contrastive
        if contrastive and splits == (measure.own_set,) and images == RIGHT:
            return contrastive.runs(self._trials, self.settings["pair"])
        return None

    def unseen_runs(self, measure: Measure, splits: Splits, images: str = RIGHT) -> Runs | None:
        """Return what `runs` does, but without the test sentences that are also in training.

        Comparisons use these counts, since a model may have memorised the other sentences.
        """
        if measure.own_set:  # which is no part of the corpus
            return self.runs(measure, splits, images)
        return self.experiment.counts.unseen_runs(self._trials, measure, splits, images)

    @property
    def _trials(self) -> tuple[str, ...]:
        """The ids of its finished trials."""
        return tuple(folder.id for folder in self.folders)

    @property
    def tuning_measure(self) -> Measure:
        """The metric that chooses its settings: the primary one if validation has it, or BLEU."""
        primary = self.experiment.primary
        return primary if self.values("val", primary.name) else self.experiment.measures["bleu"]

    def merit(self) -> Merit:
        """Return the rank by which tuning chooses among settings, from this one's validation.

        A setting that diverges less often is always better, and one with no score comes last.
        """
        measure = self.tuning_measure
        scores = self.values("val", measure.name)
        if not scores:
            return Merit(0, 0)
        finished_share = len(scores) / (len(scores) + self.diverged)
        sign = 1 if measure.scale.higher_is_better else -1
        return Merit(finished_share, sign * mean(scores))


def trial_warnings(groups: Iterable[SeedGroup]) -> list[str]:
    """Return each warning that these systems' trials stored, once.

    Many trials give the same warning, so a list for each would bury the rare ones. A warning that
    not all trials gave says which of them did.
    """
    finished = [group for group in dict.fromkeys(groups) if group.results]
    # For each warning, the number of each system's seeds that gave it.
    seeds_warned: dict[str, Counter[SeedGroup]] = defaultdict(Counter)
    for group in finished:
        for result in group.results:
            for warning in dict.fromkeys(result.get("warnings", [])):
                seeds_warned[warning][group] += 1

    trial_count = sum(len(group.results) for group in finished)
    of_all = []
    of_some = []
    for warning, seeds in seeds_warned.items():
        if seeds.total() == trial_count:
            of_all.append(warning)
        else:
            of_some.append(f"In {_whose(seeds)}: {warning}")
    return of_all + of_some


def _whose(seeds: Counter[SeedGroup]) -> str:
    """Say which trials gave a warning, from their number in each system."""
    if len(seeds) > MOST_NAMED:
        return f"{seeds.total()} trials of {len(seeds)} systems"
    shares = []
    for group, count in seeds.items():
        if group.planned == 1:  # such as an audit, which has no seeds
            shares.append(f"the run of {group.name}")
        else:
            shares.append(f"{count} of {len(group.results)} seeds of {group.name}")
    return listed(shares)
