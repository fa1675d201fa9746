"""Accuracy on a contrastive set such as CoMMuTE. A hit is 1, a miss 0 and a tie a half."""

from collections.abc import Sequence

import numpy as np

from mmt.data.text_forms import lowered
from mmt.scoring.bootstrap import resample
from mmt.scoring.metrics import mean_of
from mmt.scoring.sentence_metrics import SentenceMetric, sentence_chrf
from mmt.scoring.significance import mean_interval

TIE = 1e-5  # in nats a token, or in chrF; a smaller gap is rounding
CONTRASTIVE = "contrastive"  # the metric's name
MARGIN = 2.0  # in percentage points. A set of a few hundred sentences cannot resolve less


def hits_of(gaps: np.ndarray) -> np.ndarray:
    """From how much better the right translation did than the wrong one."""
    return np.where(abs(gaps) < TIE, 0.5, gaps > 0)


def hits_by_outputs(outputs: list[str], correct: list[str], incorrect: list[str]) -> np.ndarray:
    """An output is right if it is nearer the right translation, in chrF and without case."""
    right = sentence_chrf(lowered(outputs), lowered(correct))
    return hits_of(right - sentence_chrf(lowered(outputs), lowered(incorrect)))


class ContrastiveByOutputs(SentenceMetric):
    """Contrastive accuracy from translations alone, on a test set whose lines come in pairs.

    The two lines of a pair share their source, and each one's wrong translation is the other's
    reference. The sentences of any other set are skipped.
    """

    label = "contrastive accuracy by outputs"
    margin = MARGIN
    digits = 2

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[float] | list[None]:
        if not sources or sources[::2] != sources[1::2]:
            return [None] * len(hypotheses)
        of_partners = list(references)
        of_partners[::2] = references[1::2]
        of_partners[1::2] = references[::2]
        hits = hits_by_outputs(hypotheses, list(references), of_partners)
        return (100 * hits).tolist()


def hit_counts(hits: np.ndarray) -> np.ndarray:
    """Turn (..., sentences) hits into (..., sentences, 2) counts, whose ratio is a percentage."""
    return np.stack([100 * hits, np.ones_like(hits)], axis=-1)


def accuracy_interval(hits: np.ndarray, source: Sequence[str]) -> tuple[float, float, float]:
    """The percentage of (runs, sentences) hits, with its 95% interval.

    The rows of a pair share their source and are not independent, so they are drawn together.
    """
    accuracy, low, high = mean_interval(resample(hit_counts(hits), mean_of, source))
    return accuracy, max(0.0, low), min(100.0, high)


def contrastive_scores(hits: np.ndarray, pairs: Sequence[str]) -> dict[str, float]:
    """For a trial's result. One pair is too few for an interval."""
    if len(set(pairs)) < 2:
        return {"contrastive_accuracy": float(100 * hits.mean())}
    names = (f"contrastive_{part}" for part in ("accuracy", "low", "high"))
    return dict(zip(names, map(float, accuracy_interval(hits[None], pairs)), strict=True))
