"""Comparing two systems, counting both sources of chance once: seeds and test sentences.

The variance between seeds already holds the runs' disagreement on single sentences. So only the
rest of a paired bootstrap's variance is added to it, in a Welch t interval. A handful of seeds is
too few to permute or resample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from mmt.scoring.advice import Uncertainty, seeds_to_settle
from mmt.support.randomness import stream

DRAWS = 2000
BLOCK_VALUES = 2**23
ALPHA = 0.05
MARGINS = {"bleu": 0.5, "nll": 0.01}


class Levels(NamedTuple):
    """The chance that each end of an interval may be wrong."""

    gain: float = ALPHA / 2  # the end that shows a gain, by lying past zero
    bound: float = ALPHA / 2  # the end that bounds a gain


@dataclass(frozen=True)
class Resampled:
    """A system's runs, scored on the test set and on each resample of it."""

    scores: np.ndarray  # (runs,)
    draws: np.ndarray  # (runs, DRAWS)
    sentences: int  # or the groups of them that were drawn together

    def grouped(self, runs: int) -> "Resampled":
        """Average consecutive rows, such as the shuffles of one run."""
        draws = self.draws.reshape(runs, -1, DRAWS).mean(1)
        return Resampled(self.scores.reshape(runs, -1).mean(1), draws, self.sentences)


@lru_cache(maxsize=8)
def _weights(sentences: int, start: int, count: int) -> np.ndarray:
    """How often each sentence is drawn. Every system gets the same draws, which pairs them."""
    drawn = stream(0, "bootstrap", start).integers(sentences, size=(count, sentences))
    return np.array([np.bincount(row, minlength=sentences) for row in drawn], np.float64)


def resample(
    counts: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray],
    groups: Sequence[Any] | None = None,
) -> Resampled:
    """`counts` is (runs, sentences, C); `statistic` scores their sums over sentences.

    Sentences with the same name in `groups`, such as those of one image, are drawn together.
    """
    columns = counts.swapaxes(0, 1).reshape(counts.shape[1], -1).astype(np.float64)
    if groups is not None and len(set(groups)) < len(groups):
        group_of = np.unique(groups, return_inverse=True)[1]
        columns, apart = np.zeros((group_of.max() + 1, columns.shape[1])), columns
        np.add.at(columns, group_of, apart)
    units, step = len(columns), max(1, BLOCK_VALUES // len(columns))
    blocks = (_weights(units, i, min(step, DRAWS - i)) for i in range(0, DRAWS, step))
    sums = np.concatenate([weights @ columns for weights in blocks])
    draws = statistic(sums.reshape(DRAWS, len(counts), -1)).T
    scores = statistic(counts.sum(1))
    draws = np.where(np.isnan(draws), scores[:, None], draws)  # it drew only skipped sentences
    return Resampled(scores, draws, units)


@dataclass(frozen=True)
class Comparison:
    """The verdict is read off the interval, and p is below 0.05 just when that excludes zero."""

    a: float
    b: float
    difference: float  # a - b
    low: float
    high: float
    p: float
    margin: float
    higher_is_better: bool
    runs: tuple[int, int]
    seeds_needed: int | None  # on each side of a new run, to settle it; None if no number would
    paired: bool = False
    uncertainty: Uncertainty | None = None
    # As one part of a verdict, it gives no advice, and a small gain is `better`, not `equivalent`.
    in_verdict: bool = False

    @property
    def gains(self) -> tuple[float, float, float]:
        """The difference and the ends of its interval, turned so that more is better for a."""
        if self.higher_is_better:
            return self.difference, self.low, self.high
        return -self.difference, -self.high, -self.low

    @property
    def verdict(self) -> str:
        _, least, most = self.gains
        side = "better" if least > 0 else "worse" if most < 0 else None
        if -self.margin < least and most < self.margin and not (self.in_verdict and side):
            return "equivalent"
        return side or "inconclusive"

    @property
    def note(self) -> str:
        if self.runs == (1, 1):
            return "One seed a side: this holds for these two models only."
        if 1 in self.runs:
            return "One side has a single seed: this holds for that model only."
        advises = self.verdict == "inconclusive" and not self.in_verdict
        return advice(self.seeds_needed) if advises else ""

    def to_json(self) -> dict[str, Any]:
        figures = {k: v for k, v in vars(self).items() if k not in ("uncertainty", "in_verdict")}
        return figures | {"verdict": self.verdict, "note": self.note}

    def at(self, levels: Levels) -> "Comparison":
        """With its interval and p at these levels."""
        assert self.uncertainty is not None
        error, freedom = self.uncertainty.error, self.uncertainty.freedom
        below, above = levels if self.higher_is_better else levels[::-1]
        low = float(self.difference + stdtrit(freedom, below) * error)
        high = float(self.difference - stdtrit(freedom, above) * error)
        tail = (
            stdtr(freedom, -abs(self.difference) / error) if error else float(not self.difference)
        )
        p = min(1.0, float(ALPHA * tail / (below if self.difference > 0 else above)))
        found = replace(self, low=low, high=high, p=p, seeds_needed=min(self.runs))
        if found.verdict != "inconclusive":
            return found
        if 1 in self.runs or self.in_verdict:
            return replace(found, seeds_needed=None)
        needed = seeds_to_settle([self.gains[0]], [self.uncertainty], levels, self._is_settled)
        return replace(found, seeds_needed=needed)

    def _is_settled(self, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        return ((least > 0) | (most < 0) | ((-self.margin < least) & (most < self.margin)))[0]


def advice(seeds_needed: int | None) -> str:
    if seeds_needed is None:
        return "The test set is too small for any number of seeds to be likely to settle this."
    return (
        f"About {seeds_needed} seeds a side, all new and their number fixed beforehand, would "
        "settle this nine times in ten."
    )


def compare(
    a: Resampled,
    b: Resampled,
    margin: float,
    higher_is_better: bool = True,
    paired: bool = False,
    levels: Levels | None = None,
    in_verdict: bool = False,
) -> Comparison:
    """`paired` is for rows that belong together: one model twice, or two that share training."""
    sides = [Resampled(a.scores - b.scores, a.draws - b.draws, a.sentences)] if paired else [a, b]
    sides = [side for side in sides if len(side.scores) > 1]
    sampling = (a.draws.mean(0) - b.draws.mean(0)).var(ddof=1)
    counted = sum(_disagreement(side) / len(side.scores) for side in sides)
    uncertainty = Uncertainty(
        spreads=tuple((float(s.scores.var(ddof=1)), len(s.scores)) for s in sides),
        sentences=float(max(0, sampling - counted)),
        sentence_freedom=max(1, a.sentences - 1),
    )
    first, second = float(a.scores.mean()), float(b.scores.mean())
    difference = first - second if abs(first - second) > 1e-12 else 0.0
    runs = len(a.scores), len(b.scores)
    found = Comparison(first, second, difference, 0, 0, 1, margin, higher_is_better, runs, None)
    return replace(found, paired=paired, uncertainty=uncertainty, in_verdict=in_verdict).at(
        levels or Levels()
    )


def _disagreement(side: Resampled) -> float:
    """The variance between runs that comes from which sentences were drawn."""
    return float((side.draws - side.draws.mean(1, keepdims=True)).var(0, ddof=1).mean())


def mean_interval(runs: Resampled) -> tuple[float, float, float]:
    """The mean score, and its 95% interval."""
    found = compare(runs, Resampled(np.zeros(1), np.zeros((1, DRAWS)), runs.sentences), 0)
    return found.a, found.low, found.high


def holm(comparisons: list[Comparison], level: float = ALPHA / 2) -> list[Comparison]:
    """With each p corrected for their number, and each interval widened to agree with it.

    `level` is that of each end of the intervals as they are given.
    """
    corrected, highest = list(comparisons), 0.0
    for rank, index in enumerate(np.argsort([each.p for each in comparisons])):
        found, left = comparisons[index], len(comparisons) - rank
        highest = max(highest, found.p * left)
        stricter = level / (highest / found.p if found.p else left)
        widened = found.at(Levels(stricter, stricter)) if found.uncertainty else found
        corrected[index] = replace(widened, p=min(1.0, highest))
    return corrected
