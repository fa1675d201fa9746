"""The verdict on a system that was not trained here, from its figures with each kind of image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmt.scoring.gain import gain_figures, gain_of, gain_words
from mmt.scoring.significance import ALPHA, Comparison, Levels, compare, resample

WRONG, NONE, BLANK, NOISE = "wrong images", "no image", "a blank image", "a noise image"
TEXT_ONLY = "text-only"  # another model, whose runs are not paired with the system's
DEPENDS, IGNORES, UNCLEAR = (
    "depends on the image",
    "ignores the image",
    "no dependence on the image shown",
)
PROVES = (
    "This is about what the system does with an image as it translates. It does not show whether "
    "training with images made it better than a tuned text-only model, or one trained on noise, "
    "would be. A wrong or missing image may also harm a model just by being unexpected, and the "
    "test sentences may have been among its training data."
)


@dataclass(frozen=True)
class Measured:
    """One metric's counts. A sentence that failed has a row of zeros."""

    name: str
    statistic: Callable[[np.ndarray], np.ndarray]
    higher_is_better: bool
    margin: float
    digits: int
    right: np.ndarray  # (runs, sentences, C)
    others: Mapping[str, np.ndarray]  # by rival, (runs, shuffles, sentences, C)

    def answered(self, rival: str) -> np.ndarray:
        every = np.concatenate([self.right, *self.others[rival]])
        return np.asarray(np.all(every.any(-1), axis=0))

    def against(
        self, rival: str, images: Sequence[str] | None, levels: Levels, in_verdict: bool = True
    ) -> Comparison | None:
        """A run's shuffles are averaged. None if most sentences failed on either side."""
        kept = self.answered(rival)
        groups = np.asarray(images)[kept].tolist() if images else np.flatnonzero(kept).tolist()
        if 2 * kept.sum() < len(kept) or len(set(groups)) < 2:
            return None
        other = self.others[rival][:, :, kept]
        a = resample(self.right[:, kept], self.statistic, groups)
        b = resample(other.reshape(-1, *other.shape[2:]), self.statistic, groups)
        return compare(
            a,
            b.grouped(len(other)),
            self.margin,
            self.higher_is_better,
            paired=rival != TEXT_ONLY,
            levels=levels,
            in_verdict=in_verdict,
        )

    def figures(self, row: Comparison) -> str:
        return gain_figures(row, self.name, self.digits)


@dataclass
class Verdict:
    primary: Measured
    sensing: Measured  # that `dependence` is judged on
    rivals: list[str]  # those that decide `gain`
    digits: dict[str, int]  # by metric
    dependence: Comparison | None = None
    comparisons: dict[str, dict[str, Comparison]] = field(default_factory=dict)  # by rival, metric
    gaps: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def withhold(self, cause: str) -> None:
        """Say nothing that rests on the translations."""
        self.gaps.append(cause)
        if self.sensing is self.primary:
            self.dependence = None

    @property
    def rows(self) -> dict[str, Comparison]:
        found = {rival: self.comparisons[rival].get(self.primary.name) for rival in self.rivals}
        return {rival: row for rival, row in found.items() if row}

    @property
    def gain(self) -> str:
        return "incomplete" if self.gaps else gain_of(self.rows, {*self.rivals} - {WRONG})

    @property
    def dependence_words(self) -> str:
        if self.dependence is None:
            return "not audited"
        if self.dependence.verdict == "better":
            return DEPENDS
        # Translations may change a great deal and score the same, but probabilities cannot.
        is_flat = self.sensing is not self.primary and self.dependence.verdict == "equivalent"
        is_same = (self.sensing.others[WRONG] == self.sensing.right[:, None]).all()
        return IGNORES if is_flat or is_same else UNCLEAR

    @property
    def sentence(self) -> str:
        cost = self.dependence and f" ({self.sensing.figures(self.dependence)} over wrong ones)"
        clauses = [f"{self.dependence_words}{cost or ''}; {self._gain_words()}"]
        clauses += [f"Note: {'; '.join(self.caveats)}"] * bool(self.caveats)
        return ". ".join(clauses + [self.next_step] * (self.gain == "inconclusive"))

    @property
    def next_step(self) -> str:
        runs = " or more runs" * any(max(row.runs) > 1 for row in self.rows.values())
        return f"More sentences{runs} would narrow this, and more shuffles hardly would"

    def _gain_words(self) -> str:
        if self.gaps:
            return f"the verdict is incomplete: {'; '.join(self.gaps)}"
        baselines, metric = {*self.rivals} - {WRONG}, self.primary
        return gain_words(self.rows, baselines, metric.name, metric.digits)

    def to_json(self) -> dict[str, Any]:
        def row(metric: str, found: Comparison) -> dict[str, Any]:
            return {"metric": metric.lower()} | found.to_json() | {"note": "", "seeds_needed": None}

        return {
            "gain": self.gain,
            "dependence": self.dependence
            and row(self.sensing.name, self.dependence) | {"says": self.dependence_words},
            "sentence": self.sentence,
            "limits": PROVES,
            "comparisons": [
                {"against": rival, "decides": found is self.rows.get(rival)} | row(metric, found)
                for rival, by_metric in self.comparisons.items()
                for metric, found in by_metric.items()
            ],
        }


def judge(
    primary: Measured,
    nll: Measured | None = None,
    further: Sequence[Measured] = (),
    images: Sequence[str] | None = None,
) -> Verdict:
    """A blank image stands in for none, where the system cannot do without one."""
    baselines = [rival for rival in (TEXT_ONLY, NONE) if rival in primary.others]
    rivals = [*(baselines or [BLANK] * (BLANK in primary.others)), WRONG]
    every = [each for each in (primary, *further, nll) if each]
    verdict = Verdict(primary, nll or primary, rivals, {each.name: each.digits for each in every})
    verdict.dependence = verdict.sensing.against(
        WRONG, images, Levels(), in_verdict=verdict.sensing is primary
    )
    bounding = Levels(ALPHA / 2, ALPHA / 2 / len(rivals))  # a bound on any one of them will do
    for rival in primary.others:
        found = {
            each.name: each.against(rival, images, bounding if rival in rivals else Levels())
            for each in every
            if rival in each.others
        }
        verdict.comparisons[rival] = {name: row for name, row in found.items() if row}
        if lost := int((~primary.answered(rival)).sum()):
            share = f"{lost:,} of {primary.right.shape[1]:,}"
            told = f"{share} sentences failed with the right image or with {rival}"
            if rival in rivals and not found[primary.name]:
                verdict.gaps.append(told)
            elif rival in rivals:
                verdict.caveats.append(f"{told}, and are left out of that comparison")
    if len(rivals) == 1:
        verdict.gaps.append("there is no text-only output to compare with")
    elif len(verdict.rows) < len(rivals) and not verdict.gaps:
        verdict.gaps.append("one image is too few to compare on")
    is_zero = not primary.statistic(primary.right.sum(1)).any()
    if is_zero and primary.higher_is_better and not verdict.gaps:
        verdict.withhold(f"its {primary.name} is 0, so it does not translate at all")
    if TEXT_ONLY in verdict.rows and 1 in verdict.rows[TEXT_ONLY].runs:
        verdict.caveats.append("with one run on a side, this holds for these trained models only")
    return verdict
