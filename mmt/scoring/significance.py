"""Comparing systems, counting both sources of chance once: seeds and test sentences.

The variance between seeds already holds the runs' disagreement on single sentences. So only the
rest of a paired bootstrap's variance is added to it, in a Welch t interval. A handful of seeds is
too few to permute or resample. It can also tie by chance, so no interval is narrower than that of
the bootstrap alone.

Every interval in the project comes from `compare`, as a `Comparison`. Its *difference* is the first
system's score minus the second's. Its *gain* is that difference turned so that more is better for
the first system, which matters for metrics such as NLL and TER, where lower is better.

A *run* is a system with one seed, and a *side* is one system's runs. A *rival* is the system that
the first is compared with. The *margin* is the smallest gain that matters. A *verdict* joins a
model's comparisons with several rivals, to say whether the model gains from its image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from mmt.scoring.bootstrap import DRAWS, Resampled, Runs

ALPHA = 0.05  # the chance that an interval misses the truth, at its two ends together
MARGINS = {"bleu": 0.5, "nll": 0.01}  # the smallest gains that matter, by default
# A difference or a variance below these is only rounding.
NO_DIFFERENCE = 1e-12
NO_VARIANCE = 1e-24
# With less than these, an inconclusive interval is too wide to be worth showing.
LEAST_FREEDOM = 3
FEWEST_SENTENCES = 10
SEED_COUNTS = (*range(2, 21), 25, 30, 40, 50, 75, 100)  # that advice on more seeds chooses from


@dataclass(frozen=True)
class Scale:
    """How a metric's scores are compared and shown."""

    label: str
    margin: float  # the smallest gain that matters
    higher_is_better: bool = True
    digits: int = 2  # after the decimal point
    is_per_token: bool = False  # If so, two systems compare only where their tokens are the same.

    def signed(self, figure: float) -> str:
        """Write a number with its sign. A number that rounds to zero gets a plus."""
        return f"{figure:+z.{self.digits}f}"


class Levels(NamedTuple):
    """The chance that each end of a gain's interval may be wrong."""

    gain: float = ALPHA / 2  # of the lower end, which shows a gain by lying above zero
    bound: float = ALPHA / 2  # of the upper end, which rules out any larger gain


USUAL_LEVELS = Levels()


class Variance(NamedTuple):
    """An estimate of a variance."""

    value: float
    freedom: float  # its degrees of freedom


class GainInterval(NamedTuple):
    """A gain, with the ends of its interval. More is better, whatever the metric."""

    estimate: float
    low: float
    high: float


class Standing(StrEnum):
    """How the first system of a comparison stands against the second."""

    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"  # Any gain or loss is within the margin.
    NO_GAIN = "no_gain"  # Any gain is within the margin, but a loss may not be.
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Comparison:
    """Two systems' mean scores in one metric, and how far chance may have moved their difference.

    All else is derived from the interval, so p is below 0.05 just when that excludes zero.
    """

    a: float  # the first system's score
    b: float  # the second's
    scale: Scale
    runs: tuple[int, int]  # the number on each side
    paired: bool  # whether the runs were compared one by one
    by_seeds: Variance  # the part of the difference's variance that more seeds would remove
    by_sentences: Variance  # the part that no number of seeds removes
    by_bootstrap: float  # all the variance from sentences, with the part that `by_seeds` holds
    levels: Levels
    # A verdict asks only whether there is a gain. So as one of its parts, a comparison calls a
    # small gain `better` and not `equivalent`, and leaves any advice on seeds to the verdict.
    in_verdict: bool = False

    # The interval

    @property
    def difference(self) -> float:
        """The first system's score minus the second's, or zero if only rounding parts them."""
        difference = self.a - self.b
        return difference if abs(difference) > NO_DIFFERENCE else 0.0

    @cached_property
    def variance(self) -> Variance:
        """The variance of the difference, from seeds and sentences together."""
        return _variance_of_sum([self.by_seeds, self.by_sentences])

    @property
    def _variance_estimates(self) -> tuple[Variance, Variance]:
        """The whole variance, and the bootstrap's alone. The wider interval of the two counts."""
        return self.variance, Variance(self.by_bootstrap, self.by_sentences.freedom)

    @cached_property
    def gain(self) -> GainInterval:
        """The difference and its interval, turned so that more is better for the first system."""
        estimate = self.difference if self.scale.higher_is_better else -self.difference
        half_widths = []  # for each estimate of the variance, those below and above the gain
        for variance in self._variance_estimates:
            t_quantiles = -stdtrit(variance.freedom, self.levels)
            half_widths.append(t_quantiles * variance.value**0.5)
        below, above = np.max(half_widths, axis=0)
        return GainInterval(estimate, float(estimate - below), float(estimate + above))

    @property
    def low(self) -> float:
        """The lower end of the interval of the difference."""
        return self.gain.low if self.scale.higher_is_better else -self.gain.high

    @property
    def high(self) -> float:
        """The upper end of the interval of the difference."""
        return self.gain.high if self.scale.higher_is_better else -self.gain.low

    @property
    def p(self) -> float:
        """The two-sided p-value, with any correction that made `levels` stricter than usual."""
        estimate = self.gain.estimate
        tail = max(_tail_beyond(estimate, variance) for variance in self._variance_estimates)
        level = self.levels.gain if estimate > 0 else self.levels.bound
        return min(1.0, float(ALPHA * tail / level))

    # What the interval shows

    @property
    def shows_gain(self) -> bool:
        """Whether the first system is significantly better: the whole interval is above zero."""
        return self.gain.low > 0

    @property
    def shows_loss(self) -> bool:
        """Whether the first system is significantly worse: the whole interval is below zero."""
        return self.gain.high < 0

    @property
    def bounds_gain(self) -> bool:
        """Whether any gain is too small to matter."""
        return self.gain.high < self.scale.margin

    @property
    def is_within_margin(self) -> bool:
        """Whether any gain, and any loss, is too small to matter."""
        return self.bounds_gain and self.gain.low > -self.scale.margin

    @property
    def verdict(self) -> Standing:
        """How the first system stands, as JSON and CSV files give it."""
        if self.is_within_margin and not self.in_verdict:
            return Standing.EQUIVALENT
        if self.shows_gain:
            return Standing.BETTER
        if self.shows_loss:
            return Standing.WORSE
        if self.is_within_margin:
            return Standing.EQUIVALENT
        if self.bounds_gain and self.in_verdict:
            return Standing.NO_GAIN
        return Standing.INCONCLUSIVE

    @property
    def is_settled(self) -> bool:
        """Whether the interval gives an answer, so that no more seeds are needed."""
        return self.verdict != Standing.INCONCLUSIVE

    @property
    def too_few(self) -> str:
        """What there are too few of to tell anything: "seeds", "sentences", or else "".

        An inconclusive interval is then too wide to be worth showing, and the text says this
        instead.
        """
        if self.is_settled or self.bounds_gain:
            return ""
        sentences = self.by_sentences.freedom + 1
        if sentences < FEWEST_SENTENCES:
            return "sentences"
        if self.variance.freedom < LEAST_FREEDOM:
            return "seeds"
        return ""

    # Other forms of the same comparison

    def reversed(self) -> "Comparison":
        """Return the same interval, for the second system against the first."""
        levels = Levels(gain=self.levels.bound, bound=self.levels.gain)
        return replace(self, a=self.b, b=self.a, runs=self.runs[::-1], levels=levels)

    def with_seeds(self, seeds: int, levels: Levels) -> "Comparison":
        """Predict the comparison at this many seeds a side, if its estimates stayed the same.

        Advice on how many seeds to add rests on this. Only the variance from seeds shrinks.
        """
        present = min(self.runs)
        by_seeds = Variance(
            value=self.by_seeds.value * present / seeds,
            freedom=self.by_seeds.freedom * (seeds - 1) / (present - 1),
        )
        lasting = self.by_sentences.value
        by_bootstrap = lasting + (self.by_bootstrap - lasting) * present / seeds
        return replace(
            self, runs=(seeds, seeds), by_seeds=by_seeds, by_bootstrap=by_bootstrap, levels=levels
        )

    @cached_property
    def seeds_needed(self) -> int | None:
        """The number of seeds a side that would settle the comparison, or its own if it is settled.

        It is None if a side has one run, if the comparison is part of a verdict, which gives its
        own advice, or if no number in SEED_COUNTS would do.
        """
        if self.is_settled:
            return min(self.runs)
        if 1 in self.runs or self.in_verdict:
            return None

        def is_settled_by(seeds: int) -> bool:
            return self.with_seeds(seeds, self.levels).is_settled

        return likely_seeds(min(self.runs), is_settled_by)

    # In words

    @property
    def reading(self) -> str:
        """The standing in words for a person.

        A significant difference within the margin is called better or worse, and not equivalent, so
        that the words agree with a table's mark of significance.
        """
        if self.is_within_margin and self.shows_gain:
            return "better, by less than the margin"
        if self.is_within_margin and self.shows_loss:
            return "worse, by less than the margin"
        if self.verdict == Standing.NO_GAIN:
            return "no gain that matters"
        return self.verdict.value

    @property
    def difference_text(self) -> str:
        """The difference with its interval, as in `+0.52 [+0.10, +0.94]`."""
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
        """The gain with its unit and interval, as in `+0.02 in lower NLL [+0.01, +0.03]`."""
        label = self.scale.label
        unit = label if self.scale.higher_is_better else f"in lower {label}"
        start = f"{self.scale.signed(self.gain.estimate)} {unit}"
        return self._with_interval(start, self.gain.low, self.gain.high)

    def _with_interval(self, start: str, low: float, high: float) -> str:
        """Add an interval to the text `start`, or else say why there is none worth showing."""
        if self.too_few:
            return f"{start} (too few {self.too_few} to tell)"
        # An end that rounds to zero keeps its sign, which says whether zero is inside.
        # Only an exact -0.0 loses it.
        ends = [f"{end or 0.0:+.{self.scale.digits}f}" for end in (low, high)]
        return f"{start} [{', '.join(ends)}]"

    @property
    def note(self) -> str:
        """A sentence on the limits of the comparison or on what would settle it, or ""."""
        if self.runs == (1, 1):
            return "One seed a side: this holds for these two models only."
        if 1 in self.runs:
            return "One side has a single seed: this holds for that model only."
        if self.is_settled or self.in_verdict:
            return ""
        if self.seeds_needed is None:
            return "More seeds are unlikely to settle this. More test sentences might."
        return f"A new run of about {self.seeds_needed} seeds a side would probably settle this."

    def to_json(self) -> dict[str, Any]:
        """Return the documented fields of a comparison, as `verdicts.json` and `--json` give."""
        return {
            "a": self.a,
            "b": self.b,
            "difference": self.difference,
            "low": self.low,
            "high": self.high,
            "p": self.p,
            "runs": self.runs,
            "seeds_needed": self.seeds_needed,
            "paired": self.paired,
            "verdict": self.verdict.value,
            "note": self.note,
            "margin": self.scale.margin,
            "higher_is_better": self.scale.higher_is_better,
        }


def likely_seeds(present: int, is_settled_by: Callable[[int], bool]) -> int | None:
    """Return the fewest seeds above `present` that settle a question, for advice to the user.

    Only the numbers in SEED_COUNTS are tried. Return None if none of them is enough.
    """
    for seeds in SEED_COUNTS:
        if seeds > present and is_settled_by(seeds):
            return seeds
    return None


def compare_runs(
    a: Runs,
    rivals: Sequence[Runs],
    scale: Scale,
    paired: bool = False,
    levels: Levels = USUAL_LEVELS,
    pool: Variance | None = None,
) -> Comparison | None:
    """Resample the systems on the sentences that every run answered, and `compare` them.

    Return None where nothing can be said: most sentences failed, all share one image, or the
    systems were scored on other sentences or other tokens.
    """
    sides = [a, *rivals]
    sentence_counts = {side.counts.shape[2] for side in sides}
    if len(sentence_counts) > 1:
        return None
    answered = np.logical_and.reduce([side.answered for side in sides])
    if 2 * answered.sum() < len(answered):
        return None
    sides = [side.on(answered) for side in sides]
    if scale.is_per_token and not _have_same_tokens(sides):
        return None

    resampled = [side.resampled for side in sides]
    if resampled[0].sentences <= 1:
        return None
    return compare(resampled[0], resampled[1:], scale, paired, levels, pool)


def _have_same_tokens(sides: Sequence[Runs]) -> bool:
    """Return whether the systems cut each reference into the same number of tokens.

    A score for each token, such as NLL, cannot be compared otherwise. That number is a sentence's
    second count, and is the same in all of a system's runs.
    """
    token_counts = {tuple(side.counts[0, 0, :, 1]) for side in sides}
    return len(token_counts) == 1


def compare(
    a: Resampled,
    rivals: Sequence[Resampled],
    scale: Scale,
    paired: bool = False,
    levels: Levels = USUAL_LEVELS,
    pool: Variance | None = None,
) -> Comparison:
    """Compare `a` with one rival, or with the mean of several.

    `paired` is for runs that belong together, row by row. `pool` is the `pooled_variance` of all
    the systems of a verdict, these among them.
    """
    # The difference is a sum of terms: +1 times `a`, and -1/k times each of k rivals.
    sides = [a, *rivals]
    weights = [1.0] + [-1 / len(rivals)] * len(rivals)
    terms = []
    for weight, side in zip(weights, sides, strict=True):
        terms.append(Resampled(weight * side.scores, weight * side.draws, a.sentences))

    resampled_differences = np.sum([term.draws.mean(0) for term in terms], axis=0)  # (DRAWS,)
    by_bootstrap = float(resampled_differences.var(ddof=1))

    if paired:
        terms = [_summed_run_by_run(terms)]
    varying_terms = [term for term in terms if len(term) > 1]  # One run shows no variance.
    by_seeds = _variance_of_sum([_variance_of_mean(term.scores) for term in varying_terms])
    if pool and all(len(side) > 1 for side in sides):
        share = sum(weight**2 / len(side) for weight, side in zip(weights, sides, strict=True))
        by_seeds = _with_pool(by_seeds, Variance(share * pool.value, pool.freedom))

    counted_in_seeds = sum(term.disagreement / len(term) for term in varying_terms)
    by_sentences = Variance(max(0.0, by_bootstrap - counted_in_seeds), max(1, a.sentences - 1))
    return Comparison(
        a=float(a.scores.mean()),
        b=float(np.mean([rival.scores.mean() for rival in rivals])),
        scale=scale,
        runs=(len(a), min(len(rival) for rival in rivals)),
        paired=paired,
        by_seeds=by_seeds,
        by_sentences=by_sentences,
        by_bootstrap=by_bootstrap if by_bootstrap > NO_VARIANCE else 0.0,
        levels=levels,
    )


def mean_interval(runs: Resampled) -> tuple[float, float, float]:
    """Return a system's mean score, and the two ends of its 95% interval.

    The system is compared with a constant zero, so its interval counts seeds and sentences just as
    that of a difference does.
    """
    zero = Resampled(np.zeros(1), np.zeros((1, DRAWS)), runs.sentences)
    against_zero = compare(runs, [zero], Scale(label="", margin=0))
    return against_zero.a, against_zero.low, against_zero.high


def holm(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Apply Holm's correction for the number of comparisons, and widen each interval to agree."""
    corrected = list(comparisons)
    from_smallest_p = np.argsort([comparison.p for comparison in comparisons])
    corrected_p = 0.0
    for rank, index in enumerate(from_smallest_p):
        comparison = comparisons[index]
        remaining = len(comparisons) - rank
        corrected_p = max(corrected_p, comparison.p * remaining)
        # Dividing the levels by some factor multiplies p by it.
        factor = corrected_p / comparison.p if comparison.p else remaining
        levels = Levels(comparison.levels.gain / factor, comparison.levels.bound / factor)
        corrected[index] = replace(comparison, levels=levels)
    return corrected


def pooled_variance(scores: Sequence[np.ndarray], paired: bool) -> Variance | None:
    """Estimate the variance of one run from several systems, each given as its runs' scores.

    If `paired`, what a seed does to them all is taken out. Return None if there are too few runs.
    """
    residuals = [of_system - of_system.mean() for of_system in scores]
    freedom = sum(len(of_system) - 1 for of_system in scores)
    if paired:
        seed_effects = np.mean(residuals, axis=0)
        residuals = [residual - seed_effects for residual in residuals]
        freedom -= len(seed_effects) - 1
    if not freedom:
        return None
    squares = sum(float(np.square(residual).sum()) for residual in residuals)
    return Variance(squares / freedom, freedom)


def _with_pool(of_pair: Variance, pooled: Variance) -> Variance:
    """Steady two systems' estimate of the variance between seeds with that of all the systems.

    The pool alone would understate a noisy system's variance. So it only keeps a lucky estimate
    from being too small, and lends half of its further degrees of freedom.
    """
    if pooled.freedom <= of_pair.freedom:
        return of_pair
    return Variance(max(of_pair.value, pooled.value), (of_pair.freedom + pooled.freedom) / 2)


def _summed_run_by_run(terms: Sequence[Resampled]) -> Resampled:
    """Add up the terms of a difference within each set of paired runs.

    What a seed does to all its runs then cancels, and does not count as variance.
    """
    scores = np.sum([term.scores for term in terms], axis=0)
    draws = np.sum([term.draws for term in terms], axis=0)
    return Resampled(scores, draws, terms[0].sentences)


def _variance_of_mean(scores: np.ndarray) -> Variance:
    """Estimate the variance of the mean of these runs' scores, from their spread."""
    return Variance(scores.var(ddof=1) / len(scores), len(scores) - 1)


def _variance_of_sum(parts: Sequence[Variance]) -> Variance:
    """Add the variances of independent figures, with Satterthwaite's degrees of freedom."""
    total = sum(part.value for part in parts)
    if total <= NO_VARIANCE:
        return Variance(0.0, max((part.freedom for part in parts), default=1.0))
    inverse_freedom = sum((part.value / total) ** 2 / part.freedom for part in parts)
    return Variance(total, 1 / inverse_freedom)


def _tail_beyond(estimate: float, variance: Variance) -> float:
    """Return the one-sided chance of an estimate this far from zero, if the truth is zero."""
    if not variance.value:
        return 0.0 if estimate else 1.0
    return stdtr(variance.freedom, -abs(estimate) / variance.value**0.5)
