"""Looking at a result several times as seeds are added, at the error rate of a single look.

By the share t of the last look's seeds, the share t squared of the error may have been spent (Lan
and DeMets 1983). So early looks are strict, and the last is nearly as keen as a single one.
"""

from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

POINTS, REACH = 1201, 8  # of the grid over which the sum is followed, in deviations


@cache
def look_levels(looks: tuple[int, ...], level: float) -> tuple[float, ...]:
    """The one-sided level to test at with each number of seeds, for `level` over all of them."""
    if len(looks) == 1:
        return (level,)
    levels, before = [], 0.0
    sums, chances = np.zeros(1), np.ones(1)  # where the running sum is, if it has not yet crossed
    for share in np.array(looks) / looks[-1]:
        step, spend = (share - before) ** 0.5, level * (share**2 - before**2)
        bar = brentq(_excess, 0, REACH, args=(sums, chances, step, spend))
        levels.append(float(ndtr(-bar / share**0.5)))
        edges = np.linspace(-REACH * share**0.5, bar, POINTS)
        chances = np.diff(ndtr((edges[:, None] - sums) / step) @ chances)
        sums, before = (edges[1:] + edges[:-1]) / 2, share
    return tuple(levels)


def _excess(bar: float, sums: np.ndarray, chances: np.ndarray, step: float, spend: float) -> float:
    return float(ndtr((sums - bar) / step) @ chances - spend)
