"""Comparing two systems, counting both sources of chance: seeds and test sentences.

The variance between seeds is added to that of a paired sentence bootstrap of the seeds' mean,
in a Welch t interval. A handful of seeds is too few to permute or resample.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import stats

from mmt.support.randomness import stream

DRAWS = 2000
BLOCK_VALUES = 2**23
ALPHA = 0.05
MARGINS = {"bleu": 0.5, "nll": 0.01}
MAX_SEEDS = 1000


@dataclass(frozen=True)
class Resampled:
    """A system's runs, scored on the test set and on each resample of it."""

    scores: np.ndarray  # (runs,)
    draws: np.ndarray  # (runs, DRAWS)
    sentences: int

    def grouped(self, runs: int) -> "Resampled":
        """Average consecutive rows, such as the shuffles of one run."""
        draws = self.draws.reshape(runs, -1, DRAWS).mean(1)
        return Resampled(self.scores.reshape(runs, -1).mean(1), draws, self.sentences)


@lru_cache(maxsize=8)
def _weights(sentences: int, start: int, count: int) -> np.ndarray:
    """How often each sentence is drawn. Every system gets the same draws, which pairs them."""
    drawn = stream(0, "bootstrap", start).integers(sentences, size=(count, sentences))
    return np.array([np.bincount(row, minlength=sentences) for row in drawn], np.float64)


def resample(counts: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Resampled:
    """`counts` is (runs, sentences, C); `statistic` scores their sums over sentences."""
    sentences = counts.shape[1]
    step = max(1, BLOCK_VALUES // sentences)
    blocks = (_weights(sentences, i, min(step, DRAWS - i)) for i in range(0, DRAWS, step))
    draws = [statistic(weights @ counts.astype(np.float64)) for weights in blocks]
    return Resampled(statistic(counts.sum(1)), np.concatenate(draws, axis=1), sentences)


@dataclass(frozen=True)
class Comparison:
    a: float
    b: float
    difference: float  # a - b
    low: float
    high: float
    p: float
    margin: float
    higher_is_better: bool
    runs: tuple[int, int]
    seeds_needed: int | None  # on each side, to settle it; None if no number would

    @property
    def verdict(self) -> str:
        if -self.margin < self.low and self.high < self.margin:
            return "equivalent"
        if self.p >= ALPHA:
            return "inconclusive"
        return "better" if (self.difference > 0) == self.higher_is_better else "worse"

    @property
    def note(self) -> str:
        if self.runs == (1, 1):
            return "One seed a side: this holds for these two models only."
        if 1 in self.runs:
            return "One side has a single seed: this holds for that model only."
        if self.verdict != "inconclusive":
            return ""
        if self.seeds_needed is None:
            return "The test set is too small for any number of seeds to settle this."
        if self.seeds_needed <= min(self.runs):
            return "Significant alone, but not once corrected for the number of comparisons."
        return f"About {self.seeds_needed} seeds a side would settle this."


def compare(
    a: Resampled, b: Resampled, margin: float, higher_is_better: bool = True, paired: bool = False
) -> Comparison:
    """`paired` is for the same models under two conditions. Separate runs are never paired."""
    difference = float(a.scores.mean() - b.scores.mean())
    sides = [Resampled(a.scores - b.scores, a.draws - b.draws, a.sentences)] if paired else [a, b]
    sides = [side for side in sides if len(side.scores) > 1]
    sampling = float((a.draws.mean(0) - b.draws.mean(0)).var(ddof=1))
    parts = [(side.scores.var(ddof=1) / len(side.scores), len(side.scores) - 1) for side in sides]
    width, p = _t_test(difference, [*parts, (sampling, max(1, a.sentences - 1))])

    # Runs disagree on single sentences. That share of the sampling variance shrinks with seeds.
    spreads = [side.scores.var(ddof=1) for side in sides]
    own = [(s.draws - s.scores[:, None]).var(0, ddof=1).mean() for s in sides]
    floor = max(0, sampling - sum(v / len(s.scores) for v, s in zip(own, sides, strict=True)))
    seeds = np.arange(2, MAX_SEEDS)
    errors = np.sqrt(floor + (sum(spreads) + sum(own)) / seeds)
    room = max(abs(difference), margin - abs(difference))
    settled = seeds[stats.t.ppf(1 - ALPHA / 2, 2 * seeds - 2) * errors < room]
    runs = len(a.scores), len(b.scores)
    needed = int(settled[0]) if len(settled) else None
    if needed is not None:
        needed = min(runs) if p < ALPHA else max(needed, min(runs) + 1)
    means = float(a.scores.mean()), float(b.scores.mean())
    interval = difference - width, difference + width
    return Comparison(*means, difference, *interval, p, margin, higher_is_better, runs, needed)


def _t_test(difference: float, parts: list[tuple[float, int]]) -> tuple[float, float]:
    """The interval's half-width and p, from variances with their degrees of freedom."""
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        return 0.0, float(abs(difference) < 1e-12)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    error = variance**0.5
    p = 2 * stats.t.sf(abs(difference) / error, freedom)
    return float(stats.t.ppf(1 - ALPHA / 2, freedom) * error), float(p)


def holm(comparisons: list[Comparison]) -> list[Comparison]:
    """With each p corrected for their number. The intervals stay as they are."""
    corrected, highest = list(comparisons), 0.0
    for rank, index in enumerate(np.argsort([each.p for each in comparisons])):
        highest = max(highest, min(1.0, comparisons[index].p * (len(comparisons) - rank)))
        corrected[index] = replace(comparisons[index], p=highest)
    return corrected
