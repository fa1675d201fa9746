"""Stored trials' counts in any metric, sentence by sentence. Nothing here trains or translates."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import Damaged
from mmt.scoring.bootstrap import Runs, Statistic
from mmt.scoring.sentence_metrics import (
    Metric,
    SentenceMetric,
    prepare_scores,
    scale_of,
    sentence_counts,
    version_of,
)
from mmt.scoring.significance import Scale
from mmt.scoring.split_scores import OTHER_IMAGES, RIGHT, wrong_images
from mmt.store.folders import Store
from mmt.store.records import Result, SentenceFigures
from mmt.support.console import say, track

RECORDED = ("bleu", "nll")  # by each trial itself
GIVEN_SCORES = "score"  # the metric of a user who brings each sentence's score, and no text
Splits = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Measure:
    """A metric as results are read in it. Without its `code`, only cached counts are known."""

    name: str
    scale: Scale
    version: list[Any]  # whatever, besides the text, decides its counts
    code: Metric | None = field(default=None, repr=False)
    own_set: str | None = None  # the set that it is scored on, if that is no split of the corpus

    @classmethod
    def of(cls, metric: Metric, margin: float | None = None) -> "Measure":
        return cls(metric.name, scale_of(metric, margin), version_of(metric), metric)

    @property
    def statistic(self) -> Statistic:
        return (self.code.kind if self.code else SentenceMetric).of

    @property
    def column(self) -> str:
        """Its name in files, which for a plug-in is not its path."""
        return self.scale.label.lower().replace(" ", "_")


class Translated(NamedTuple):
    pair: str
    texts: tuple[list[str], list[str], list[str]]  # sources, translations and references
    key: list[Any]  # all that decides their scores, but for the metric


class SentenceCounts:
    """It remembers what it has read, so ask only about trials that are done."""

    def __init__(self, store: Store, texts: Mapping[str, Mapping[str, Split]]) -> None:
        """`texts` has the scored splits, by pair and name."""
        self.store, self.texts = store, texts
        self.result: Callable[[str], Result] = cache(self._result)
        self.figures: Callable[[str], dict[str, SentenceFigures]] = cache(self._figures)
        self.counts: Callable[..., np.ndarray | None] = cache(self._counts)
        self.runs: Callable[..., Runs | None] = cache(self._runs)
        self.unseen_runs: Callable[..., Runs | None] = cache(self._unseen_runs)
        self._say_once = cache(say)

    def _result(self, trial: str) -> Any:
        return self.store.trial(trial).result()

    def _figures(self, trial: str) -> dict[str, SentenceFigures]:
        """Empty if their file is damaged."""
        try:
            return self.store.trial(trial).figures()
        except Damaged:
            return {}

    def score(self, trial: str, measure: Measure, split: str) -> float | None:
        recorded = self.result(trial)["scores"].get(split)
        if recorded is None:
            return None
        if measure.name in recorded:
            return recorded[measure.name]
        runs = self.runs((trial,), measure, (split,))
        return float(runs.scores[0]) if runs else None

    def _runs(
        self, trials: tuple[str, ...], measure: Measure, splits: Splits, kind: str = RIGHT
    ) -> Runs | None:
        """The splits end to end, with a kind of images. None if any part is unknown, or if the
        metric skips every sentence."""
        parts: Any = [[self.counts(trial, measure, s, kind) for s in splits] for trial in trials]
        if not parts or any(part is None for by_split in parts for part in by_split):
            return None
        counts = np.stack([np.concatenate(by_split, axis=1) for by_split in parts])
        sizes = dict(zip(splits, (part.shape[1] for part in parts[0]), strict=True))
        runs = Runs(counts, measure.statistic, self._groups(trials[0], sizes))
        return runs if np.isfinite(runs.scores).all() else None

    def _unseen_runs(
        self, trials: tuple[str, ...], measure: Measure, splits: Splits, kind: str = RIGHT
    ) -> Runs | None:
        """Return `runs` without the sentences that were trained on, as comparisons need them."""
        runs = self.runs(trials, measure, splits, kind)
        if runs is None:
            return None
        unseen = self.unseen(trials[0], splits)
        return runs.on(unseen) if unseen.any() else None

    def unseen(self, trial: str, splits: Splits) -> np.ndarray:
        """For the splits end to end, return whether each sentence is absent from training."""
        known = self.texts.get(self.result(trial)["config"]["pair"], {})
        parts = []
        for split in splits:
            figures = self.figures(trial)[split]
            seen = known[split].seen_rows if split in known else figures.seen_rows
            parts.append(~np.isin(np.arange(len(figures.bleu)), [] if seen is None else seen))
        return np.concatenate(parts)

    def _groups(self, trial: str, sizes: dict[str, int]) -> list[str] | None:
        """Name each sentence's image, since the sentences of one image are drawn together."""
        known = self.texts.get(self.result(trial)["config"]["pair"], {})
        names = []
        for split, size in sizes.items():
            if split in known:
                names += known[split].groups[:size]
            elif (groups := self.figures(trial)[split].groups) is not None:
                names += [f"{split}/{group}" for group in groups.tolist()]
        return names if len(names) == sum(sizes.values()) else None

    def _counts(self, trial: str, measure: Measure, split: str, kind: str) -> np.ndarray | None:
        """(shuffles, sentences, C)."""
        if measure.own_set or (figures := self.figures(trial).get(split)) is None:
            return None
        if measure.name in (*RECORDED, GIVEN_SCORES):
            counts = getattr(
                figures, measure.name if kind == RIGHT else f"{kind}_{measure.name}", None
            )
            return counts[None] if kind == RIGHT and counts is not None else counts
        found: Any = [self._scored(trial, measure, split, n) for n in image_names_of(figures, kind)]
        return np.array(found) if found and not any(counts is None for counts in found) else None

    def _translated(self, trial: str, split: str, images: str) -> Translated | None:
        pair, lines = self.result(trial)["config"]["pair"], self.store.trial(trial).translations
        hypotheses, text = lines(split, images), self.texts[pair].get(split)
        if text is None or text.target is None:
            return None
        text = text.first(self.result(trial)["config"].get("audit_limit"))
        if len(hypotheses) != len(text):
            return None
        texts = text.source, hypotheses, text.references
        return Translated(pair, texts, [pair, text.text_digest, hypotheses])

    def _scored(self, trial: str, measure: Measure, split: str, images: str) -> np.ndarray | None:
        code, label = measure.code, measure.scale.label
        if (found := self._translated(trial, split, images)) is None:
            self._say_once(f"Some trials' translations are missing or cut, so they lack {label}.")
            return None
        pair, texts, key = found.pair, found.texts, [measure.version, *found.key]
        counts = self.store.cached_if_any(key)
        if counts is None and code is None:
            self._say_once(f"Some trials lack {label}, whose plug-in is not here.")
            return None
        if counts is None:
            assert code is not None
            counts = self.store.cached(key, lambda: sentence_counts(code, pair, *texts))
        counts[self.result(trial).get("failures", {}).get(split, {}).get(images, [])] = 0
        return counts

    def cache_keys(self, trial: str, version: list[Any]) -> list[list[Any]]:
        """Return the keys under which a metric's counts for this trial are cached, if they are."""
        keys = []
        for split, figures in self.figures(trial).items():
            for kind in (RIGHT, *OTHER_IMAGES):
                for images in image_names_of(figures, kind):
                    if translated := self._translated(trial, split, images):
                        keys.append([version, *translated.key])
        return keys

    def score_ahead(
        self, trials: Sequence[str], measures: Iterable[Measure], quiet: bool = False
    ) -> None:
        """Compute and store all that a report will need of these trials in further metrics."""
        further = [measure for measure in measures if measure.name not in (*RECORDED, GIVEN_SCORES)]
        for measure in further:
            if measure.code and measure.code.kind.is_slow_to_start:
                self._start_once(trials, measure.code, measure.version)
        for trial in trials if quiet else track(trials, "Scoring translations"):
            result = self.result(trial)
            # Only an audit, which records its failures, is scored on other images too.
            kinds = [RIGHT, *OTHER_IMAGES] if "failures" in result else [RIGHT]
            for split, measure, kind in product(result["scores"], further, kinds):
                self.counts(trial, measure, split, kind)

    def _start_once(self, trials: Sequence[str], metric: Metric, version: list[Any]) -> None:
        """Give a metric all the translations whose scores are not stored, in one call a pair."""
        waiting = defaultdict(list)
        for trial in trials:
            result = self.result(trial)
            for split in result["scores"]:
                for images in result.get("failures", {}).get(split, [RIGHT]):
                    found = self._translated(trial, split, images)
                    if found and self.store.cached_if_any([version, *found.key]) is None:
                        waiting[found.pair].append(found.texts)
        for pair, texts in waiting.items():
            prepare_scores(metric, pair, texts)


def image_names_of(figures: SentenceFigures, kind: str) -> list[str]:
    """The names of the images of this kind that a split was translated with."""
    counts = figures.bleu if kind == RIGHT else getattr(figures, f"{kind}_bleu")
    if counts is None:
        return []
    return list(map(wrong_images, range(len(counts)))) if kind == "wrong" else [kind]
