"""Scoring a system's runs on resamples of the test set: the paired bootstrap.

Every metric gives a few *counts* for each sentence, such as BLEU's matches and lengths. A
*statistic* turns the sum of those counts into the corpus score. So a test set can be resampled by
weighting its sentences' counts, without scoring any text again. `significance.py` builds its
intervals on these resamples.

In the shapes below, C is the number of counts that a metric has for one sentence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from mmt.support.randomness import stream

DRAWS = 2000  # the number of resamples
BLOCK_VALUES = 2**23  # the most weights to multiply at once, which bounds the memory

# Gives a score from (..., C) counts that are summed over sentences.
Statistic = Callable[[np.ndarray], np.ndarray]
# A label for each sentence. Sentences with the same label are drawn together.
Groups = Sequence[str] | Sequence[int]


@dataclass(frozen=True)
class Resampled:
    """A system's runs, scored on the test set and on each resample of it."""

    scores: np.ndarray  # (runs,)
    draws: np.ndarray  # (runs, DRAWS)
    sentences: int  # or the number of groups, if sentences were drawn together

    def __len__(self) -> int:
        return len(self.scores)

    def only(self, runs: Sequence[int]) -> "Resampled":
        """Return the runs at these positions."""
        return Resampled(self.scores[list(runs)], self.draws[list(runs)], self.sentences)

    @property
    def disagreement(self) -> float:
        """The part of the variance between runs that comes from which sentences were drawn.

        The variance between seeds holds this part already, so `significance.py` subtracts it from
        the bootstrap's variance, and does not count it twice.
        """
        centred = self.draws - self.draws.mean(1, keepdims=True)
        return float(centred.var(0, ddof=1).mean())


@dataclass(frozen=True, eq=False)
class Runs:
    """A system's counts in one metric, for each of its runs, such as its seeds.

    A run that was tested with wrong images has counts for each *shuffle* of the images, and its
    score is their mean. Any other run has one shuffle. A sentence that the system failed to
    translate has a row of zeros.
    """

    counts: np.ndarray  # (runs, shuffles, sentences, C)
    statistic: Statistic
    groups: Groups | None = None

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def answered(self) -> np.ndarray:
        """For each sentence, whether every run translated it. Comparisons use only those."""
        has_counts = self.counts.any(-1)  # (runs, shuffles, sentences)
        return np.asarray(np.all(has_counts, axis=(0, 1)))

    @cached_property
    def scores(self) -> np.ndarray:
        """The corpus score of each run."""
        by_shuffle = self.statistic(self.counts.sum(2))  # (runs, shuffles)
        return by_shuffle.mean(1)

    @cached_property
    def resampled(self) -> Resampled:
        """The score of each run on every resample of the sentences."""
        # Runs and shuffles share the first axis.
        flat_counts = self.counts.reshape(-1, *self.counts.shape[2:])
        by_shuffle = resample(flat_counts, self.statistic, self.groups)
        draws = by_shuffle.draws.reshape(len(self), -1, DRAWS).mean(1)
        return Resampled(self.scores, draws, by_shuffle.sentences)

    def on(self, kept: np.ndarray) -> "Runs":
        """Return the same runs on only the sentences where `kept` is true."""
        if kept.all():
            return self
        groups = None
        if self.groups is not None:
            groups = np.asarray(self.groups)[kept].tolist()
        return replace(self, counts=self.counts[:, :, kept], groups=groups)


def resample(counts: np.ndarray, statistic: Statistic, groups: Groups | None = None) -> Resampled:
    """Score (runs, sentences, C) counts on the test set, and on each resample of its sentences.

    Sentences with the same label in `groups`, such as those of one image, are not independent, and
    so are drawn together.
    """
    runs, sentences, _ = counts.shape
    # A unit is what is drawn: a sentence, or a group. One product then resamples all the runs.
    unit_counts = counts.swapaxes(0, 1).reshape(sentences, -1).astype(np.float64)
    if groups is not None and len(set(groups)) < len(groups):
        unit_counts = _summed_by_group(unit_counts, groups)  # (units, runs * C)
    units = len(unit_counts)

    block_size = max(1, BLOCK_VALUES // units)
    blocks = []
    for first_draw in range(0, DRAWS, block_size):
        weights = _weights(units, first_draw, min(block_size, DRAWS - first_draw))
        blocks.append(weights @ unit_counts)
    sums = np.concatenate(blocks).reshape(DRAWS, runs, -1)

    draws = statistic(sums).T  # (runs, DRAWS)
    scores = statistic(counts.sum(1))
    # A resample has no score if it holds only sentences that the metric skips.
    draws = np.where(np.isnan(draws), scores[:, None], draws)
    return Resampled(scores, draws, units)


def _summed_by_group(rows: np.ndarray, groups: Groups) -> np.ndarray:
    """Add up the rows of each group, so that its sentences are drawn together or not at all."""
    _, group_of_row = np.unique(groups, return_inverse=True)
    sums = np.zeros((group_of_row.max() + 1, rows.shape[1]))
    np.add.at(sums, group_of_row, rows)
    return sums


@lru_cache(maxsize=8)
def _weights(units: int, first_draw: int, draws: int) -> np.ndarray:
    """Return how often each unit occurs in each of a block of resamples: (draws, units).

    The seed is fixed, so every system is scored on the same resamples. That pairs the bootstrap.
    """
    drawn = stream(0, "bootstrap", first_draw).integers(units, size=(draws, units))
    occurrences = [np.bincount(row, minlength=units) for row in drawn]
    return np.array(occurrences, np.int16)  # A small type, since the cache keeps eight blocks.
