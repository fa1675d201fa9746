"""The results folder. A trial's folder is the record; everything else is rebuilt from it."""

import json
import re
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmt.errors import Damaged, InputError, damaged
from mmt.store.migrations import current_description, current_result
from mmt.store.on_disk import from_stored
from mmt.store.records import Description, Epoch, Origin, Result, SentenceFigures, Status
from mmt.support.console import say
from mmt.support.files import (
    check_format,
    digest,
    read_versioned,
    replacing,
    write_json,
    write_text,
)
from mmt.support.locks import is_held, locked

FORMAT = 1
RECORDS = ("config", "provenance", "result", "failure")
ANSWERS = "answers.jsonl"  # an audited system's, in a folder of stages/
ID = "[0-9a-f]{16}"
NAMES = {"trials": ID, "stages": ID, "set-aside": r"\d{8}-\d{6}-\d{1,6}|pruned-[0-9a-f]{16}"}
NPZ_FAULTS = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error)


class TrialFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name
        self.model = path / "model"

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        write_json(self.path / f"{name}.json", {"format": FORMAT, **content})

    def read(self, name: str) -> dict[str, Any] | None:
        """One of config, provenance, progress, failure and result."""
        try:
            return read_versioned(self.path / f"{name}.json", FORMAT, self.remedy)
        except FileNotFoundError:
            return None

    def read_if_whole(self, name: str) -> dict[str, Any]:
        """Empty if it is absent or damaged. `damage` tells of the latter."""
        try:
            return self.read(name) or {}
        except Damaged:
            return {}

    def description(self) -> Description:
        """Return the trial's keys and stages. It is empty if no file that holds them is whole."""
        stored = self.read_if_whole("config")
        if not stored.get("config"):  # The result holds the keys too.
            stored["config"] = self.read_if_whole("result").get("config", {})
        try:
            return from_stored(Description, current_description(stored, self.model))
        except ValueError:
            return Description()

    def origin(self) -> Origin:
        """Return what produced the trial. It is empty if that record is absent or damaged."""
        try:
            return from_stored(Origin, self.read_if_whole("provenance"))
        except ValueError:
            return Origin()

    @property
    def remedy(self) -> str:
        return (
            f"Delete {self.path / 'result.json'} and run the trial again, which reuses its "
            "training unless that was pruned."
        )

    def status(self) -> Status:
        """From its files alone, which do not tell whether a pending trial runs."""
        try:
            if result := self.result():
                return Status(result["status"])
        except Damaged:
            return Status.DAMAGED
        return Status.FAILED if (self.path / "failure.json").exists() else Status.PENDING

    def damage(self) -> list[str]:
        """A line for each file that cannot be read, with its remedy. Loading checks the model."""
        readers: list[Callable[[], object]] = [partial(self.read, name) for name in RECORDS]
        texts = sorted([*self.path.glob("hypotheses/*.txt"), *self.path.glob("audit/*/*.txt")])
        readers.append(self.whole_history)
        if self.status() == Status.DONE:
            readers.append(self.sentences)
        readers += [partial(self._read_text, path) for path in texts]
        faults = []
        for read in readers:
            try:
                read()
            except InputError as error:
                faults.append(str(error))
        return faults

    @property
    def is_the_grids_own(self) -> bool:
        """Whether the grid trained it, and no command has asked for it by itself since."""
        return (self.path / "grid.json").exists()

    def remove(self, name: str) -> None:
        (self.path / f"{name}.json").unlink(missing_ok=True)

    def result(self) -> Result | None:
        stored: Any = self.read("result")
        return stored and self._current(current_result(stored), self.path / "result.json")

    def result_if_whole(self) -> dict[str, Any]:
        """Empty if it is absent or damaged."""
        try:
            return dict(self.result() or {})
        except Damaged:
            return {}

    def _current(self, stored: dict[str, Any], path: Path) -> Any:
        """Without its format. The first release wrote none in some files."""
        check_format(path, int(stored.pop("format", 1)), FORMAT)
        return stored

    def write_history(self, history: list[dict[str, Any]]) -> None:
        lines = (json.dumps(row | {"format": FORMAT}) + "\n" for row in history)
        write_text(self.path / "history.jsonl", "".join(lines))

    def history(self) -> list[dict[str, Any]]:
        path = self.path / "history.jsonl"
        try:
            rows = list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
        except ValueError:
            raise damaged(path, self.remedy) from None
        return [self._current(row, path) for row in rows]

    def whole_history(self) -> list[dict[str, Any]]:
        """It also notices a cut that fell between two lines."""
        rows, path = self.history(), self.path / "history.jsonl"
        epochs = self.read_if_whole("result").get("epochs", 0)
        if path.exists() and (not rows or rows[-1]["epoch"] < epochs):
            raise damaged(path, self.remedy)
        return rows

    def history_if_whole(self) -> list[dict[str, Any]]:
        try:
            return self.whole_history()
        except Damaged:
            return []

    def epochs(self) -> list[Epoch]:
        return list(map(Epoch.from_row, self.history()))

    def hypotheses(self, split: str, images: str = "right") -> Path:
        """The file of a split's translations with these images: right, wrong-1, mean and so on."""
        return (
            self.path / ("hypotheses" if images == "right" else f"audit/{images}") / f"{split}.txt"
        )

    def write_hypotheses(self, split: str, sentences: list[str], images: str = "right") -> None:
        write_text(self.hypotheses(split, images), "".join(f"{s}\n" for s in sentences))

    def translations(self, split: str, images: str = "right") -> list[str]:
        """None at all if their file is absent or damaged."""
        try:
            return self._read_text(self.hypotheses(split, images))
        except (Damaged, FileNotFoundError):
            return []

    def write_sources(self, split: str, sentences: list[str]) -> None:
        self.write_hypotheses(split, sentences, "source")

    def sources(self, split: str) -> list[str]:
        """The sentences as the system saw them, where it translated them with wrong images."""
        return self.translations(split, "source")

    def _read_text(self, path: Path) -> list[str]:
        *lines, rest = path.read_text(encoding="utf-8", errors="replace").split("\n")
        if rest or not lines:
            raise damaged(path, self.remedy)
        return lines

    def write_sentences(self, arrays: dict[str, Any]) -> None:
        with replacing(self.path / "sentences.npz") as temporary:
            np.savez_compressed(temporary, format=FORMAT, **arrays)

    def sentences(self) -> dict[str, np.ndarray]:
        """Figures of each sentence, under names such as `val bleu` and `val wrong_nll`."""
        path = self.path / "sentences.npz"
        try:
            with path.open("rb") as file:
                arrays = dict(np.load(file))
        except NPZ_FAULTS:
            raise damaged(path, self.remedy) from None
        return self._current(arrays, path)

    def write_figures(self, figures: dict[str, SentenceFigures]) -> None:
        arrays = {
            f"{s} {k}": v
            for s, split_figures in figures.items()
            for k, v in split_figures.arrays().items()
        }
        self.write_sentences(arrays)

    def figures(self) -> dict[str, SentenceFigures]:
        """By split."""
        splits: dict[str, dict[str, np.ndarray]] = {}
        for name, values in self.sentences().items():
            split, _, figure = name.rpartition(" ")
            splits.setdefault(split, {})[figure] = values
        return {split: SentenceFigures(**arrays) for split, arrays in splits.items()}


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.retrievers, self.orders = self.root / "retrievers", self.root / "orders"

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.root / "trials" / trial_id)

    def stored(self, trial_ids: Iterable[str]) -> set[str]:
        """Those of these trials that have a folder."""
        return {trial for trial in trial_ids if self.trial(trial).path.exists()}

    def stage(self, stage_id: str) -> Path:
        return self.root / "stages" / stage_id

    def space(self, name: str) -> Path:
        return self.root / "spaces" / name

    def cached(self, key: list[Any], compute: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that is kept under a hash of all that decides it."""
        if (values := self.cached_if_any(key)) is None:
            values = compute()
            with replacing(self.cache_file(key)) as temporary:
                np.savez_compressed(temporary, format=FORMAT, counts=values)
        return values

    def cached_if_any(self, key: list[Any]) -> np.ndarray | None:
        try:
            with self.cache_file(key).open("rb") as file:
                return np.load(file)["counts"]
        except NPZ_FAULTS:
            return None

    def cache_file(self, key: list[Any]) -> Path:
        """Return the file in which `cached` keeps the array of this key."""
        return self.root / "metrics" / f"{digest([FORMAT, key])}.npz"

    def locked(self, folder: Path, quiet: bool = False) -> AbstractContextManager[None]:
        waiting = "" if quiet else f"Waiting for another process to finish {folder}"
        return locked(self._lock(folder), waiting)

    def is_locked(self, folder: Path) -> bool:
        return is_held(self._lock(folder))

    def _lock(self, folder: Path) -> Path:
        return self.root / "locks" / "-".join(folder.relative_to(self.root).parts)

    def listed(self, kind: str) -> list[Path]:
        """What stands in trials, stages, spaces or the like, under a name that we would give."""
        paths = sorted((self.root / kind).glob("[!.]*"))
        return [path for path in paths if re.fullmatch(NAMES.get(kind, ".*"), path.name)]

    def new_set_aside(self) -> Path:
        """Return an unused name for a folder of results that are moved out of the way."""
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6}"
        return self.root / "set-aside" / name

    def set_aside(self, trial_ids: list[str], stage_ids: list[str]) -> None:
        """Move these trials and stages out of the way."""
        trials = [self.trial(trial_id).path for trial_id in trial_ids]
        stages = [self.stage(stage_id) for stage_id in stage_ids]
        self.set_aside_folders(trials + stages)

    def set_aside_folders(self, folders: Iterable[Path]) -> None:
        """Move folders of trials, stages or retrievers out of the way. Nothing is deleted."""
        aside = self.new_set_aside()
        for folder in folders:
            with self.locked(folder):
                if folder.exists():
                    (aside / folder.parent.name).mkdir(parents=True, exist_ok=True)
                    folder.rename(aside / folder.parent.name / folder.name)
        if aside.exists():
            say(f"Earlier results are now in {aside}")
