"""Each trial's figures in each metric, sentence by sentence. Nothing here trains."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grid.plan import Cell, Plan
from mmt.errors import Damaged, InputError
from mmt.scoring.records import SentenceFigures
from mmt.scoring.sentence_metrics import (
    applies,
    label_of,
    prepare_scores,
    sentence_counts,
    version_of,
)
from mmt.scoring.significance import Resampled, resample
from mmt.support.console import say, track
from mmt.support.files import digest, replacing
from mmt.trial.results_folder import NPZ_FAULTS

Splits = tuple[str, ...]
RECORDED = ("bleu", "nll")  # by each trial itself
FORMAT = 1


class Scored(NamedTuple):
    texts: tuple[list[str], list[str], list[str]]  # sources, translations and references
    key: list[Any]  # all that decides their scores, but for the metric


class Measurements:
    """It remembers what it has read, so ask only about trials that are done."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.counts: Callable[[Cell, str, str], np.ndarray | None] = cache(self._counts)
        self.result = cache(self._result)
        self._figures, self._say_once = cache(self._read_figures), cache(say)
        self._damaged: set[Cell] = set()
        self._resampled: dict[tuple[Cell, str, Splits], Resampled] = {}

    def _result(self, cell: Cell) -> Any:
        return cell.folder and cell.folder.result()

    def _read_figures(self, cell: Cell) -> dict[str, SentenceFigures]:
        try:
            return cell.folder.figures() if cell.folder else {}
        except Damaged:
            self._damaged.add(cell)
            return {}

    def status(self, cell: Cell) -> str:
        """A trial whose sentences cannot be read is no seed to compare. Tuning needs none."""
        if (status := cell.status()) == "done" and not cell.tuning:
            self._figures(cell)
        return "damaged" if cell in self._damaged else status

    def _counts(self, cell: Cell, name: str, split: str) -> np.ndarray | None:
        """(..., sentences, C). `name` is a metric's, with `wrong_` before it for the audit's."""
        if name.removeprefix("wrong_") in RECORDED:
            return getattr(self._figures(cell).get(split), name, None)
        return self.of_translations(cell, name, split) if name in self.plan.metrics else None

    def of_translations(
        self, cell: Cell, name: str, split: str, images: str = ""
    ) -> np.ndarray | None:
        """A sentence that an audited system failed on has no part in any score."""
        if cell.folder is None or (counts := self._scored(cell, name, split, images)) is None:
            return None
        counts[cell.folder.failed_rows(split, images)] = 0
        return counts

    def _texts(self, cell: Cell, split: str, images: str) -> Scored | None:
        assert cell.folder is not None
        pair, hypotheses = cell.config.system.pair, cell.folder.translations(split, images)
        text = self.plan.data.splits(pair).get(split)
        text = text and text.first(cell.config.flat().get("audit_limit"))
        if text is None or text.target is None or len(hypotheses) != len(text):
            return None
        texts = text.source, hypotheses, text.references
        return Scored(texts, [pair, text.text_digest, hypotheses])

    def _scored(self, cell: Cell, name: str, split: str, images: str) -> np.ndarray | None:
        metric, pair = self.plan.metrics[name], cell.config.system.pair
        if (found := self._texts(cell, split, images)) is None:
            self._say_once(
                f"Some trials' translations are missing or cut, so they lack {label_of(metric)}."
            )
            return None
        texts, scored = found
        if (version := getattr(metric.kind, "recorded_version", None)) is None:
            key = [version_of(metric), *scored]
            return self.cached(key, lambda: sentence_counts(metric, pair, *texts))
        if (counts := self._stored([version, *scored])) is None:
            self._say_once(f"Some trials lack {label_of(metric)}, whose plug-in is not here.")
        return counts

    def _path(self, key: list[Any]) -> Path:
        return self.plan.store.root / "metrics" / f"{digest([FORMAT, key])}.npz"

    def _stored(self, key: list[Any]) -> np.ndarray | None:
        try:
            with self._path(key).open("rb") as file:
                return np.load(file)["counts"]
        except NPZ_FAULTS:
            return None

    def cached(self, key: list[Any], compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Kept in the results folder, under a hash of all that decides it."""
        if (counts := self._stored(key)) is None:
            counts = compute()
            with replacing(self._path(key)) as temporary:
                np.savez_compressed(temporary, format=FORMAT, counts=counts)
        return counts

    def score(self, cell: Cell, metric: str, split: str) -> float | None:
        recorded = self.result(cell)["scores"].get(split)
        if recorded is None or (metric in recorded and not self.plan.metrics[metric].is_plug_in):
            return recorded and recorded[metric]
        counts = self.counts(cell, metric, split)
        if counts is None or not applies(self.plan.metrics[metric], counts):
            return None
        return float(self.plan.metrics[metric].kind.of(counts.sum(0)))

    def score_all(self, cells: list[Cell]) -> None:
        """Ahead of use, so that the slow metrics show their progress."""
        for name in self.plan.metrics:
            if self.plan.metrics[name].kind.is_slow_to_start:
                self._score_together(cells, name)
        for cell in track(cells, "Scoring translations"):
            for split in self.result(cell)["scores"]:
                for metric in self.plan.metrics.keys() - RECORDED:
                    self.counts(cell, metric, split)

    def _score_together(self, cells: list[Cell], name: str) -> None:
        """Have a metric start once, for all the translations whose scores are not stored."""
        metric, texts = self.plan.metrics[name], defaultdict(list)
        for cell in cells:
            for split in self.result(cell)["scores"]:
                failures = self.result(cell).get("failures", {}).get(split, {})
                for images in {"", *failures} - {"right"}:
                    found = self._texts(cell, split, images)
                    if found and self._stored([version_of(metric), *found.key]) is None:
                        texts[cell.config.system.pair].append(found.texts)
        for pair, own in texts.items():
            prepare_scores(metric, pair, own)

    def joined(self, cells: list[Cell], name: str, splits: Splits) -> np.ndarray | None:
        """(runs, ..., sentences, C), the splits end to end."""
        runs: Any = [[self.counts(cell, name, split) for split in splits] for cell in cells]
        if not runs or any(part is None for parts in runs for part in parts):
            return None
        return np.stack([np.concatenate(parts, axis=-2) for parts in runs])

    def resampled(
        self, cells: list[Cell], metric: str, splits: Splits, wrong: bool = False
    ) -> Resampled | None:
        """With `wrong`, each run's mean over its derangements of the images."""
        name = f"wrong_{metric}" if wrong else metric
        if new := [cell for cell in cells if (cell, name, splits) not in self._resampled]:
            counts = self.joined(new, name, splits)
            if counts is None or not applies(self.plan.metrics[metric], counts):
                return None
            rows, images = counts.reshape(-1, *counts.shape[-2:]), self._images(new[0], splits)
            groups = images if len(images) == rows.shape[1] else None
            found = resample(rows, self.plan.metrics[metric].kind.of, groups).grouped(len(new))
            for n, cell in enumerate(new):
                run = Resampled(found.scores[[n]], found.draws[[n]], found.sentences)
                self._resampled[cell, name, splits] = run
        runs = [self._resampled[cell, name, splits] for cell in cells]
        if not runs:
            return None
        scores, draws = (
            np.concatenate([vars(run)[k] for run in runs]) for k in ("scores", "draws")
        )
        return Resampled(scores, draws, runs[0].sentences)

    def _images(self, cell: Cell, splits: Splits) -> list[str]:
        """Sentences that describe one image are not independent, so they are drawn together."""
        known = self.plan.data.splits(cell.config.system.pair)
        return [name for split in splits if split in known for name in known[split].groups]


def try_metrics(plan: Plan) -> None:
    """On two sentences, so that a missing library or a mistake shows before any training."""
    for pair in plan.pairs:
        splits = plan.data.splits(pair).items()
        held_out = next(split for name, split in splits if name != "train" and split.target)
        source, target = held_out.source[:2], held_out.references.changed(lambda x: x[:2])
        for name in plan.metrics.keys() - RECORDED:
            try:
                sentence_counts(plan.metrics[name], pair, source, list(target), target)
            except InputError as error:
                raise InputError(f"{error}\nNothing was started.") from None
