"""The results folder. A trial's folder is the record; everything else is rebuilt from it."""

import json
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from mmt.scoring.records import Epoch, Result, SentenceFigures
from mmt.support.console import say
from mmt.support.files import check_format, read_versioned, replacing, write_json, write_text
from mmt.support.locks import locked

FORMAT = 1


class TrialFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name
        self.model = path / "model"

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        write_json(self.path / f"{name}.json", {"format": FORMAT, **content})

    def read(self, name: str) -> dict[str, Any] | None:
        """One of config, provenance, progress, failure and result."""
        try:
            return read_versioned(self.path / f"{name}.json", FORMAT)
        except FileNotFoundError:
            return None

    def remove(self, name: str) -> None:
        (self.path / f"{name}.json").unlink(missing_ok=True)

    def result(self) -> Result | None:
        stored: Any = self.read("result")
        return stored and self._current(stored, self.path / "result.json")

    def _current(self, stored: dict[str, Any], path: Path) -> Any:
        """Without its format. The first release wrote none in some files."""
        check_format(path, int(stored.pop("format", 1)), FORMAT)
        return stored

    def write_history(self, history: list[dict[str, Any]]) -> None:
        lines = (json.dumps(row | {"format": FORMAT}) + "\n" for row in history)
        write_text(self.path / "history.jsonl", "".join(lines))

    def history(self) -> list[dict[str, Any]]:
        path = self.path / "history.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [self._current(json.loads(line), path) for line in lines]

    def epochs(self) -> list[Epoch]:
        return list(map(Epoch.from_row, self.history()))

    def hypotheses(self, split: str) -> Path:
        return self.path / "hypotheses" / f"{split}.txt"

    def write_hypotheses(self, split: str, sentences: list[str]) -> None:
        write_text(self.hypotheses(split), "".join(f"{s}\n" for s in sentences))

    def write_sentences(self, arrays: dict[str, Any]) -> None:
        with replacing(self.path / "sentences.npz") as temporary:
            np.savez_compressed(temporary, format=FORMAT, **arrays)

    def sentences(self) -> dict[str, np.ndarray]:
        """Figures of each sentence, under names such as `val bleu` and `val wrong_nll`."""
        with np.load(self.path / "sentences.npz") as arrays:
            return self._current(dict(arrays), self.path / "sentences.npz")

    def write_figures(self, figures: dict[str, SentenceFigures]) -> None:
        arrays = {f"{s} {k}": v for s, each in figures.items() for k, v in each.arrays().items()}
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
        self.retrievers = self.root / "retrievers"

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.root / "trials" / trial_id)

    def stage(self, stage_id: str) -> Path:
        return self.root / "stages" / stage_id

    def space(self, name: str) -> Path:
        return self.root / "spaces" / name

    def locked(self, folder: Path, quiet: bool = False) -> AbstractContextManager[None]:
        path = self.root / "locks" / "-".join(folder.relative_to(self.root).parts)
        return locked(path, "" if quiet else f"Waiting for another process to finish {folder}")

    def set_aside(self, trial_ids: list[str], stage_ids: list[str]) -> None:
        """Move results and their training out of the way. Nothing is deleted."""
        aside = (
            self.root / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6}"
        )
        folders = [self.trial(each).path for each in trial_ids] + list(map(self.stage, stage_ids))
        for folder in folders:
            with self.locked(folder):
                if folder.exists():
                    (aside / folder.parent.name).mkdir(parents=True, exist_ok=True)
                    folder.rename(aside / folder.parent.name / folder.name)
        if aside.exists():
            say(f"Earlier results are now in {aside}")
