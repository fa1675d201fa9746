"""How uncertain a difference is, and how many seeds a new experiment would need to settle it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mmt.support.randomness import stream

MAX_SEEDS = 1000
CANDIDATES = np.unique(np.geomspace(2, MAX_SEEDS, 40).round().astype(int))
ASSURANCE = 0.9
FUTURES = 1000
# Takes the (comparisons, ...) ends of intervals for a gain, and says where there is a verdict.
Settled = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Uncertainty:
    spreads: tuple[tuple[float, int], ...]  # each side's variance between seeds, and their number
    sentences: float  # the variance that no number of seeds removes
    sentence_freedom: int

    @property
    def seeds(self) -> float:
        """The variance that more seeds would remove."""
        return sum(variance / runs for variance, runs in self.spreads)

    @property
    def error(self) -> float:
        variance = self.seeds + self.sentences
        return variance**0.5 if variance > 1e-24 else 0.0

    @property
    def freedom(self) -> float:
        return _satterthwaite([*self._parts(), (self.sentences, self.sentence_freedom)])

    @property
    def seed_freedom(self) -> float:
        return _satterthwaite(self._parts())

    def _parts(self) -> list[tuple[float, int]]:
        return [(variance / runs, runs - 1) for variance, runs in self.spreads]


def _satterthwaite(parts: list[tuple[float, int]]) -> float:
    """The degrees of freedom of a sum of variances, from those of each."""
    total = sum(variance for variance, _ in parts)
    return 1 / sum((v / total) ** 2 / degrees for v, degrees in parts) if total > 1e-24 else 1.0


def seeds_to_settle(
    gains: Sequence[float],
    uncertainties: Sequence[Uncertainty],
    levels: tuple[float, float],
    settled: Settled,
) -> int | None:
    """The fewest with which a new run on the same test set will probably reach a verdict.

    The true gains and spreads are not known, so they are drawn from what the present runs allow.
    The present estimates themselves must reach one too.
    """
    random, shape = stream(0, "advice"), (len(gains), FUTURES)
    spread, share, degrees, floor, sides = np.array(
        [
            [sum(v for v, _ in u.spreads), u.seeds, u.seed_freedom, u.sentences, len(u.spreads)]
            for u in uncertainties
        ]
    ).T[..., None]
    scale = degrees / random.chisquare(degrees, shape)
    present, future = random.standard_normal((2, *shape))
    scale[:, 0], present[:, 0], future[:, 0] = 1, 0, 0  # the estimates themselves
    truth = np.array(gains)[:, None] + np.sqrt(share * scale) * present

    fewest = min((runs for u in uncertainties for _, runs in u.spreads), default=1)
    for seeds in CANDIDATES[fewest < CANDIDATES].tolist():
        variance, freedom = spread * scale / seeds, np.maximum(sides, 1) * (seeds - 1)
        found, error = truth + np.sqrt(variance) * future, np.sqrt(variance + floor)
        least, most = (stdtrit(freedom, level) * error for level in levels)
        verdicts = settled(found + least, found - most)
        if verdicts[0] and verdicts.mean() >= ASSURANCE:
            return seeds
    return None
