"""A space on a data folder: the trial of each cell, or else the features that the cell lacks.

A *cell* is one system with one seed. Its trial's id is a hash of its keys and of the data, so only
a plan, which has read both, can tell which stored trial a cell is. A sweep runs a plan's cells.

A *space* is an experiment's YAML file, and its *keys* are settings. A *launch* is the record that
one run of a space leaves in the results folder. *Features* are what a vision network gives for the
photos. A *measure* is a metric, such as BLEU, with what is needed to compare systems in it.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from grid.analysis.experiment import Experiment
from grid.analysis.measures import as_recorded, measures_of
from grid.analysis.results import Results
from grid.design import Cell, Cells, System
from grid.plan.designer import Designer
from grid.space import Space
from mmt.data.split import Split
from mmt.plugins.lookup import Sources
from mmt.scoring.metric_lookup import find_metric
from mmt.store.folders import Store
from mmt.store.launches import recorded_launches
from mmt.store.names import without_paths
from mmt.store.sentence_counts import Measure
from mmt.support.files import digest
from mmt.trial.base import Identity, Trial
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.extraction import FeatureSet
from mmt.trial.kinds import trial_of

# Two trials that agree in these keys read the same text and images.
INPUT_KEYS = (
    "pair",
    "backbone",
    "fusion",
    "features",
    "objects",
    "mask",
    "audit",
    "audit_photos",
    "trainer",
    "trainer_raw",
    "trainer_regions",
)


class Plan:
    """The cells of a space that are known so far, each with its trial.

    In a space with `tune` or `looks`, stored results decide which cells follow. The plan then
    starts with the first cells, and each call of `results` adds those that are called for.
    """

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
        """Resolve the space's keys. The data is read when the cells are first asked for.

        With `recall`, a cell whose features are absent takes the trial that it once finished.
        `metrics` are those of `--metrics`, and `flags` are the words that resume the command.
        """
        self.space = space
        self.overrides = overrides
        self.store = store
        self.recall = recall
        self.flags = list(flags)
        self.sources: Sources = {}  # the code of each plug-in, which is read once
        # Each set of features that this command has tried to extract, with the fault if it failed.
        self.extracted: dict[FeatureSet, str] = {}
        with space.named_in_errors():
            self.measures, primary = measures_of(space, metrics, self._find_measure)
            self.designer = Designer(space, overrides, self.sources)
            recorded_metrics = [as_recorded(measure) for measure in self.measures.values()]
            self.design = self.designer.design(recorded_metrics, primary)
        self.start_again(data)

    def _find_measure(self, name: str) -> Measure:
        """Look a metric up by name. A user's own is read into `sources`, like any plug-in."""
        return Measure.of(find_metric(name, self.sources))

    def start_again(self, data: DataFolder | None = None) -> None:
        """Forget the cells, so that they are made again from the data as it is now.

        That is needed after features have been extracted, or stored results have been set aside.
        """
        self.data: DataFolder = data or DataFolder(self.data.root)
        self.trials: dict[Cell, Trial[Any]] = {}
        self.recalled: set[str] = set()  # the trials that were found through an earlier launch
        # The features that cells lack and that photos can give. It is a dict to keep their order.
        self.to_extract: dict[FeatureSet, None] = {}
        for cached_name in ("_cells", "folders", "experiment"):
            vars(self).pop(cached_name, None)

    @cached_property
    def _cells(self) -> Cells:
        """The collection of cells, which starts with those that no result has to decide."""
        cells = Cells(self._make_cell)
        for system, seed, tuning in self.designer.first_cells():
            cells.of(self.design.systems[system], [seed], tuning)
        return cells

    @property
    def cells(self) -> list[Cell]:
        """The cells that are known so far, with one for each trial."""
        return list(self._cells)

    def results(self) -> Results:
        """Read the stored trials as they stand, and add the cells that they call for."""
        results = Results.of(self.experiment, self._cells)
        self._cells.include(results.asked_for)
        return results

    @cached_property
    def folders(self) -> dict[str, DataFolder]:
        """For each language pair, the data as its trials see it.

        A trial that takes a test set out of the training split has a view of its own, which is
        preferred to the whole folder.
        """
        folders: dict[str, DataFolder] = {}
        for cell in self.cells:
            pair = cell.settings["pair"]
            if pair not in folders or folders[pair] is self.data:
                folders[pair] = self.trials[cell].data
        return folders

    @cached_property
    def experiment(self) -> Experiment:
        """All that the analysis needs to know of this plan, as plain data.

        A launch records it, so the same analysis can run later with no plan and no data folder. Of
        the text it keeps only validation and the test sets, and each split's hash and size.
        """
        scored_texts = {}
        digests = {}
        sizes = {}
        for pair, folder in self.folders.items():
            # These splits also say which sentences share an image.
            splits = folder.splits_with_image_ids(pair)
            scored_texts[pair] = {name: split for name, split in splits.items() if name != "train"}
            digests[pair] = _text_digests(splits)
            sizes[pair] = {name: len(split) for name, split in splits.items()}
        return Experiment(
            store=self.store,
            space=self.space,
            design=self.design,
            overrides=self.overrides,
            flags=self.flags,
            data=self.data.root,
            corpus_name=self.data.manifest.name,
            texts=scored_texts,
            digests=digests,
            sizes=sizes,
            measures=self.measures,
            plug_ins=self._plug_ins(),
        )

    def _plug_ins(self) -> list[dict[str, Any]]:
        """List the name of each plug-in that the trials use, with the hash of its code.

        A launch records the list, so that a later command can say which plug-in has been edited.
        """
        identities = {}
        for trial in self.trials.values():
            for plug_in in trial.config.plug_ins.values():
                identities[plug_in.name] = plug_in.identity
        return [{"name": name, "identity": identity} for name, identity in identities.items()]

    def contrastive_set(self) -> ContrastiveSet | None:
        """Open the contrastive set, such as CoMMuTE, if the space names one.

        Such a set gives each ambiguous sentence twice, with images that call for different
        translations.
        """
        named = self.space.contrastive
        return ContrastiveSet(named.data, named.images, named.weights) if named else None

    def distinct_inputs(self, cells: Iterable[Cell]) -> list[Trial[Any]]:
        """Return one trial for each way that these cells read the data, to check each way once."""
        by_inputs = {}
        for cell in cells:
            inputs = tuple(cell.system.settings.get(key) for key in INPUT_KEYS)
            by_inputs[inputs] = self.trials[cell]
        return list(by_inputs.values())

    def trial_with(self, cell: Cell, keys: dict[str, str]) -> Trial[Any]:
        """Return the trial that a cell would have with these keys changed.

        `--estimate` uses it to put noise in place of absent features, and `grid/migrations.py` to
        find the trials of a model's earlier form.
        """
        typed_keys = self.designer.keys_of(cell.system.id, cell.seed) | keys
        return trial_of(self.designer.resolve(typed_keys), self.data)

    def _make_cell(self, system: System, seed: int, tuning: bool) -> Cell:
        """Make the cell of a system and a seed, and keep its trial in `trials`.

        If the trial's features are absent, the cell takes the trial that an earlier launch finished
        for it, or else says what it waits for.
        """
        config = self.designer.resolve(self.designer.keys_of(system.id, seed))
        trial = trial_of(config, self.data)
        identity = trial.identity  # None while it lacks its features
        splits = trial.data.splits(system.settings["pair"])
        key = digest([without_paths(trial.facts), _text_digests(splits)])

        missing_features = None
        earlier = self._recalled(trial, key)
        if earlier:
            self.recalled.add(earlier.trial)
            identity = earlier
        else:
            missing_features = self._missing_features(trial)

        folder = self.store.trial(identity.trial) if identity else None
        stages = identity.stages if identity else []
        cell = Cell(system, seed, tuning, key, folder, stages, missing_features)
        self.trials[cell] = trial
        return cell

    def _recalled(self, trial: Trial[Any], key: str) -> Identity | None:
        """Return the trial that this cell once finished, if its features are absent now.

        A trial's id covers its features, so it cannot be worked out without them. The cell's `key`
        covers all else, and finds the trial in the record of an earlier launch. Return None if
        there is no such trial, if the id can be worked out after all, or if `recall` is off.
        """
        if not self.recall:
            return None
        # Noise has an id without the real features. But it then has the usual shape and not theirs,
        # so that id may not be the one that was run.
        identity = trial.identity
        if identity:
            is_stored = self.store.trial(identity.trial).path.exists()
            if is_stored or trial.inputs.has_real_features:
                return None
        return self._finished_by_key.get(key)

    @cached_property
    def _finished_by_key(self) -> dict[str, Identity]:
        """The ended trials of every recorded launch, by `Cell.key`. The newest launch wins."""
        finished = {}
        for launch in reversed(recorded_launches(self.store)):
            for cell in launch.cells:
                if cell.id and self.store.trial(cell.id).status().has_ended:
                    finished[cell.key] = Identity(cell.id, cell.stages, {})
        return finished

    def _missing_features(self, trial: Trial[Any]) -> str | None:
        """Return a message on the features that a trial waits for, or None if it lacks none.

        Features that can be extracted from photos are added to `to_extract`, for the sweep. If
        their extraction has been tried already, the message says why it failed.
        """
        extractable, missing = trial.inputs.to_extract()
        if not extractable:
            return missing
        if extractable not in self.extracted:
            self.to_extract[extractable] = None
        elif missing:
            cause = self.extracted[extractable] or trial.inputs.missing_features
            return f"Extracting the {extractable} failed: {cause}"
        return missing


def _text_digests(splits: dict[str, Split]) -> dict[str, str]:
    return {name: split.text_digest for name, split in splits.items()}
