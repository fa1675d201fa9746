"""Metrics as *counts*: a few numbers for each sentence, whose sums give the corpus score.

A resample of a test set is then scored by adding up counts, without scoring any text again.
`SentenceMetric` is the base class of the metrics that are *shipped* with this project, and of a
*plug-in* in a user's own file. The usual metrics follow it here, and `metric_lookup.py` finds any
metric by its name. In the shapes below, C is the number of counts that a metric has for one
sentence.
"""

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
from mmt.scoring import metrics
from mmt.scoring.significance import MARGINS, Scale

REVISION = 2  # Raise it when a shipped metric gives other counts, since they are cached.
SCORING_LIBRARIES = ("sacrebleu", "sacremoses", "nltk")  # whose versions may change the counts

# A number, a numerator with its denominator, or None for a sentence that is skipped.
SentenceScore = float | tuple[float, float] | None


class SentenceMetric:
    """A metric that scores each sentence. A plug-in overrides `scores`.

    A system's score is the mean of its sentences' scores, or the ratio of their summed numerators
    and denominators. A metric that needs another formula overrides `counts` and `of` instead.
    """

    label: ClassVar[str] = ""  # in tables and verdicts. The default is the class's name.
    higher_is_better: ClassVar[bool] = True
    margin: ClassVar[float] = 0  # the smallest gain that matters
    digits: ClassVar[int] = 3  # that are shown after the decimal point
    reads_sources: ClassVar[bool] = True
    # Such a metric remembers the sentences that it has scored, and is first given many at once.
    is_slow_to_start: ClassVar[bool] = False

    def __init__(self, languages: tuple[str, str]) -> None:
        self.languages = languages  # source and target

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> Sequence[SentenceScore]:
        """Score each sentence with a number, a numerator and a denominator, or None to skip it.

        The sources are not masked. The text is tokenised, except for a cased corpus's translations
        and references. `references.others` holds any further references.
        """
        raise fault(self, "scores", "is missing")

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        """Return (sentences, C) counts. By default they are a numerator, a denominator and a 1.

        A row of zeros marks a sentence that a system failed on. The 1 keeps a skipped sentence from
        looking like that.
        """
        scores: Any = self.scores(sources, hypotheses, references)
        if hasattr(scores, "tolist"):  # A plug-in may return an array or a tensor.
            scores = scores.tolist()
        ratios = []
        if isinstance(scores, list | tuple):
            ratios = [_as_ratio(score) for score in scores]
        if len(ratios) != len(hypotheses) or None in ratios:
            expected = f"{len(hypotheses)} finite numbers, pairs of them or None, one a sentence"
            raise fault(self, "scores", f"must return {expected}")
        return np.column_stack([np.array(ratios, float), np.ones(len(ratios))])

    @staticmethod
    def of(sums: np.ndarray) -> np.ndarray:
        """Return the corpus score of (..., C) counts that were summed over sentences.

        By default it is the summed numerators over the summed denominators, which is NaN if every
        sentence was skipped. The bootstrap calls this on all its resamples at once. A metric with
        another formula, such as BLEU, overrides it.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            return metrics.mean_of(sums)


# A metric's class, with its name and any plug-in's code.
Metric = Component[SentenceMetric]


def _as_ratio(score: Any) -> tuple[float, float] | None:
    """Return a sentence's score as a numerator and a denominator, or None if it is invalid."""
    ratio: Sequence[Any]
    if score is None:
        ratio = (0, 0)
    elif isinstance(score, list | tuple) and len(score) == 2:
        ratio = score
    else:
        ratio = (score, 1)
    if not all(isinstance(part, Real) and math.isfinite(part) for part in ratio):
        return None
    numerator, denominator = ratio
    return (numerator, denominator) if denominator >= 0 else None


class _InPoints(SentenceMetric):
    """A metric on a scale of about 0 to 100, which reads only translations and references."""

    margin = MARGINS["bleu"]
    digits = 2
    reads_sources = False


class Bleu(_InPoints):
    """BLEU as the papers give it: unsmoothed, and on the corpus's own tokens."""

    label = "BLEU"
    of = staticmethod(metrics.bleu_of)

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        """Override the default counts with BLEU's: matching and total n-grams, and both lengths."""
        return metrics.bleu_counts(hypotheses, references, self.languages[1])


class Nll(SentenceMetric):
    """The negative log-likelihood of the references, in nats a token.

    It has no `scores`, since it needs the model. Each trial measures it, and stores the counts.
    """

    label = "NLL"
    higher_is_better = False
    margin = MARGINS["nll"]


class SacreBleu(_InPoints):
    """BLEU as sacreBLEU gives it: smoothed, and after its standard tokenisation."""

    label = "sacreBLEU"

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        """Override the default counts with BLEU's, taken on sacreBLEU's standard tokens."""
        return metrics.sacrebleu_counts(hypotheses, references, self.languages[1])

    @staticmethod
    def of(sums: np.ndarray) -> np.ndarray:
        """Return BLEU with sacreBLEU's smoothing, which keeps one empty order from giving zero."""
        matches = sums[..., metrics.MATCHES]
        has_ngrams = sums[..., metrics.TOTALS] > 0
        # The first order with no match counts half a match, the next a quarter, and so on.
        stand_ins = 0.5 ** np.cumsum(matches == 0, axis=-1)
        smoothed = np.where(matches > 0, matches, stand_ins * has_ngrams)
        totals_and_lengths = sums[..., metrics.BLEU_ORDERS :]
        score = metrics.bleu_of(np.concatenate([smoothed, totals_and_lengths], -1))
        return score * matches.any(-1)  # With no match at all, the score is zero.


class Chrf(_InPoints):
    """chrF (Popović 2015), the F-score of character n-grams."""

    label = "chrF"
    of = staticmethod(metrics.chrf_of)

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        """Override the default counts with chrF's numbers of character n-grams."""
        return metrics.chrf_counts(hypotheses, references)


class Ter(_InPoints):
    """The translation edit rate: the edits that a translation needs, for 100 reference words."""

    label = "TER"
    higher_is_better = False

    def counts(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> np.ndarray:
        """Override the default counts with the edits and the reference's length."""
        return metrics.ter_counts(hypotheses, references, self.languages[1])


class Meteor(_InPoints):
    """NLTK's METEOR, as the mean of the sentences' scores."""

    label = "METEOR"

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[float]:
        """Return each sentence's METEOR, which the base class then averages."""
        return metrics.meteor_scores(hypotheses, references, self.languages[1])


SENTENCE_METRICS: dict[str, type[SentenceMetric]] = {
    "bleu": Bleu,
    "nll": Nll,
    "chrf": Chrf,
    "sacrebleu": SacreBleu,
    "ter": Ter,
    "meteor": Meteor,
}


def sentence_chrf(hypotheses: list[str], references: list[str]) -> np.ndarray:
    """Return each sentence's own chrF, for callers that compare single translations."""
    return metrics.chrf_of(metrics.chrf_counts(hypotheses, references))


def applies(metric: Metric, counts: np.ndarray) -> bool:
    """Return whether (..., sentences, C) counts give a finite score.

    They do not if the metric skips every sentence, as accuracy on colours does where there are
    none.
    """
    scores = metric.kind.of(counts.sum(-2))
    return bool(np.isfinite(scores).all())


def label_of(metric: Metric) -> str:
    """Return what tables and verdicts call a metric."""
    return metric.kind.label or metric.kind.__name__


def scale_of(metric: Metric, margin: float | None = None) -> Scale:
    """Return how a metric's scores are compared and shown.

    `margin`, the smallest gain that matters, replaces the metric's own if it is given.
    """
    kind = metric.kind
    return Scale(
        label=label_of(metric),
        margin=kind.margin if margin is None else margin,
        higher_is_better=kind.higher_is_better,
        digits=kind.digits,
        is_per_token=issubclass(kind, Nll),
    )


def version_of(metric: Metric) -> list[object]:
    """Return whatever decides a metric's counts besides the text, for the key that caches them."""
    return [metric.identity, REVISION, _library_versions()]


@cache
def _library_versions() -> list[str]:
    """Return the installed versions of the scoring libraries, which are looked up only once."""
    return [metadata.version(name) for name in SCORING_LIBRARIES]


def sentence_counts(
    metric: Metric, pair: str, sources: list[str], hypotheses: list[str], references: list[str]
) -> np.ndarray:
    """Return (sentences, C) counts of translations in a language pair such as `en-de`.

    An error in a plug-in is reported as that plug-in's fault, with its file and line.
    """
    source_language, target_language = pair.split("-")
    try:
        instance = _instance(metric, (source_language, target_language))
        return instance.counts(sources, hypotheses, References.of(references))
    except Exception as error:
        if isinstance(error, InputError) or not metric.is_plug_in:
            raise
        raise blamed(error, [metric]) from None


def prepare_scores(metric: Metric, pair: str, texts: Sequence[Sequence[list[str]]]) -> None:
    """Give a metric that is slow to start all its sentences at once, so that it starts only once.

    `texts` has the sources, the hypotheses and the references of each system. The metric remembers
    their scores, and later calls of `sentence_counts` find them.
    """
    if not metric.kind.is_slow_to_start:
        return
    all_sources: list[str] = []
    all_hypotheses: list[str] = []
    all_references: list[str] = []
    for sources, hypotheses, references in texts:
        all_sources += sources
        all_hypotheses += hypotheses
        all_references += references
    sentence_counts(metric, pair, all_sources, all_hypotheses, all_references)


@lru_cache(maxsize=16)
def _instance(metric: Metric, languages: tuple[str, str]) -> SentenceMetric:
    """Return the one instance of a metric for these languages, since it may load a large model."""
    return metric.kind(languages)
