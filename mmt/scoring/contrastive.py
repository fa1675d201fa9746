"""Accuracy on a contrastive set such as CoMMuTE. A hit is 1, a miss 0 and a tie a half."""

from collections.abc import Sequence

import numpy as np

from mmt.data.text_forms import lowered
from mmt.scoring.bootstrap import resample
from mmt.scoring.metrics import mean_of
from mmt.scoring.sentence_metrics import sentence_chrf
from mmt.scoring.significance import mean_interval

TIE = 1e-5  # in nats a token, or in chrF; a smaller gap is rounding


def hits_of(gaps: np.ndarray) -> np.ndarray:
    """From how much better the right translation did than the wrong one."""
    return np.where(abs(gaps) < TIE, 0.5, gaps > 0)


def hits_by_outputs(outputs: list[str], correct: list[str], incorrect: list[str]) -> np.ndarray:
    """An output is right if it is nearer the right translation, in chrF and without case."""
    right = sentence_chrf(lowered(outputs), lowered(correct))
    return hits_of(right - sentence_chrf(lowered(outputs), lowered(incorrect)))


def accuracy_interval(hits: np.ndarray, source: Sequence[str]) -> tuple[float, float, float]:
    """The percentage of (runs, sentences) hits, with its 95% interval.

    The rows of a pair share their source and are not independent, so they are drawn together.
    """
    counts = np.stack([100 * hits, np.ones_like(hits)], axis=2)
    accuracy, low, high = mean_interval(resample(counts, mean_of, source))
    return accuracy, max(0.0, low), min(100.0, high)


def contrastive_scores(hits: np.ndarray, pairs: Sequence[str]) -> dict[str, float]:
    """For a trial's result. One pair is too few for an interval."""
    if len(set(pairs)) < 2:
        return {"contrastive_accuracy": float(100 * hits.mean())}
    names = (f"contrastive_{part}" for part in ("accuracy", "low", "high"))
    return dict(zip(names, map(float, accuracy_interval(hits[None], pairs)), strict=True))
