"""Stored trials' counts in any metric, sentence by sentence. Nothing here trains or translates.

A metric's *counts* are the few numbers for each sentence whose sum gives its score, and which
comparisons resample. A trial stores its counts in BLEU and NLL. Those in any *further* metric are
computed here from its stored translations, and cached in the results folder.

A trial may have translated a split with several *kinds* of images: the right ones, wrong ones in a
few shuffles, or a stand-in such as a blank. In the shapes below, C is the number of a metric's
counts for one sentence.

A *trial* is one run of a system with one seed, and a *split* is validation or a test set. An
*audit* is a trial that questions a finished system. `Runs` holds the counts of several seeds, ready
to be resampled. The report and `mmt show --against` get their counts here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mmt.data.split import Split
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

RECORDED = ("bleu", "nll")  # the metrics whose counts each trial stores itself
GIVEN_SCORES = "score"  # the metric of a user who brings each sentence's score, and no text
Splits = tuple[str, ...]  # the names of splits whose sentences are taken together


@dataclass(frozen=True, eq=False)
class Measure:
    """A metric with what is needed to read stored results in it, and to compare them.

    Its `scale` has its label and its *margin*, the smallest difference that matters.
    """

    name: str  # as a user would type it
    scale: Scale
    version: list[Any]  # whatever decides its counts, besides the text
    code: Metric | None = field(default=None, repr=False)  # Without it, only cached counts serve.
    own_set: str | None = None  # the set that it is scored on, if that is no split of the corpus

    @classmethod
    def of(cls, metric: Metric, margin: float | None = None) -> "Measure":
        """Return a metric as a measure, with its own margin unless another is given."""
        return cls(metric.name, scale_of(metric, margin), version_of(metric), metric)

    @property
    def statistic(self) -> Statistic:
        """The function from summed counts to the score. Without code, it is the plain mean."""
        return self.code.kind.of if self.code else SentenceMetric.of

    @property
    def column(self) -> str:
        """Its name in CSV and JSON files. For a plug-in, that is its label and not its path."""
        return self.scale.label.lower().replace(" ", "_")

    @property
    def is_stored_by_trials(self) -> bool:
        """Whether a trial stores these counts itself, so that they need not be computed here."""
        return self.name in (*RECORDED, GIVEN_SCORES)


class TranslatedSplit(NamedTuple):
    """A trial's translations of one split, with all that a metric needs to score them."""

    pair: str
    split: Split
    hypotheses: list[str]

    @property
    def texts(self) -> tuple[list[str], list[str], list[str]]:
        """The sources, the hypotheses and the references, as a metric takes them."""
        return self.split.source, self.hypotheses, self.split.references

    def cache_key(self, version: list[Any]) -> list[Any]:
        """Return all that decides their counts in a metric of this version."""
        return [version, self.pair, self.split.text_digest, self.hypotheses]


class SentenceCounts:
    """Reads trials' counts, by the trials' ids.

    It remembers what it has read, so ask only about trials that are done.
    """

    def __init__(self, store: Store, texts: Mapping[str, Mapping[str, Split]]) -> None:
        """`texts` has the text of the scored splits, by language pair and then by name."""
        self.store = store
        self.texts = texts
        # Each is the private method of the same name, with a cache that ends with this object.
        self.result: Callable[[str], Result] = cache(self._result)
        self.figures: Callable[[str], dict[str, SentenceFigures]] = cache(self._figures)
        self.counts: Callable[..., np.ndarray | None] = cache(self._counts)
        self.runs: Callable[..., Runs | None] = cache(self._runs)
        self.unseen_runs: Callable[..., Runs | None] = cache(self._unseen_runs)
        self._say_once = cache(say)

    def _result(self, trial: str) -> Any:
        """Read a trial's `result.json`. Callers use `result`, which remembers it."""
        return self.store.trial(trial).result()

    def _figures(self, trial: str) -> dict[str, SentenceFigures]:
        """Return the counts that a trial stored, by split. There are none if they are damaged."""
        try:
            return self.store.trial(trial).figures()
        except Damaged:
            return {}

    def _pair(self, trial: str) -> str:
        """Return a trial's language pair, by which its text is found."""
        return self.result(trial)["config"]["pair"]

    # Scores and runs

    def score(self, trial: str, measure: Measure, split: str) -> float | None:
        """Return a trial's score on a whole split with the right images.

        Return None if the trial was not scored on that split, or has no counts in this metric.
        """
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
        """Return the trials' counts on the splits end to end, with one kind of images.

        Return None if any part of that is unknown, or if the metric skips every sentence.
        """
        if not trials:
            return None
        by_trial = []
        sizes = {}  # the number of sentences in each split
        for trial in trials:
            by_split = []
            for split in splits:
                counts = self.counts(trial, measure, split, kind)  # (shuffles, sentences, C)
                if counts is None:
                    return None
                by_split.append(counts)
                sizes[split] = counts.shape[1]
            by_trial.append(np.concatenate(by_split, axis=1))
        runs = Runs(np.stack(by_trial), measure.statistic, self._groups(trials[0], sizes))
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
        texts = self.texts.get(self._pair(trial), {})
        by_split = []
        for split in splits:
            figures = self.figures(trial)[split]
            # The text knows best, since a trial of an early release did not record these rows.
            seen_rows = texts[split].seen_rows if split in texts else figures.seen_rows
            is_seen = np.isin(np.arange(len(figures)), [] if seen_rows is None else seen_rows)
            by_split.append(~is_seen)
        return np.concatenate(by_split)

    def _groups(self, trial: str, sizes: dict[str, int]) -> list[str] | None:
        """Name each sentence's image, since the sentences of one image are resampled together.

        `sizes` has the number of sentences in each split. Return None if any image is unknown.
        """
        texts = self.texts.get(self._pair(trial), {})
        names = []
        for split, size in sizes.items():
            if split in texts:
                names += texts[split].groups[:size]
                continue
            stored_groups = self.figures(trial)[split].groups
            if stored_groups is not None:
                names += [f"{split}/{group}" for group in stored_groups.tolist()]
        return names if len(names) == sum(sizes.values()) else None

    # The counts of one trial on one split

    def _counts(self, trial: str, measure: Measure, split: str, kind: str) -> np.ndarray | None:
        """Return one trial's (shuffles, sentences, C) counts on a split, with one kind of images.

        They are read if the trial stored them, and otherwise computed from its translations. Return
        None if the trial lacks that split or those images, if the counts cannot be computed, or if
        the metric is scored on a set of its own.
        """
        figures = self.figures(trial).get(split)
        if figures is None or measure.own_set:
            return None
        if measure.is_stored_by_trials:
            return _stored_counts(figures, measure.name, kind)

        by_shuffle = []
        for images in image_names_of(figures, kind):
            counts = self._further_counts(trial, measure, split, images)
            if counts is None:
                return None
            by_shuffle.append(counts)
        return np.array(by_shuffle) if by_shuffle else None

    def _further_counts(
        self, trial: str, measure: Measure, split: str, images: str
    ) -> np.ndarray | None:
        """Return the (sentences, C) counts of stored translations, from the cache or afresh.

        Where they cannot be had, say why and return None, so that the other metrics still serve.
        """
        label = measure.scale.label
        translated = self._translated(trial, split, images)
        if translated is None:
            self._say_once(f"Some trials' translations are missing or cut, so they lack {label}.")
            return None

        key = translated.cache_key(measure.version)
        counts: np.ndarray | None
        if metric := measure.code:
            counts = self.store.cached(
                key, lambda: sentence_counts(metric, translated.pair, *translated.texts)
            )
        else:
            counts = self.store.cached_if_any(key)
        if counts is None:
            self._say_once(f"Some trials lack {label}, whose plug-in is not here.")
            return None

        failures = self.result(trial).get("failures", {}).get(split, {})
        counts[failures.get(images, [])] = 0  # which leaves those rows out of every comparison
        return counts

    def _translated(self, trial: str, split: str, images: str) -> TranslatedSplit | None:
        """Return a trial's translations of a split, with the sources and the references.

        Return None if the split has no references here, or if translations are missing.
        """
        pair = self._pair(trial)
        text = self.texts[pair].get(split)
        if text is None or text.target is None:
            return None
        # An audit may have been limited to the first sentences of each split.
        text = text.first(self.result(trial)["config"].get("audit_limit"))
        hypotheses = self.store.trial(trial).translations(split, images)
        if len(hypotheses) != len(text):
            return None
        return TranslatedSplit(pair, text, hypotheses)

    # The cache of further metrics

    def cache_keys(self, trial: str, version: list[Any]) -> list[list[Any]]:
        """Return the keys under which a metric's counts for this trial are cached, if they are.

        `mmt export` sends those files of the cache along.
        """
        keys = []
        for split, figures in self.figures(trial).items():
            for kind in (RIGHT, *OTHER_IMAGES):
                for images in image_names_of(figures, kind):
                    if translated := self._translated(trial, split, images):
                        keys.append(translated.cache_key(version))
        return keys

    def score_ahead(
        self, trials: Sequence[str], measures: Iterable[Measure], quiet: bool = False
    ) -> None:
        """Compute and cache what a report will need of these trials in further metrics.

        Doing that in one go lets a slow metric start only once, and show its progress.
        """
        further = [measure for measure in measures if not measure.is_stored_by_trials]
        for measure in further:
            if measure.code and measure.code.kind.is_slow_to_start:
                self._start_once(trials, measure.code, measure.version)

        shown_trials = trials if quiet else track(trials, "Scoring translations")
        for trial in shown_trials:
            result = self.result(trial)
            # Only an audit, which records its failures, is scored on other images too.
            kinds = [RIGHT, *OTHER_IMAGES] if "failures" in result else [RIGHT]
            for split, measure, kind in product(result["scores"], further, kinds):
                self.counts(trial, measure, split, kind)

    def _start_once(self, trials: Sequence[str], metric: Metric, version: list[Any]) -> None:
        """Give a metric all the translations that have no cached counts, in one call for each pair.

        A metric that is slow to start, such as COMET, then loads once for a language pair, and not
        once for each file.
        """
        waiting = defaultdict(list)
        for trial in trials:
            result = self.result(trial)
            for split in result["scores"]:
                # An audit lists its failures for every name of images that it translated with.
                for images in result.get("failures", {}).get(split, [RIGHT]):
                    translated = self._translated(trial, split, images)
                    if translated is None:
                        continue
                    if self.store.cached_if_any(translated.cache_key(version)) is None:
                        waiting[translated.pair].append(translated.texts)
        for pair, texts in waiting.items():
            prepare_scores(metric, pair, texts)


def _stored_counts(figures: SentenceFigures, metric: str, kind: str) -> np.ndarray | None:
    """Return the (shuffles, sentences, C) counts that a trial stored, with one kind of images."""
    if kind != RIGHT:
        return getattr(figures, f"{kind}_{metric}", None)
    counts = getattr(figures, metric)
    return None if counts is None else counts[None]


def image_names_of(figures: SentenceFigures, kind: str) -> list[str]:
    """Return the names of the images of this kind that a split was translated with.

    Wrong images have a name for each shuffle, such as `wrong-2`. Any other kind is its own name.
    """
    counts = _stored_counts(figures, "bleu", kind)
    if counts is None:
        return []
    if kind == "wrong":
        return [wrong_images(shuffle) for shuffle in range(len(counts))]
    return [kind]
