"""The layout of the results folder, and the reading and writing of one trial's files.

A *trial* is one system trained or audited with one seed. Its folder, `trials/ID`, is the record of
it, and reports and MLflow are rebuilt from there. Its training is kept apart, in `stages/ID`, since
trials that differ only in a later stage or in decoding share that. docs/results.md lists the files.

Every file is written whole or not at all. One that is damaged all the same raises `Damaged` with a
remedy. The methods that end in `_if_whole` return nothing in that case, for callers that go on.

A *stage* is one part of a training, such as likelihood or reinforcement learning. A *space* is an
experiment, which the *grid* (`mmt-grid`) runs. A *split* is validation or a test set. A sentence's
*counts*, or *figures*, are the numbers that are summed to give a score such as BLEU.
"""

import json
import re
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from mmt.errors import Damaged, InputError, damaged
from mmt.store.migrations import FIRST_FORMAT, current_description, current_result
from mmt.store.on_disk import from_stored
from mmt.store.records import Description, Origin, Result, SentenceFigures, Status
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
RECORDS = ("config", "provenance", "result", "failure")  # a trial's JSON files that last
ANSWERS = "answers.jsonl"  # an audited system's, in a folder of `stages/`
ID_PATTERN = "[0-9a-f]{16}"
# The names that we give in some folders. Anything else there is the user's, and is left alone.
NAME_PATTERNS = {
    "trials": ID_PATTERN,
    "stages": ID_PATTERN,
    "set-aside": r"\d{8}-\d{6}-\d{1,6}|pruned-" + ID_PATTERN,
}
# All that numpy may raise for a `.npz` file that is missing, cut short or overwritten.
NPZ_FAULTS = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error)


class TrialFolder:
    """The files of one trial. The folder need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.model = path / "model"

    # The JSON files

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        """Write `NAME.json`, with today's format."""
        write_json(self.path / f"{name}.json", {"format": FORMAT, **content})

    def read(self, name: str) -> dict[str, Any] | None:
        """Read `NAME.json`, such as `config` or `progress`. Return None if there is none."""
        try:
            return read_versioned(self.path / f"{name}.json", FORMAT, self.remedy)
        except FileNotFoundError:
            return None

    def read_if_whole(self, name: str) -> dict[str, Any]:
        """Read `NAME.json`, or return an empty dict if it is absent or damaged."""
        try:
            return self.read(name) or {}
        except Damaged:
            return {}

    def remove(self, name: str) -> None:
        """Delete `NAME.json`, if there is one."""
        (self.path / f"{name}.json").unlink(missing_ok=True)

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

    def result(self) -> Result | None:
        """Return the trial's result as today's release would write it, or None until it ends."""
        stored = self.read("result")
        if not stored:
            return None
        result = _without_format(current_result(stored), self.path / "result.json")
        return cast(Result, result)

    def result_if_whole(self) -> dict[str, Any]:
        """Return the trial's result, or an empty dict if it is absent or damaged."""
        try:
            return dict(self.result() or {})
        except Damaged:
            return {}

    # The state of the folder

    def status(self) -> Status:
        """Return the status that its files show. They cannot tell whether a pending trial runs."""
        try:
            result = self.result()
        except Damaged:
            return Status.DAMAGED
        if result:
            return Status(result["status"])
        return Status.FAILED if (self.path / "failure.json").exists() else Status.PENDING

    @property
    def is_the_grids_own(self) -> bool:
        """Whether the grid trained it, and `mmt train` has not asked for it since.

        Only such a trial is pruned without being named.
        """
        return (self.path / "grid.json").exists()

    @property
    def remedy(self) -> str:
        """What the user is told to do about a damaged file of this trial."""
        return (
            f"Delete {self.path / 'result.json'} and run the trial again, which reuses its "
            "training unless that was pruned."
        )

    def damage(self) -> list[str]:
        """Try to read each file, and return a message for each that cannot be read.

        The model is left out, since it is large and is checked whenever it is loaded.
        """
        readers: list[Callable[[], object]] = [partial(self.read, name) for name in RECORDS]
        readers.append(self.whole_history)
        if self.status() == Status.DONE:
            readers.append(self.sentences)
        text_files = [*self.path.glob("hypotheses/*.txt"), *self.path.glob("audit/*/*.txt")]
        readers += [partial(self._read_lines, path) for path in sorted(text_files)]

        faults = []
        for read in readers:
            try:
                read()
            except InputError as error:
                faults.append(str(error))
        return faults

    # The history of the training, with a line for each epoch

    def write_history(self, history: list[dict[str, Any]]) -> None:
        """Write `history.jsonl` afresh, with a line for each epoch so far."""
        lines = [json.dumps(row | {"format": FORMAT}) + "\n" for row in history]
        write_text(self.path / "history.jsonl", "".join(lines))

    def history(self) -> list[dict[str, Any]]:
        """Return the figures of each epoch so far. A trial that trains nothing has none."""
        path = self.path / "history.jsonl"
        if not path.exists():
            return []
        try:
            rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        except ValueError:
            raise damaged(path, self.remedy) from None
        return [_without_format(row, path) for row in rows]

    def whole_history(self) -> list[dict[str, Any]]:
        """Return the history, and refuse one that ends before the result says that it should.

        A file that was cut between two lines would otherwise pass for a shorter training.
        """
        rows = self.history()
        path = self.path / "history.jsonl"
        last_epoch = self.read_if_whole("result").get("epochs", 0)
        is_cut = not rows or rows[-1]["epoch"] < last_epoch
        if is_cut and path.exists():
            raise damaged(path, self.remedy)
        return rows

    def history_if_whole(self) -> list[dict[str, Any]]:
        """Return the history, or an empty one if it is damaged."""
        try:
            return self.whole_history()
        except Damaged:
            return []

    # The translations. `images` says which images they were made with: right, wrong-1, mean...

    def hypotheses(self, split: str, images: str = "right") -> Path:
        """Return the file of a split's translations with these images."""
        folder = "hypotheses" if images == "right" else f"audit/{images}"
        return self.path / folder / f"{split}.txt"

    def write_hypotheses(self, split: str, sentences: list[str], images: str = "right") -> None:
        """Store a split's translations with these images, one to a line."""
        text = "".join(f"{sentence}\n" for sentence in sentences)
        write_text(self.hypotheses(split, images), text)

    def translations(self, split: str, images: str = "right") -> list[str]:
        """Return a split's translations with these images, or none if absent or damaged."""
        try:
            return self._read_lines(self.hypotheses(split, images))
        except (Damaged, FileNotFoundError):
            return []

    def write_sources(self, split: str, sentences: list[str]) -> None:
        """Keep a split's source sentences as the system saw them, with any words masked."""
        self.write_hypotheses(split, sentences, "source")

    def sources(self, split: str) -> list[str]:
        """Return a split's source sentences as the system saw them, for the report's examples.

        They are kept only for a split that was also translated with wrong images. Otherwise the
        list is empty.
        """
        return self.translations(split, "source")

    def _read_lines(self, path: Path) -> list[str]:
        """Read a file of sentences. One that is empty, or ends within a line, was cut short."""
        text = path.read_text(encoding="utf-8", errors="replace")
        if not text.endswith("\n"):
            raise damaged(path, self.remedy)
        return text.removesuffix("\n").split("\n")

    # The counts of each sentence, which comparisons resample

    def write_sentences(self, arrays: dict[str, Any]) -> None:
        """Write `sentences.npz` from named arrays. `write_figures` gives them their names."""
        with replacing(self.path / "sentences.npz") as temporary:
            np.savez_compressed(temporary, format=FORMAT, **arrays)

    def sentences(self) -> dict[str, np.ndarray]:
        """Return the arrays of `sentences.npz`, under names such as `val wrong_nll`."""
        path = self.path / "sentences.npz"
        try:
            with path.open("rb") as file:
                arrays = dict(np.load(file))
        except NPZ_FAULTS:
            raise damaged(path, self.remedy) from None
        return _without_format(arrays, path)

    def write_figures(self, figures: dict[str, SentenceFigures]) -> None:
        """Store the figures of each split's sentences."""
        arrays = {}
        for split, split_figures in figures.items():
            for name, values in split_figures.arrays().items():
                arrays[f"{split} {name}"] = values
        self.write_sentences(arrays)

    def figures(self) -> dict[str, SentenceFigures]:
        """Return the figures of each split's sentences, by split."""
        by_split: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for full_name, values in self.sentences().items():
            split, _, name = full_name.rpartition(" ")
            by_split[split][name] = values
        return {split: SentenceFigures(**arrays) for split, arrays in by_split.items()}


def _without_format(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Take the `format` out of what was read from `path`, and refuse a newer one than ours."""
    version = int(stored.pop("format", FIRST_FORMAT))
    check_format(path, version, FORMAT)
    return stored


class Store:
    """A results folder: where each thing lies in it, its locks, and its cache of arrays."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.retrievers = self.root / "retrievers"
        self.orders = self.root / "orders"  # the order of lines that features were first used with

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.root / "trials" / trial_id)

    def stored(self, trial_ids: Iterable[str]) -> set[str]:
        """Return those of these trials that have a folder."""
        return {trial for trial in trial_ids if self.trial(trial).path.exists()}

    def stage(self, stage_id: str) -> Path:
        """Return the folder of a stage of training, which holds its checkpoint and weights."""
        return self.root / "stages" / stage_id

    def space(self, name: str) -> Path:
        """Return the folder of an experiment, which holds its record and its report."""
        return self.root / "spaces" / name

    def listed(self, kind: str) -> list[Path]:
        """List the entries of one of the results folder's subfolders, such as `trials`.

        Where our own names follow a pattern, any other entry is the user's and is left out, so that
        it is never read as a result or pruned.
        """
        pattern = NAME_PATTERNS.get(kind, ".*")
        # A name that starts with a dot is that of something that is still being written.
        paths = sorted((self.root / kind).glob("[!.]*"))
        return [path for path in paths if re.fullmatch(pattern, path.name)]

    def cached(self, key: list[Any], compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the array that is kept under `key`, and compute and keep it if there is none.

        The key must hold all that decides the array. Further metrics' counts are kept like this.
        """
        values = self.cached_if_any(key)
        if values is None:
            values = compute()
            with replacing(self.cache_file(key)) as temporary:
                np.savez_compressed(temporary, format=FORMAT, counts=values)
        return values

    def cached_if_any(self, key: list[Any]) -> np.ndarray | None:
        """Return the array that is kept under `key`, or None if it is absent or damaged."""
        try:
            with self.cache_file(key).open("rb") as file:
                return np.load(file)["counts"]
        except NPZ_FAULTS:
            return None

    def cache_file(self, key: list[Any]) -> Path:
        """Return the file in which `cached` keeps the array of this key."""
        return self.root / "metrics" / f"{digest([FORMAT, key])}.npz"

    def locked(self, folder: Path, quiet: bool = False) -> AbstractContextManager[None]:
        """Return a context that holds a folder's lock. Unless `quiet`, a wait is announced."""
        waiting = "" if quiet else f"Waiting for another process to finish {folder}"
        return locked(self._lock_file(folder), waiting)

    def is_locked(self, folder: Path) -> bool:
        """Say whether a live process holds a folder's lock."""
        return is_held(self._lock_file(folder))

    def _lock_file(self, folder: Path) -> Path:
        """Return a folder's lock file. That is in `locks/`, so a locked folder can be moved."""
        name = "-".join(folder.relative_to(self.root).parts)
        return self.root / "locks" / name

    def new_set_aside(self) -> Path:
        """Return an unused name for a folder of results that are moved out of the way."""
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6}"
        return self.root / "set-aside" / name

    def set_aside(self, trial_ids: list[str], stage_ids: list[str]) -> None:
        """Move these trials and stages into `set-aside/`, so that they will be run again."""
        trials = [self.trial(trial_id).path for trial_id in trial_ids]
        stages = [self.stage(stage_id) for stage_id in stage_ids]
        self.set_aside_folders(trials + stages)

    def set_aside_folders(self, folders: Iterable[Path]) -> None:
        """Move folders of trials, stages or retrievers out of the way. Nothing is deleted."""
        aside = self.new_set_aside()
        for folder in folders:
            with self.locked(folder):
                if folder.exists():
                    target = aside / folder.parent.name / folder.name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    folder.rename(target)
        if aside.exists():
            say(f"Earlier results are now in {aside}")
