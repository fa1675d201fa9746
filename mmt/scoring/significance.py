"""Comparing systems, counting both sources of chance once: seeds and test sentences.

The variance between seeds already holds the runs' disagreement on single sentences. So only the
rest of a paired bootstrap's variance is added to it, in a Welch t interval. A handful of seeds is
too few to permute or resample. It can also tie by chance, so no interval is narrower than that of
the bootstrap alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from mmt.scoring.bootstrap import DRAWS, Resampled, Runs

ALPHA = 0.05
MARGINS = {"bleu": 0.5, "nll": 0.01}
NO_VARIANCE = 1e-24
LEAST_FREEDOM, FEWEST_SENTENCES = 3, 10  # below these, an open interval is too wide to mean much
SEED_COUNTS = (*range(2, 21), 25, 30, 40, 50, 75, 100)  # that advice chooses from


@dataclass(frozen=True)
class Scale:
    """How a metric's figures are read."""

    label: str
    margin: float  # the smallest gain that matters
    higher_is_better: bool = True
    digits: int = 2
    is_per_token: bool = False  # if so, two systems compare only where their tokens are the same

    def signed(self, figure: float) -> str:
        return f"{figure:+z.{self.digits}f}"


class Levels(NamedTuple):
    """The chance that each end of an interval may be wrong."""

    gain: float = ALPHA / 2  # the end that shows a gain, by lying past zero
    bound: float = ALPHA / 2  # the end that bounds a gain


class Variance(NamedTuple):
    value: float
    freedom: float  # the degrees of freedom of its estimate


def _summed(parts: Sequence[Variance]) -> Variance:
    """Of a sum of independent figures, with Satterthwaite's degrees of freedom."""
    total = sum(part.value for part in parts)
    if total <= NO_VARIANCE:
        return Variance(0.0, max((part.freedom for part in parts), default=1.0))
    return Variance(total, 1 / sum((part.value / total) ** 2 / part.freedom for part in parts))


def pooled_variance(arms: Sequence[np.ndarray], paired: bool) -> Variance | None:
    """The variance of one run, from the scores of several systems. If `paired`, what a seed does to
    them all is taken out. None if there are too few runs."""
    residuals = [arm - arm.mean() for arm in arms]
    freedom = sum(len(arm) - 1 for arm in arms)
    if paired:
        residuals = list(residuals - np.mean(residuals, axis=0))
        freedom -= len(arms[0]) - 1
    squares = sum(float(np.square(residual).sum()) for residual in residuals)
    return Variance(squares / freedom, freedom) if freedom else None


@dataclass(frozen=True)
class Comparison:
    """Its verdict is read off its interval, and p is below 0.05 just when that excludes zero."""

    a: float
    b: float
    scale: Scale
    runs: tuple[int, int]
    paired: bool
    by_seeds: Variance  # of the difference; more seeds would remove it
    by_sentences: Variance  # no number of seeds removes it
    by_bootstrap: float  # all the variance from sentences, with the part that `by_seeds` holds
    levels: Levels
    # As one part of a verdict, it gives no advice, and a small gain is `better`, not `equivalent`.
    in_verdict: bool = False

    @property
    def difference(self) -> float:
        return self.a - self.b if abs(self.a - self.b) > 1e-12 else 0.0

    @cached_property
    def variance(self) -> Variance:
        return _summed([self.by_seeds, self.by_sentences])

    @property
    def _estimates(self) -> tuple[Variance, Variance]:
        """The variance, and the bootstrap's alone. Whichever gives the wider interval counts."""
        return self.variance, Variance(self.by_bootstrap, self.by_sentences.freedom)

    @cached_property
    def gains(self) -> tuple[float, float, float]:
        """The difference and the ends of its interval, turned so that more is better for a."""
        gain = self.difference if self.scale.higher_is_better else -self.difference
        reaches = [
            -stdtrit(freedom, self.levels) * value**0.5 for value, freedom in self._estimates
        ]
        below, above = np.max(reaches, axis=0)
        return gain, float(gain - below), float(gain + above)

    @property
    def low(self) -> float:
        return self.gains[1] if self.scale.higher_is_better else -self.gains[2]

    @property
    def high(self) -> float:
        return self.gains[2] if self.scale.higher_is_better else -self.gains[1]

    @property
    def p(self) -> float:
        gain = self.gains[0]
        tail = max(
            stdtr(freedom, -abs(gain) / variance**0.5) if variance else float(not gain)
            for variance, freedom in self._estimates
        )
        return min(1.0, float(ALPHA * tail / (self.levels.gain if gain > 0 else self.levels.bound)))

    @property
    def shows_gain(self) -> bool:
        return self.gains[1] > 0

    @property
    def shows_loss(self) -> bool:
        return self.gains[2] < 0

    @property
    def bounds_gain(self) -> bool:
        """Whether any gain is too small to matter."""
        return self.gains[2] < self.scale.margin

    @property
    def is_within_margin(self) -> bool:
        """Whether any gain, and any loss, is too small to matter."""
        return self.bounds_gain and self.gains[1] > -self.scale.margin

    @property
    def verdict(self) -> str:
        side = "better" if self.shows_gain else "worse" if self.shows_loss else None
        if self.is_within_margin and not (self.in_verdict and side):
            return "equivalent"
        if not side and self.in_verdict and self.bounds_gain:
            return "no_gain"
        return side or "inconclusive"

    @property
    def reading(self) -> str:
        """Return `verdict` in words for a person. They agree with any mark of significance."""
        if self.is_within_margin and self.shows_gain:
            return "better, by less than the margin"
        if self.is_within_margin and self.shows_loss:
            return "worse, by less than the margin"
        return "no gain that matters" if self.verdict == "no_gain" else self.verdict

    @property
    def too_few(self) -> str:
        """What it has too few of to tell anything, if it is so: seeds or sentences."""
        if self.verdict != "inconclusive" or self.bounds_gain:
            return ""
        if self.by_sentences.freedom + 1 < FEWEST_SENTENCES:
            return "sentences"
        return "seeds" if self.variance.freedom < LEAST_FREEDOM else ""

    def _with_interval(self, start: str, low: float, high: float) -> str:
        if self.too_few:
            return f"{start} (too few {self.too_few} to tell)"
        # An end that rounds to zero keeps its sign, which says whether zero is inside.
        ends = (f"{end or 0.0:+.{self.scale.digits}f}" for end in (low, high))
        return f"{start} [{', '.join(ends)}]"

    @property
    def difference_text(self) -> str:
        return self._with_interval(self.scale.signed(self.difference), self.low, self.high)

    @property
    def in_full(self) -> str:
        """The difference with its interval and p, for a reader who has only this comparison."""
        if self.too_few:
            return self.difference_text
        start = f"{self.scale.signed(self.difference)}, 95% interval"
        return f"{self._with_interval(start, self.low, self.high)}, p = {self.p:.2g}"

    @property
    def gain_text(self) -> str:
        """With its unit. Where lower is better, a fall counts as a gain."""
        (gain, least, most), scale = self.gains, self.scale
        unit = scale.label if scale.higher_is_better else f"in lower {scale.label}"
        return self._with_interval(f"{scale.signed(gain)} {unit}", least, most)

    def reversed(self) -> "Comparison":
        """The same interval, for b against a."""
        levels = Levels(self.levels.bound, self.levels.gain)
        return replace(self, a=self.b, b=self.a, runs=self.runs[::-1], levels=levels)

    def with_seeds(self, seeds: int, levels: Levels) -> "Comparison":
        """What it would be if this many seeds a side gave the same estimates."""
        now, (variance, freedom) = min(self.runs), self.by_seeds
        by_seeds = Variance(variance * now / seeds, freedom * (seeds - 1) / (now - 1))
        lasting = self.by_sentences.value
        by_bootstrap = lasting + (self.by_bootstrap - lasting) * now / seeds
        return replace(
            self, runs=(seeds, seeds), by_seeds=by_seeds, by_bootstrap=by_bootstrap, levels=levels
        )

    @cached_property
    def seeds_needed(self) -> int | None:
        """On each side, to settle it. None if no likely number would."""
        if self.verdict != "inconclusive":
            return min(self.runs)
        if 1 in self.runs or self.in_verdict:
            return None
        return likely_seeds(
            min(self.runs), lambda n: self.with_seeds(n, self.levels).verdict != "inconclusive"
        )

    @property
    def note(self) -> str:
        if self.runs == (1, 1):
            return "One seed a side: this holds for these two models only."
        if 1 in self.runs:
            return "One side has a single seed: this holds for that model only."
        if self.verdict != "inconclusive" or self.in_verdict:
            return ""
        if self.seeds_needed is None:
            return "More seeds are unlikely to settle this. More test sentences might."
        return f"A new run of about {self.seeds_needed} seeds a side would probably settle this."

    def to_json(self) -> dict[str, Any]:
        names = "a b difference low high p runs seeds_needed paired verdict note".split()  # noqa: SIM905
        scale = {"margin": self.scale.margin, "higher_is_better": self.scale.higher_is_better}
        return {name: getattr(self, name) for name in names} | scale


def likely_seeds(present: int, is_settled_by: Callable[[int], bool]) -> int | None:
    """The fewest seeds, above those that there are, that settle a question."""
    return next((seeds for seeds in SEED_COUNTS if seeds > present and is_settled_by(seeds)), None)


def compare(
    a: Resampled,
    rivals: Sequence[Resampled],
    scale: Scale,
    paired: bool = False,
    levels: Levels = Levels(),  # noqa: B008
    pool: Variance | None = None,
) -> Comparison:
    """Compare `a` with one rival, or with the mean of several.

    `paired` is for runs that belong together, row by row. `pool` is the `pooled_variance` of all
    the systems of an experiment, these among them.
    """
    weighted = [(1.0, a), *((-1 / len(rivals), rival) for rival in rivals)]
    sides = [Resampled(w * side.scores, w * side.draws, a.sentences) for w, side in weighted]
    sampling = float(np.sum([side.draws.mean(0) for side in sides], axis=0).var(ddof=1))
    if paired:
        scores = np.sum([side.scores for side in sides], axis=0)
        sides = [Resampled(scores, np.sum([side.draws for side in sides], axis=0), a.sentences)]
    sides = [side for side in sides if len(side) > 1]
    by_seeds = _summed([Variance(s.scores.var(ddof=1) / len(s), len(s) - 1) for s in sides])
    if pool and all(len(side) > 1 for _, side in weighted):
        share = sum(weight**2 / len(side) for weight, side in weighted)
        by_seeds = _with_pool(by_seeds, Variance(share * pool.value, pool.freedom))
    counted = sum(side.disagreement / len(side) for side in sides)
    return Comparison(
        a=float(a.scores.mean()),
        b=float(np.mean([rival.scores.mean() for rival in rivals])),
        scale=scale,
        runs=(len(a), min(map(len, rivals))),
        paired=paired,
        by_seeds=by_seeds,
        by_sentences=Variance(max(0.0, sampling - counted), max(1, a.sentences - 1)),
        by_bootstrap=sampling if sampling > NO_VARIANCE else 0.0,
        levels=levels,
    )


def _with_pool(own: Variance, pooled: Variance) -> Variance:
    """The pool alone would understate a noisy system's variance. So it only keeps a lucky estimate
    from being too small, and lends half of its further degrees of freedom."""
    if pooled.freedom <= own.freedom:
        return own
    return Variance(max(own.value, pooled.value), (own.freedom + pooled.freedom) / 2)


def compare_runs(
    a: Runs,
    rivals: Sequence[Runs],
    scale: Scale,
    paired: bool = False,
    levels: Levels = Levels(),  # noqa: B008
    pool: Variance | None = None,
) -> Comparison | None:
    """`compare`, on the sentences that every run answered. None where nothing can be said: most
    sentences failed, all share one image, or the systems count other tokens."""
    sides = [a, *rivals]
    if len({side.counts.shape[2] for side in sides}) > 1:
        return None
    kept = np.logical_and.reduce([side.answered for side in sides])
    if 2 * kept.sum() < len(kept):
        return None
    sides = [side.on(kept) for side in sides]
    if scale.is_per_token and len({tuple(side.counts[0, 0, :, 1]) for side in sides}) > 1:
        return None
    first, *others = (side.resampled for side in sides)
    return compare(first, others, scale, paired, levels, pool) if first.sentences > 1 else None


def mean_interval(runs: Resampled) -> tuple[float, float, float]:
    """The mean score, and its 95% interval."""
    zero = Resampled(np.zeros(1), np.zeros((1, DRAWS)), runs.sentences)
    found = compare(runs, [zero], Scale("", 0))
    return found.a, found.low, found.high


def holm(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Correct each p for the number of comparisons, and widen each interval to agree with it."""
    corrected, highest = list(comparisons), 0.0
    for rank, index in enumerate(np.argsort([comparison.p for comparison in comparisons])):
        found, left = comparisons[index], len(comparisons) - rank
        highest = max(highest, found.p * left)
        factor = highest / found.p if found.p else left
        corrected[index] = replace(found, levels=Levels(*(end / factor for end in found.levels)))
    return corrected
