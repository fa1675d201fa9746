"""Looking at a result again and again as seeds are added, at the error rate of a single look.

Each look spends a part of the error (Lan and DeMets 1983). The planned seeds share four fifths of
it, by the square of their number, so early looks are strict. The last fifth is kept for seeds that
are added afterwards: each doubling spends half of what is left.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from mmt.scoring.significance import ALPHA

PLANNED_SHARE = 0.8
FEWEST_PLANNED = 5  # fewer seeds count as an early look at this many, which leaves room to grow
POINTS, REACH = 400, 8  # of the grid over which the sum is followed, in deviations


class Look(NamedTuple):
    seeds: frozenset[int]
    spent: float  # the share of the error, with that of the looks before it
    level: float  # one-sided, to test at


def with_look(earlier: Sequence[Look], seeds: Collection[int], planned: int) -> list[Look]:
    """The looks after one more, at these seeds of a space that plans for `planned`.

    It is no new look if it has no new seed, or only one seed, which says nothing of other runs.
    """
    seen = frozenset().union(*(look.seeds for look in earlier))
    if len(seeds) < 2 or seen.issuperset(seeds):
        return list(earlier)
    before, now = len(seen), len(seen.union(seeds))
    spent = earlier[-1].spent if earlier else 0.0
    if spent < PLANNED_SHARE - 1e-9:
        last = max(planned, now, FEWEST_PLANNED)
        share = (PLANNED_SHARE - spent) * (now**2 - before**2) / (last**2 - before**2)
    else:
        share = (1 - spent) * (1 - before / now)
    nested, inside = list[tuple[int, float]](), frozenset(seeds)
    for look in reversed(earlier):
        if look.seeds < inside:
            nested.insert(0, (len(look.seeds), look.level))
            inside = look.seeds
    level = _level(tuple(nested), len(seeds), share * ALPHA / 2)
    return [*earlier, Look(frozenset(seeds), spent + share, level)]


def level_at(earlier: Sequence[Look], seeds: Collection[int], planned: int) -> float:
    """The one-sided level of a test on these seeds."""
    if len(seeds) < 2:
        return ALPHA / 2
    looks = with_look(earlier, seeds, planned)
    for look in looks:
        if look.seeds == frozenset(seeds):
            return look.level
    # Some of the seeds that were seen already. Choosing among those must not ease the test.
    return min(looks[-1].level, with_look([], seeds, planned)[0].level)


@cache
def _level(earlier: tuple[tuple[int, float], ...], seeds: int, error: float) -> float:
    """The level at which a test of `seeds` is the first to pass with the chance `error`, after
    earlier tests of the first few of them, each given as its seeds and its level."""
    sums, chances = np.zeros(1), np.ones(1)  # where the running sum is, if it has not yet passed
    before = 0
    for count, level in earlier:
        edges = np.linspace(-REACH, -ndtri(level), POINTS + 1) * count**0.5
        chances = np.diff(ndtr((edges[:, None] - sums) / (count - before) ** 0.5) @ chances)
        sums, before = (edges[1:] + edges[:-1]) / 2, count

    def excess(bar: float) -> float:
        return float(ndtr((sums - bar * seeds**0.5) / (seeds - before) ** 0.5) @ chances - error)

    return float(ndtr(-brentq(excess, 0, REACH)))
