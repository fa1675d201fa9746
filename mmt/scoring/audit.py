"""The verdict on a system that was not trained here, from its figures with each kind of image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmt.scoring.bootstrap import Runs
from mmt.scoring.significance import ALPHA, Comparison, Levels, Scale, compare_runs
from mmt.scoring.verdict import (
    BLANK,
    NONE,
    TEXT_ONLY,
    WRONG,
    Dependence,
    Gap,
    Verdict,
    levels_against,
)

PROVES = (
    "This is about what the system does with an image as it translates. It does not show whether "
    "training with images made it better than a tuned text-only model, or one trained on noise, "
    "would be. A wrong or missing image may also harm a model just by being unexpected, and the "
    "test sentences may have been among its training data."
)
READ_THEM = "Read its translations to see why it failed, and change the prompt"


@dataclass(frozen=True)
class Measured:
    """A system's runs in one metric, with the right images and by rival."""

    scale: Scale
    right: Runs
    others: Mapping[str, Runs]

    def against(self, rival: str, levels: Levels, in_verdict: bool = True) -> Comparison | None:
        paired = rival != TEXT_ONLY  # which is another model
        found = compare_runs(self.right, [self.others[rival]], self.scale, paired, levels)
        return found and replace(found, in_verdict=in_verdict)


@dataclass(frozen=True)
class Audit:
    verdict: Verdict
    comparisons: dict[str, list[Comparison]]  # by rival, one for each metric
    is_judged_on_translations: bool  # whether its dependence is, for lack of probabilities

    def withhold(self, cause: str) -> None:
        """Say nothing that rests on the translations."""
        self.verdict.gaps.append(Gap(cause, READ_THEM))
        if self.is_judged_on_translations:
            self.verdict.dependence, self.verdict.cost = Dependence.NOT_AUDITED, None

    def to_json(self) -> dict[str, Any]:
        verdict = self.verdict
        return {
            "gain": verdict.gain,
            "dependence": verdict.cost and _row(verdict.cost) | {"says": verdict.dependence},
            "sentence": verdict.sentence,
            "limits": PROVES,
            "comparisons": [
                {"against": rival, "decides": row is verdict.rows.get(rival)} | _row(row)
                for rival, rows in self.comparisons.items()
                for row in rows
            ],
        }


def _row(row: Comparison) -> dict[str, Any]:
    return {"metric": row.scale.label.lower()} | row.to_json() | {"note": "", "seeds_needed": None}


def judge_audit(metrics: Sequence[Measured]) -> Audit:
    """The first metric decides. A blank image stands in for none, where the system needs one."""
    primary = metrics[0]
    sensing = next((metric for metric in metrics if metric.scale.is_per_token), primary)
    baselines = [rival for rival in (TEXT_ONLY, NONE) if rival in primary.others]
    if not baselines and BLANK in primary.others:
        baselines = [BLANK]
    rivals = [*baselines, WRONG]

    comparisons = {}
    for rival in primary.others:
        levels = levels_against(rival, len(rivals), ALPHA / 2) if rival in rivals else Levels()
        found = (metric.against(rival, levels) for metric in metrics if rival in metric.others)
        comparisons[rival] = [row for row in found if row]
    verdict = Verdict(
        {r: row for r in rivals for row in comparisons[r] if row.scale == primary.scale}
    )
    verdict.cost = next((row for row in comparisons[WRONG] if row.scale == sensing.scale), None)
    verdict.dependence = _dependence(verdict.cost, sensing, sensing is primary)
    _add_limits(verdict, primary, rivals)

    audit = Audit(verdict, comparisons, sensing is primary)
    if not (verdict.gaps or primary.right.scores.any()) and primary.scale.higher_is_better:
        audit.withhold(f"its {primary.scale.label} is 0, so it does not translate at all")
    return audit


def _dependence(cost: Comparison | None, sensing: Measured, is_primary: bool) -> Dependence:
    if cost is None:
        return Dependence.NOT_AUDITED
    word = replace(cost, in_verdict=is_primary).verdict
    if word == "better":
        return Dependence.DEPENDS
    # Translations may change a great deal and score the same, but probabilities cannot.
    is_flat = word == "equivalent" and not is_primary
    is_same = (sensing.others[WRONG].counts == sensing.right.counts).all()
    return Dependence.IGNORES if is_flat or is_same else Dependence.UNCLEAR


def _add_limits(verdict: Verdict, primary: Measured, rivals: list[str]) -> None:
    """Add what the verdict lacks, what it does not cover, and what would narrow it."""
    for rival in rivals:
        answered = primary.right.answered & primary.others[rival].answered
        if answered.all():
            continue
        share = f"{(~answered).sum():,} of {len(answered):,}"
        failed = f"{share} sentences failed with the right image or with {rival}"
        if rival in verdict.rows:
            verdict.caveats.append(f"{failed}, and are left out of that comparison")
        else:
            verdict.gaps.append(Gap(failed, READ_THEM))
    if rivals == [WRONG]:
        verdict.gaps.append(Gap("there is no text-only output to compare with", "Give --text-only"))
    elif len(verdict.rows) < len(rivals) and not verdict.gaps:
        verdict.gaps.append(Gap("one image is too few to compare on", "Audit more sentences"))
    if TEXT_ONLY in verdict.rows and 1 in verdict.rows[TEXT_ONLY].runs:
        verdict.caveats.append("with one run on a side, this holds for these trained models only")
    has_runs = any(max(row.runs) > 1 for row in verdict.rows.values())
    more = "More sentences or more runs" if has_runs else "More sentences"
    verdict.next_step = f"{more} would narrow this, and more shuffles hardly would"
