"""Accuracy on a contrastive set, such as CoMMuTE (Futeral et al. 2023).

Such a set gives each ambiguous source twice, with two images, and each image has its own correct
translation. A line is a *hit* (1) if the system prefers that translation to the other, a miss (0)
if it prefers the other, and a tie (0.5) if it prefers neither. A system that ignores the image
therefore scores 50%.

Trained models and audited systems both get their hits and their accuracy from here. A *trial* is
one stored run of a system.
"""

from collections.abc import Sequence

import numpy as np

from mmt.data.text_forms import lowered
from mmt.scoring.bootstrap import resample
from mmt.scoring.metrics import mean_of
from mmt.scoring.sentence_metrics import SentenceMetric, sentence_chrf
from mmt.scoring.significance import mean_interval

CONTRASTIVE = "contrastive"  # the metric's name
MARGIN = 2.0  # in percentage points. A set of a few hundred sentences cannot resolve less.
TIE = 1e-5  # in nats a token, or in chrF. A smaller lead is only rounding.


def hits_of(leads: np.ndarray) -> np.ndarray:
    """Return each line's hit (1), miss (0) or tie (0.5).

    `leads` says for each line how much better its correct translation scored than the other.
    """
    return np.where(abs(leads) < TIE, 0.5, leads > 0)


def hits_by_outputs(outputs: list[str], correct: list[str], incorrect: list[str]) -> np.ndarray:
    """Return the hits of a system that gives no probabilities, from its translations.

    The system counts as preferring whichever of the two translations its output is nearer to, in
    chrF and without case.
    """
    to_correct = sentence_chrf(lowered(outputs), lowered(correct))
    to_incorrect = sentence_chrf(lowered(outputs), lowered(incorrect))
    return hits_of(to_correct - to_incorrect)


class ContrastiveByOutputs(SentenceMetric):
    """Contrastive accuracy from translations alone, on a test set whose lines come in pairs.

    The two lines of a pair share their source, and each one's incorrect translation is the other's
    reference. The sentences of any other set are skipped.
    """

    label = "contrastive accuracy by outputs"
    margin = MARGIN
    digits = 2

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[float] | list[None]:
        """Return 100 times each line's hit, or None for every line if the set is not in pairs."""
        if not sources or sources[::2] != sources[1::2]:
            return [None] * len(hypotheses)
        incorrect = list(references)
        incorrect[::2] = references[1::2]
        incorrect[1::2] = references[::2]
        hits = hits_by_outputs(hypotheses, list(references), incorrect)
        return (100 * hits).tolist()


def hit_counts(hits: np.ndarray) -> np.ndarray:
    """Turn (..., sentences) hits into (..., sentences, 2) counts, whose ratio is a percentage.

    That is the form in which the bootstrap resamples every metric.
    """
    return np.stack([100 * hits, np.ones_like(hits)], axis=-1)


def accuracy_interval(hits: np.ndarray, source: Sequence[str]) -> tuple[float, float, float]:
    """Return the percentage of (runs, sentences) hits, and the two ends of its 95% interval.

    The lines of a pair share their source and are not independent, so they are drawn together.
    """
    resampled = resample(hit_counts(hits), mean_of, groups=source)
    accuracy, low, high = mean_interval(resampled)
    return accuracy, max(0.0, low), min(100.0, high)


def contrastive_scores(hits: np.ndarray, pairs: Sequence[str]) -> dict[str, float]:
    """Return one run's accuracy and its interval, under the names that a trial's result has.

    `pairs` names each line's pair. One pair is too few for an interval, and gets only the accuracy.
    """
    if len(set(pairs)) < 2:
        return {"contrastive_accuracy": float(100 * hits.mean())}
    accuracy, low, high = accuracy_interval(hits[None], pairs)
    return {
        "contrastive_accuracy": float(accuracy),
        "contrastive_low": float(low),
        "contrastive_high": float(high),
    }
