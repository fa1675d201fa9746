"""The *parts* in which a trial's work is stored, and the files that make each.

A *trial* is one training run, and a *stage* is one step of its training. A part is a folder: that
of an image retriever, that of a stage, or the trial's own. A trial's id covers its settings and its
data. It cannot cover our own code, or every upgrade would train everything again, nor the files
that a user's code, a *plug-in*, reads. So each part keeps a *record* of those files' hashes, which
`mmt.trial.reuse` compares with today's hashes before the part is used again.

A record is a list of `Makers`, each of which is one version of those files. It gains a version
whenever the part is found, or declared by the user, to be valid for changed files too.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from mmt.backbones import BACKBONES
from mmt.config import Config
from mmt.fusions import FUSIONS
from mmt.objectives import OBJECTIVES, stages_of
from mmt.objectives.base import Row
from mmt.plugins.opened import UNKNOWN, WRITTEN, PlugInFiles
from mmt.retrieval.building import RETRIEVER_MODULES, retriever_identity
from mmt.store.code import Makers, read_makers, write_makers
from mmt.store.folders import Store
from mmt.store.source_files import PACKAGE, code_behind, imported_names
from mmt.training.checkpoints import StageFolder
from mmt.training.trainer import Watcher
from mmt.trial.data_folder import DataFolder

TRAINING_MODULE = "mmt.trial.training"
SCORING_MODULES = ("mmt.translation.evaluate", "mmt.scoring.split_scores")  # no stage needs them
SHIPPED = [*BACKBONES.values(), *FUSIONS.values(), *OBJECTIVES.values()]
SHIPPED_MODULES = tuple(component.__module__ for component in SHIPPED)


class UsersFiles(Protocol):
    """The files of a user's own that a result depends on, such as those that a plug-in reads."""

    def as_read(self) -> dict[str, str]:
        """Return the hash that each file had when it was read, by the name that is recorded."""

    def as_now(self, recorded: Mapping[str, str]) -> dict[str, str]:
        """Return today's hash of each recorded file, and of any other that is known to count."""

    def path(self, name: str) -> Path:
        """Return where a recorded file lies today."""


@dataclass
class Part:
    """A folder of stored work, with what it takes to tell which files make that work."""

    folder: Path
    signs_of_work: list[Path]  # it holds work if any of these exists
    modules: list[str]  # ours that make it, with all that they import
    files: UsersFiles | None
    unused: tuple[str, ...] = ()  # modules that do not count if only a table of names imports them
    without: tuple[str, ...] = ()  # modules that are imported only to make another part

    @property
    def holds_work(self) -> bool:
        return any(path.exists() for path in self.signs_of_work)

    @cached_property
    def code(self) -> dict[str, str]:
        """Today's hash of each of our source files that makes this part."""
        return code_behind(self.modules, self.unused, self.without)

    def begin_record(self, earlier: "Part | None") -> None:
        """Start this part's record, as its work begins, with the hashes of today's code.

        The part builds on the `earlier` one, so it inherits the user's files from that record.
        """
        inherited = read_makers(earlier.folder) if earlier else []
        opened = inherited[-1].opened if inherited else {}
        write_makers(self.folder, [Makers.of(self.code, opened)])
        self.add_opened_files()

    def add_opened_files(self) -> None:
        """Add the files that the user's code has read by now to the latest version in the
        record.

        A plug-in may open a file at any point of a run. Without its hash, the part would be reused
        after that file had changed. Nothing is done if the part has no user's code, or no record.
        """
        if self.files is None:
            return
        recorded = read_makers(self.folder)
        if not recorded:
            return
        *older, latest = recorded
        opened = dict(latest.opened)
        for name, file_hash in self.files.as_read().items():
            # The first hash stays, so that an edit in the middle of a run shows at the next one.
            # Two marks can stand in place of a hash. UNKNOWN, for a file that changed before it
            # could be hashed, is no hash worth keeping. WRITTEN, for the code's own output such as
            # a log, replaces any hash, since such a file may change freely.
            has_no_hash = opened.get(name, UNKNOWN) == UNKNOWN
            if has_no_hash or file_hash == WRITTEN:
                opened[name] = file_hash
        if opened != latest.opened:
            write_makers(self.folder, [*older, replace(latest, opened=opened)])


@dataclass(frozen=True)
class FileChanges:
    """How the files that made a stored part differ from today's."""

    part: Part
    recorded: list[Makers]  # the versions of the files that the part is known to hold for
    today: Makers
    changed: list[str]  # the files, as the user is told of them


def code_paths(names: list[str]) -> list[str]:
    """Turn recorded names of our files, such as `mmt/gate.py`, into paths for the user."""
    return [str(PACKAGE.parent / name) for name in names]


@dataclass(frozen=True)
class RecordingWatcher:
    """Keeps a stage's record as new as its checkpoint, since a plug-in may open a file late."""

    stage: Part
    inner: Watcher  # which is told of the training too

    def epoch_done(self, history: list[Row]) -> None:
        """Record the files that were opened in this epoch, and pass the trainer's news on."""
        self.stage.add_opened_files()
        self.inner.epoch_done(history)

    def update_done(self, update: int, expected: int | None) -> None:
        self.inner.update_done(update, expected)


class Parts:
    """The parts of a trial that trains one of our models: its `stages`, and the `trial` itself."""

    def __init__(
        self, config: Config, data: DataFolder, store: Store, trial_id: str, stage_ids: list[str]
    ) -> None:
        """Describe each stage's folder and the trial's own, with the modules that make each."""
        self._config = config
        self._data = data
        self._store = store
        all_components = list(config.components)
        begins_with_mle = config.components["objective"].kind.after_mle

        self.stages: list[Part] = []
        modules = [TRAINING_MODULE]  # it grows, since a stage depends on the code of those before
        for stage, stage_id in zip(stages_of(config), stage_ids, strict=True):
            # Trials of every objective share the stage of maximum likelihood (MLE), so that stage
            # does not depend on the objective's code.
            is_shared = begins_with_mle and not self.stages
            components = ["backbone", "fusion"] if is_shared else all_components
            modules += _modules_of([type(stage)])
            folder = store.stage(stage_id)
            stage_folder = StageFolder(folder)
            part = self._part(
                folder, [stage_folder.final, stage_folder.checkpoint], modules, components
            )
            self.stages.append(replace(part, without=SCORING_MODULES))

        folder = store.trial(trial_id).path
        self.trial = self._part(folder, [folder / "result.json"], modules, all_components)

    def in_order(self) -> list[Part]:
        """List the parts in the order in which they are made: any retriever, stages, the trial.

        A *retriever* finds images for a sentence, if the *fusion*, the model's image module, asks
        for that. `mmt.trial.reuse` goes through this list. Each part builds on those before it.
        """
        training_data = self._data.training_data(self._config)
        retriever_id = retriever_identity(self._config.fusion, training_data)
        if retriever_id is None:
            return [*self.stages, self.trial]
        folder = self._store.retrievers / retriever_id
        retriever = self._part(folder, work_paths=[folder], modules=RETRIEVER_MODULES, keys=[])
        return [retriever, *self.stages, self.trial]

    def _part(
        self, folder: Path, work_paths: list[Path], modules: list[str], keys: list[str]
    ) -> Part:
        """Describe a part that is made by these modules, and by the components that `keys` name.

        The keys are such as `backbone` and `fusion`. The part holds work if any of `work_paths`
        exists.
        """
        components = [self._config.components[key].kind for key in keys]
        modules = [*modules, *_modules_of(components)]
        files = self._files_of_plug_ins(keys)
        if not files.plug_ins:
            return Part(folder, work_paths, modules, files=None, unused=SHIPPED_MODULES)
        for trees in files.trees.values():  # a plug-in may build on any of our components
            for tree in trees:
                modules += imported_names(tree)
        return Part(folder, work_paths, modules, files)

    def _files_of_plug_ins(self, keys: list[str]) -> PlugInFiles:
        """Return the files that plug-ins read, for those of these keys that name a plug-in."""
        config = self._config
        plug_ins = {key: config.plug_ins[key] for key in keys if key in config.plug_ins}
        option_values: list[Any] = []  # any of them may name a file
        for key in plug_ins:
            if options := getattr(config, key):
                option_values += vars(options).values()
        return PlugInFiles(plug_ins, option_values, self._data.root, self._store.root)


def _modules_of(classes: Iterable[type[Any]]) -> list[str]:
    """List the modules that define these classes and their bases."""
    modules = []
    for one_class in classes:
        modules += [base.__module__ for base in one_class.__mro__]
    return modules
