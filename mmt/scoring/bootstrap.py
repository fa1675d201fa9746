"""Scoring a system's runs on resamples of the test set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mmt.support.randomness import stream

DRAWS = 2000
BLOCK_VALUES = 2**23
Statistic = Callable[
    [np.ndarray], np.ndarray
]  # a score, from (..., C) counts summed over sentences


@dataclass(frozen=True)
class Resampled:
    """A system's runs, scored on the test set and on each resample of it."""

    scores: np.ndarray  # (runs,)
    draws: np.ndarray  # (runs, DRAWS)
    sentences: int  # or the groups of them that were drawn together

    def __len__(self) -> int:
        return len(self.scores)

    def only(self, runs: Sequence[int]) -> "Resampled":
        return Resampled(self.scores[list(runs)], self.draws[list(runs)], self.sentences)

    @property
    def disagreement(self) -> float:
        """The variance between runs that comes from which sentences were drawn."""
        centred = self.draws - self.draws.mean(1, keepdims=True)
        return float(centred.var(0, ddof=1).mean())


@dataclass(frozen=True, eq=False)
class Runs:
    """A system's counts in one metric. A sentence that it failed on has a row of zeros."""

    counts: np.ndarray  # (runs, shuffles, sentences, C). A run's shuffles are averaged
    statistic: Statistic
    groups: Sequence[Any] | None = None  # sentences with the same one are drawn together

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def answered(self) -> np.ndarray:
        """For each sentence, whether every run has counts for it."""
        return np.asarray(np.all(self.counts.any(-1), axis=(0, 1)))

    @cached_property
    def scores(self) -> np.ndarray:
        return self.statistic(self.counts.sum(2)).mean(1)

    @cached_property
    def resampled(self) -> Resampled:
        rows = self.counts.reshape(-1, *self.counts.shape[2:])
        found = resample(rows, self.statistic, self.groups)
        draws = found.draws.reshape(len(self), -1, DRAWS).mean(1)
        return Resampled(self.scores, draws, found.sentences)

    def on(self, kept: np.ndarray) -> "Runs":
        """On only the sentences where `kept` is true."""
        if kept.all():
            return self
        groups = None if self.groups is None else np.asarray(self.groups)[kept].tolist()
        return replace(self, counts=self.counts[:, :, kept], groups=groups)


@lru_cache(maxsize=8)
def _weights(sentences: int, start: int, count: int) -> np.ndarray:
    """How often each sentence is drawn. Every system gets the same draws, which pairs them."""
    drawn = stream(0, "bootstrap", start).integers(sentences, size=(count, sentences))
    # The type is small, since eight blocks are kept.
    return np.array([np.bincount(row, minlength=sentences) for row in drawn], np.int16)


def resample(
    counts: np.ndarray, statistic: Statistic, groups: Sequence[Any] | None = None
) -> Resampled:
    """Score (runs, sentences, C) counts on each resample of their sentences."""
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
