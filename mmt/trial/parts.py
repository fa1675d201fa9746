"""The parts in which a training trial's work is stored, and the files that make each.

A trial's id covers its keys and its data. It cannot cover our own code, or every upgrade would
train everything again, nor the files that a plug-in reads. So each part keeps their hashes.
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
from mmt.store.source_files import code_behind, imported_names
from mmt.training.checkpoints import StageFolder
from mmt.training.trainer import Watcher
from mmt.trial.data_folder import DataFolder

TRAINING_MODULE = "mmt.trial.training"
SCORING_MODULES = ("mmt.translation.evaluate", "mmt.scoring.split_scores")  # no stage needs them


SHIPPED = [*BACKBONES.values(), *FUSIONS.values(), *OBJECTIVES.values()]
SHIPPED_MODULES = tuple(kind.__module__ for kind in SHIPPED)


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
    """A retriever, a stage, or a trial's own folder."""

    folder: Path
    signs_of_work: list[Path]  # it holds work if any of these exists
    modules: list[str]  # ours that make it, with all that they import
    files: UsersFiles | None
    unused: tuple[str, ...] = ()  # components that count only where more than a table imports them
    without: tuple[str, ...] = ()  # modules that those import for another part

    @property
    def holds_work(self) -> bool:
        return any(path.exists() for path in self.signs_of_work)

    @cached_property
    def code(self) -> dict[str, str]:
        """Today's hash of each of our files that makes it."""
        return code_behind(self.modules, self.unused, self.without)

    def begin_record(self, earlier: "Part | None") -> None:
        """Record that today's files make it, with all that plug-ins read for the part before."""
        inherited = read_makers(earlier.folder) if earlier else []
        opened = inherited[-1].opened if inherited else {}
        write_makers(self.folder, [Makers.of(self.code, opened)])
        self.add_opened_files()

    def add_opened_files(self) -> None:
        """Add to its record the files that its plug-ins have read by now."""
        if self.files is None or not (recorded := read_makers(self.folder)):
            return
        opened = dict(recorded[-1].opened)
        for name, file_hash in self.files.as_read().items():
            # The first hash stays, so that an edit in the middle of a run shows at the next one.
            if opened.get(name, UNKNOWN) == UNKNOWN or file_hash == WRITTEN:
                opened[name] = file_hash
        if opened != recorded[-1].opened:
            write_makers(self.folder, [*recorded[:-1], replace(recorded[-1], opened=opened)])


@dataclass(frozen=True)
class RecordingWatcher:
    """Keeps a stage's record as new as its checkpoint, since a plug-in may open a file late."""

    stage: Part
    inner: Watcher

    def epoch_done(self, history: list[Row]) -> None:
        self.stage.add_opened_files()
        self.inner.epoch_done(history)

    def update_done(self, update: int, expected: int | None) -> None:
        self.inner.update_done(update, expected)


class Parts:
    """Those of one trial that trains."""

    def __init__(
        self, config: Config, data: DataFolder, store: Store, trial_id: str, stage_ids: list[str]
    ) -> None:
        self._config, self._data, self._store = config, data, store

        self.stages: list[Part] = []
        keys, modules = ["backbone", "fusion"], [TRAINING_MODULE]
        is_first_shared = config.components["objective"].kind.after_mle
        for stage, stage_id in zip(stages_of(config), stage_ids, strict=True):
            if self.stages or not is_first_shared:  # trials of every objective share MLE's stage
                keys = list(config.components)
            modules += _modules_of([type(stage)])
            folder = store.stage(stage_id)
            place = StageFolder(folder)
            part = self._part(folder, [place.final, place.checkpoint], modules, keys)
            self.stages.append(replace(part, without=SCORING_MODULES))

        folder = store.trial(trial_id).path
        self.trial = self._part(folder, [folder / "result.json"], modules, list(config.components))

    def in_order(self) -> list[Part]:
        """List them so that each is made from those before it."""
        retriever = retriever_identity(self._config.fusion, self._data.training_data(self._config))
        if retriever is None:
            return [*self.stages, self.trial]
        folder = self._store.retrievers / retriever
        return [self._part(folder, [folder], RETRIEVER_MODULES, []), *self.stages, self.trial]

    def _part(self, folder: Path, signs: list[Path], modules: list[str], keys: list[str]) -> Part:
        """Make a part that these modules make, together with the components of these keys."""
        config = self._config
        plug_ins = {key: config.plug_ins[key] for key in keys if key in config.plug_ins}
        sections = filter(None, (getattr(config, key) for key in plug_ins))
        options = [value for section in sections for value in vars(section).values()]
        files = PlugInFiles(plug_ins, options, self._data.root, self._store.root)
        modules = [*modules, *_modules_of(config.components[key].kind for key in keys)]
        if not files.plug_ins:
            return Part(folder, signs, modules, None, unused=SHIPPED_MODULES)
        for trees in files.trees.values():  # a plug-in may build on any of our components
            for tree in trees:
                modules += imported_names(tree)
        return Part(folder, signs, modules, files)


def _modules_of(kinds: Iterable[type[Any]]) -> list[str]:
    """List the modules that define these classes and their bases."""
    return [base.__module__ for kind in kinds for base in kind.__mro__]
