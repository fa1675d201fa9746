"""Metrics as figures for each sentence, whose sums give the corpus score and can be resampled."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import metadata
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mmt.config import Component
from mmt.data.references import References
from mmt.errors import InputError
from mmt.plugins.blame import blamed, fault
from mmt.plugins.lookup import Sources
from mmt.scoring import metrics
from mmt.scoring.significance import MARGINS, Scale

SentenceScore = float | tuple[float, float] | None


class SentenceMetric:
    """A plug-in overrides `scores`. A system's score is their mean, or their ratio."""

    label: ClassVar[str] = ""  # in tables and verdicts; by default the class's name
    higher_is_better: ClassVar[bool] = True
    margin: ClassVar[float] = 0  # the smallest gain that matters
    digits: ClassVar[int] = 3
    reads_sources: ClassVar[bool] = True
    is_slow_to_start: ClassVar[bool] = False  # it remembers sentences, so give it many at once

    def __init__(self, languages: tuple[str, str]) -> None:
        self.languages = languages  # source and target

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> Sequence[SentenceScore]:
        """For each sentence: a number, a numerator with its denominator, or None to skip it.

        The sources are not masked. The text is tokenised, but for a cased corpus's translations
        and references. `references.others` holds any further references.
        """
        raise fault(self, "scores", "is missing")

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        """(sentences, C). Only a sentence that a system failed on may have a row of zeros."""
        given: Any = self.scores(sources, hypotheses, references)
        scores = given.tolist() if hasattr(given, "tolist") else given
        ratios = list(map(_ratio, scores)) if isinstance(scores, list | tuple) else []
        if len(ratios) != len(hypotheses) or None in ratios:
            expected = f"{len(hypotheses)} finite numbers, pairs of them or None, one a sentence"
            raise fault(self, "scores", f"must return {expected}")
        return np.column_stack([np.array(ratios, float), np.ones(len(ratios))])

    @staticmethod
    def of(sums: np.ndarray) -> np.ndarray:
        """The score, from (..., C) counts summed over sentences. NaN if all were skipped."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return metrics.mean_of(sums)


def _ratio(score: Any) -> tuple[float, float] | None:
    """None for what is no score."""
    is_pair = isinstance(score, list | tuple) and len(score) == 2
    ratio = (0, 0) if score is None else score if is_pair else (score, 1)
    is_sound = all(isinstance(part, Real) and math.isfinite(part) for part in ratio)
    return (ratio[0], ratio[1]) if is_sound and ratio[1] >= 0 else None


class _InPoints(SentenceMetric):
    margin, digits, reads_sources = MARGINS["bleu"], 2, False


class Bleu(_InPoints):
    label = "BLEU"
    of = staticmethod(metrics.bleu_of)

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        return metrics.bleu_counts(hypotheses, references, self.languages[1])


class Nll(SentenceMetric):
    """Only a trial itself can measure it."""

    label, higher_is_better, margin = "NLL", False, MARGINS["nll"]


class SacreBleu(_InPoints):
    label = "sacreBLEU"

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        return metrics.sacrebleu_counts(hypotheses, references, self.languages[1])

    @staticmethod
    def of(sums: np.ndarray) -> np.ndarray:
        matches = sums[..., :4]
        halved = 0.5 ** np.cumsum(matches == 0, axis=-1)  # for each order with no match
        smoothed = np.where(matches > 0, matches, halved * (sums[..., 4:8] > 0))
        return metrics.bleu_of(np.concatenate([smoothed, sums[..., 4:]], -1)) * matches.any(-1)


class Chrf(_InPoints):
    label = "chrF"
    of = staticmethod(metrics.chrf_of)

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        return metrics.chrf_counts(hypotheses, references)


def sentence_chrf(hypotheses: list[str], references: list[str]) -> np.ndarray:
    return metrics.chrf_of(metrics.chrf_counts(hypotheses, references))


class Ter(_InPoints):
    label, higher_is_better = "TER", False

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        return metrics.ter_counts(hypotheses, references, self.languages[1])


class Meteor(_InPoints):
    label = "METEOR"

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[float]:
        return metrics.meteor_scores(hypotheses, references, self.languages[1])


SENTENCE_METRICS: dict[str, type[SentenceMetric]] = {
    "bleu": Bleu,
    "nll": Nll,
    "chrf": Chrf,
    "sacrebleu": SacreBleu,
    "ter": Ter,
    "meteor": Meteor,
}
REVISION = 2  # of the counts of our own metrics, which are cached
Metric = Component[SentenceMetric]


def find_metric(value: str, sources: Sources | None = None) -> Metric:
    from mmt.scoring import metric_lookup  # until every user imports it from there

    return metric_lookup.find_metric(value, sources)


def applies(metric: Metric, counts: np.ndarray) -> bool:
    """Whether it scores any of these (..., sentences, C), and does not skip them all."""
    return bool(np.isfinite(metric.kind.of(counts.sum(-2))).all())


def label_of(metric: Metric) -> str:
    return metric.kind.label or metric.kind.__name__


def scale_of(metric: Metric, margin: float | None = None) -> Scale:
    kind = metric.kind
    margin = kind.margin if margin is None else margin
    is_per_token = issubclass(kind, Nll)
    return Scale(label_of(metric), margin, kind.higher_is_better, kind.digits, is_per_token)


@cache
def _libraries() -> list[str]:
    return [metadata.version(name) for name in ("sacrebleu", "sacremoses", "nltk")]


def version_of(metric: Metric) -> list[object]:
    """Whatever, besides the text, decides its counts."""
    return [metric.identity, REVISION, _libraries()]


@lru_cache(maxsize=16)
def _instance(metric: Metric, languages: tuple[str, str]) -> SentenceMetric:
    return metric.kind(languages)  # once, since it may load a large model


def prepare_scores(metric: Metric, pair: str, texts: Sequence[Sequence[list[str]]]) -> None:
    """Start a slow metric once, for several systems' sources, hypotheses and references."""
    if metric.kind.is_slow_to_start:
        joined = ([line for lines in side for line in lines] for side in zip(*texts, strict=True))
        sentence_counts(metric, pair, *joined)


def sentence_counts(metric: Metric, pair: str, *texts: list[str]) -> np.ndarray:
    """From the sources, the hypotheses and the references."""
    first, second = pair.split("-")
    try:
        sources, hypotheses, references = texts
        instance = _instance(metric, (first, second))
        return instance.counts(sources, hypotheses, References.of(references))
    except Exception as error:
        if isinstance(error, InputError) or not metric.is_plug_in:
            raise
        raise blamed(error, [metric]) from None
