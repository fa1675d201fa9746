"""A space on a data folder: each cell's trial with its id, or else the features that it lacks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from grid.analysis.experiment import Experiment
from grid.analysis.measures import as_recorded, measures_of
from grid.analysis.results import Results
from grid.design import Cell, Cells, System
from grid.plan.designer import Designer
from grid.space import Space
from mmt.data.corpus import Split
from mmt.plugins.lookup import Sources
from mmt.scoring.metric_lookup import find_metric
from mmt.store.folders import Store
from mmt.store.launches import recorded_launches
from mmt.store.names import without_paths
from mmt.store.sentence_counts import Measure
from mmt.support.files import digest
from mmt.trial.base import Identity, Trial
from mmt.trial.data_folder import DataFolder
from mmt.trial.extraction import FeatureSet
from mmt.trial.kinds import trial_of


class Plan:
    """With `tune` or `looks` it starts with the first cells, and `results` adds the rest."""

    def __init__(
        self,
        space: Space,
        overrides: dict[str, list[str]],
        data: DataFolder,
        store: Store,
        recall: bool = True,
        metrics: Sequence[str] = (),
        flags: Sequence[str] = (),
    ) -> None:
        """With `recall`, a cell whose features are absent takes the trial that it once finished."""
        self.space, self.overrides, self.store = space, overrides, store
        self.recall, self.flags = recall, list(flags)
        self.sources: Sources = {}
        self.extracted: dict[FeatureSet, str] = {}  # by this command, each with its fault if any
        with space.named_in_errors():
            self.measures, primary = measures_of(space, metrics, self._find_measure)
            self.designer = Designer(space, overrides, self.sources)
            self.design = self.designer.design(
                list(map(as_recorded, self.measures.values())), primary
            )
        self.start_again(data)

    def _find_measure(self, name: str) -> Measure:
        return Measure.of(find_metric(name, self.sources))

    def start_again(self, data: DataFolder | None = None) -> None:
        """Go back to the first cells and make them afresh, since their ids follow the data."""
        self.data: DataFolder = data or DataFolder(self.data.root)
        self.recalled: set[str] = set()
        self.to_extract: dict[FeatureSet, None] = {}  # what cells lack, and photos can give
        self.trials: dict[Cell, Trial[Any]] = {}
        for name in ("_cells", "folders", "experiment"):
            vars(self).pop(name, None)

    @cached_property
    def _cells(self) -> Cells:
        cells = Cells(self._make_cell)
        for system, seed, tuning in self.designer.first_cells():
            cells.of(self.design.systems[system], [seed], tuning)
        return cells

    @property
    def cells(self) -> list[Cell]:
        return list(self._cells)

    def results(self) -> Results:
        """The stored trials as they stand. The cells that they call for join the plan."""
        results = Results.of(self.experiment, self._cells)
        self._cells.include(results.asked_for)
        return results

    @cached_property
    def folders(self) -> dict[str, DataFolder]:
        """By pair, the data as its trials see it, with any part of training held out."""
        folders: dict[str, DataFolder] = {}
        for cell in self.cells:
            pair, data = cell.settings["pair"], self.trials[cell].data
            if folders.get(pair, self.data) is self.data:
                folders[pair] = data
        return folders

    @cached_property
    def experiment(self) -> Experiment:
        splits = {pair: folder.identified(pair) for pair, folder in self.folders.items()}
        plug_ins = (
            plug_in for trial in self.trials.values() for plug_in in trial.config.plug_ins.values()
        )
        return Experiment(
            store=self.store,
            space=self.space,
            design=self.design,
            overrides=self.overrides,
            flags=self.flags,
            data=self.data.root,
            corpus_name=self.data.manifest.name,
            texts={
                p: {n: s for n, s in pair_splits.items() if n != "train"}
                for p, pair_splits in splits.items()
            },
            digests={pair: _digests(pair_splits) for pair, pair_splits in splits.items()},
            sizes={
                pair: {n: len(split) for n, split in pair_splits.items()}
                for pair, pair_splits in splits.items()
            },
            measures=self.measures,
            plug_ins=[
                {"name": n, "identity": i}
                for n, i in {p.name: p.identity for p in plug_ins}.items()
            ],
        )

    def trial_with(self, cell: Cell, keys: dict[str, str]) -> Trial[Any]:
        """The trial that a cell would be with these keys changed."""
        given = self.designer.given(cell.system.id, cell.seed) | keys
        return trial_of(self.designer.resolve(given), self.data)

    def _make_cell(self, system: System, seed: int, tuning: bool) -> Cell:
        trial = trial_of(self.designer.resolve(self.designer.given(system.id, seed)), self.data)
        identity = trial.identity
        key = digest(
            [without_paths(trial.facts), _digests(trial.data.splits(system.settings["pair"]))]
        )
        missing = None
        if earlier := self._recalled(trial, key):
            self.recalled.add(earlier.trial)
            identity = earlier
        else:
            missing = self._missing_features(trial)
        folder = self.store.trial(identity.trial) if identity else None
        cell = Cell(system, seed, tuning, key, folder, identity.stages if identity else [], missing)
        self.trials[cell] = trial
        return cell

    def _recalled(self, trial: Trial[Any], key: str) -> Identity | None:
        """Noise runs without the real features, but then has the usual shape, not theirs."""
        identity = trial.identity
        if not self.recall or (identity and trial.has_real_features):
            return None
        is_stored = identity and self.store.trial(identity.trial).path.exists()
        return None if is_stored else self._finished.get(key)

    def _missing_features(self, trial: Trial[Any]) -> str | None:
        wanted, missing = trial.to_extract()
        if wanted and wanted not in self.extracted:
            self.to_extract[wanted] = None
        elif wanted and missing:
            cause = self.extracted[wanted] or trial.missing_features
            return f"Extracting the {wanted} failed: {cause}"
        return missing

    @cached_property
    def _finished(self) -> dict[str, Identity]:
        """Of every recorded launch, by the cells' keys. The newest counts."""
        launches = reversed(recorded_launches(self.store))
        return {
            cell.key: Identity(cell.id, cell.stages, {})
            for launch in launches
            for cell in launch.cells
            if cell.id and self.store.trial(cell.id).status().has_ended
        }


def _digests(splits: dict[str, Split]) -> dict[str, str]:
    return {name: split.text_digest for name, split in splits.items()}
