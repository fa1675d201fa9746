"""Testing a result again and again as seeds are added, at the error rate of a single test.

Each test is called a *look*, and is another chance of a false gain. So each look may spend only a
share of the allowed error (Lan and DeMets 1983). The planned seeds share four fifths of it, by the
square of their number, so early looks are strict. The last fifth is kept for seeds that are added
afterwards: each doubling spends half of what is left.

A look's *level* is the one-sided p-value that it must beat. It is a little more than the look's
share of the error, since the looks use the same first seeds and so tend to err together.

The result is a *verdict*, which says whether a model gains from its image. `grid/analysis/` asks
here how strict each verdict must be. `planned` is always the most seeds that the experiment plans
for.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from mmt.scoring.significance import ALPHA

PLANNED_SHARE = 0.8
FEWEST_PLANNED = 5  # Fewer seeds count as an early look at this many, which leaves room to grow.
ROUNDING = 1e-9  # of a sum of shares
# The distribution of a sum of seeds is followed on a grid of this many points, which reaches this
# many standard deviations below zero.
GRID_POINTS = 400
GRID_REACH = 8


class Look(NamedTuple):
    """One test of a result. `grid/analysis/looks.py` stores these between commands."""

    seeds: frozenset[int]
    spent: float  # the share of the error that this look and all before it have used
    level: float


class _EarlierTest(NamedTuple):
    """A look at the first few of the present seeds."""

    seed_count: int
    level: float


def with_look(earlier: Sequence[Look], seeds: Collection[int], planned: int) -> list[Look]:
    """Return the earlier looks, followed by a look at these seeds with its share and its level.

    No look is added if there is no new seed, or only one seed, which gives no verdict.
    """
    seen: set[int] = set()
    for look in earlier:
        seen |= look.seeds
    if len(seeds) < 2 or seen.issuperset(seeds):
        return list(earlier)

    spent = earlier[-1].spent if earlier else 0.0
    share = _share_of_error(spent, len(seen), len(seen.union(seeds)), planned)
    level = _level(_nested_tests(earlier, seeds), len(seeds), share * ALPHA / 2)
    return [*earlier, Look(frozenset(seeds), spent + share, level)]


def level_at(earlier: Sequence[Look], seeds: Collection[int], planned: int) -> float:
    """Return the one-sided level at which to test these seeds, given the earlier looks.

    Seeds that were tested before get the same level again. A single seed gives no verdict, and gets
    the usual level.
    """
    if len(seeds) < 2:
        return ALPHA / 2
    looks = with_look(earlier, seeds, planned)
    for look in looks:
        if look.seeds == frozenset(seeds):
            return look.level
    # These are some of the seeds that were seen already. Choosing them must not ease the test.
    (as_first_look,) = with_look([], seeds, planned)
    return min(looks[-1].level, as_first_look.level)


def _share_of_error(spent: float, seeds_before: int, seeds_now: int, planned: int) -> float:
    """Return the share of the error that a look may spend, for the seeds that it adds.

    `spent` is the share that earlier looks have used. Until the planned share is used up, a look
    takes a part of that. Afterwards it takes a part of whatever is left.
    """
    if spent < PLANNED_SHARE - ROUNDING:
        seeds_at_end = max(planned, seeds_now, FEWEST_PLANNED)
        added = seeds_now**2 - seeds_before**2
        still_planned = seeds_at_end**2 - seeds_before**2
        return (PLANNED_SHARE - spent) * added / still_planned
    return (1 - spent) * (1 - seeds_before / seeds_now)


def _nested_tests(earlier: Sequence[Look], seeds: Collection[int]) -> tuple[_EarlierTest, ...]:
    """Return the earlier looks whose seeds lie one within the next, and within `seeds`.

    Only of those is it known how they err together with the present look. Leaving out the others
    makes its level stricter.
    """
    tests: list[_EarlierTest] = []
    enclosing = frozenset(seeds)
    for look in reversed(earlier):
        if look.seeds < enclosing:
            tests.insert(0, _EarlierTest(len(look.seeds), look.level))
            enclosing = look.seeds
    return tuple(tests)


@cache
def _level(earlier: tuple[_EarlierTest, ...], seed_count: int, error: float) -> float:
    """Return the level at which a test of `seed_count` seeds adds `error` to the false gains.

    With no true gain, each seed adds a standard normal step to a running sum. A test passes if the
    sum is above its bar. This follows the sums that have passed no earlier test, and finds the bar
    that they then pass with the chance `error`.
    """
    sums = np.zeros(1)  # the places where the running sum may be
    chances = np.ones(1)  # of being at each, without having passed
    seeds_so_far = 0
    for test in earlier:
        edges = np.linspace(-GRID_REACH, -ndtri(test.level), GRID_POINTS + 1) * test.seed_count**0.5
        step_deviation = (test.seed_count - seeds_so_far) ** 0.5
        below_each_edge = ndtr((edges[:, None] - sums) / step_deviation) @ chances
        chances = np.diff(below_each_edge)
        sums = (edges[1:] + edges[:-1]) / 2
        seeds_so_far = test.seed_count

    last_deviation = (seed_count - seeds_so_far) ** 0.5

    def excess_error(bar: float) -> float:
        passing = ndtr((sums - bar * seed_count**0.5) / last_deviation) @ chances
        return float(passing - error)

    bar = brentq(excess_error, 0, GRID_REACH)  # in standard deviations
    return float(ndtr(-bar))
