"""Draw the verdict on a fixed system from its scores with each kind of image.

A *fixed* system is a finished one that is only audited. No copy of it was retrained on noise or on
shuffled images, so it is compared with itself. Its *rivals* are the same system given wrong images
or none, and any text-only model that the user supplies. The *verdict* says whether it does better
with the right image, and whether it depends on the image. The verdict's `rows` hold the deciding
comparison with each rival, and its `gaps` say what it needs and lacks.

*Counts* are a metric's numbers for each sentence, whose sums give the score. `stored.py` gathers
them, and `false_gains.py` checks the verdict that `judge` draws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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
    dependence_of,
    levels_against,
)

READ_THEM = "Read its translations to see why it failed, and change the prompt"
ADD_BASELINE = "Give --text-only, and also --noise and --shuffled to learn whether it gains"


@dataclass(frozen=True)
class CountsByImage:
    """A system's counts in one metric: with the right images, and for each rival."""

    scale: Scale
    right: Runs
    others: Mapping[str, Runs]  # by rival

    def against(self, rival: str, levels: Levels) -> Comparison | None:
        """Compare the right images with one rival. Return None if too little is left to compare."""
        # Text-only is another model. Every other rival is made of the very same runs.
        is_paired = rival != TEXT_ONLY
        comparison = compare_runs(self.right, [self.others[rival]], self.scale, is_paired, levels)
        if comparison is None:
            return None
        return replace(comparison, in_verdict=True)


@dataclass(frozen=True)
class Judgement:
    """The verdict on a fixed system, with every comparison that was made for it."""

    verdict: Verdict
    comparisons: dict[str, list[Comparison]]  # by rival, one for each metric
    dependence_rests_on_translations: bool  # as it does if the system gives no probabilities

    def withhold(self, cause: str) -> None:
        """Make the verdict incomplete, because `cause` shows that the translations mislead.

        What it says of dependence is taken back too, unless that was read from probabilities.
        """
        self.verdict.gaps.append(Gap(cause, READ_THEM))
        if self.dependence_rests_on_translations:
            self.verdict.dependence = Dependence.NOT_AUDITED
            self.verdict.cost = None


def judge(metrics: Sequence[CountsByImage]) -> Judgement:
    """Judge a fixed system. The first metric decides whether it does better with its image.

    Whether it depends on the image is read from NLL if that is among the metrics, since
    probabilities show far smaller effects than translations do.
    """
    primary = metrics[0]
    rivals = _deciding_rivals(primary)
    comparisons = {rival: _compare_with(rival, metrics, rivals) for rival in primary.others}

    verdict = Verdict()
    for rival in rivals:
        if comparison := _in_metric(comparisons[rival], primary):
            verdict.rows[rival] = comparison

    in_nll = [metric for metric in metrics if metric.scale.is_per_token]  # Only NLL is per token.
    most_sensitive = in_nll[0] if in_nll else primary
    is_unchanged = bool((most_sensitive.others[WRONG].counts == most_sensitive.right.counts).all())
    verdict.cost = _in_metric(comparisons[WRONG], most_sensitive)
    verdict.dependence = dependence_of(verdict.cost, is_unchanged)

    _note_failed_sentences(verdict, primary, rivals)
    _note_limits(verdict, rivals)
    return Judgement(
        verdict, comparisons, dependence_rests_on_translations=most_sensitive is primary
    )


def _deciding_rivals(primary: CountsByImage) -> list[str]:
    """List the rivals that the right images must beat: text-only, no image and wrong images.

    The first two count only if they were measured. If neither was, a blank image stands in for
    them, as for a system that cannot translate without an image.
    """
    baselines = [rival for rival in (TEXT_ONLY, NONE) if rival in primary.others]
    if not baselines and BLANK in primary.others:
        baselines = [BLANK]
    return [*baselines, WRONG]


def _compare_with(
    rival: str, metrics: Sequence[CountsByImage], deciding: list[str]
) -> list[Comparison]:
    """Compare the right images with one rival, in every metric that it was measured in.

    The rivals in `deciding` share the verdict's allowed error. Any other rival is only shown, and
    gets a plain 95% interval.
    """
    levels = Levels()
    if rival in deciding:
        levels = levels_against(rival, len(deciding), ALPHA / 2)
    comparisons = []
    for metric in metrics:
        if rival in metric.others and (comparison := metric.against(rival, levels)):
            comparisons.append(comparison)
    return comparisons


def _in_metric(comparisons: list[Comparison], metric: CountsByImage) -> Comparison | None:
    """Pick the comparison in this metric, or return None if it could not be made."""
    for comparison in comparisons:
        if comparison.scale == metric.scale:
            return comparison
    return None


def _note_failed_sentences(verdict: Verdict, primary: CountsByImage, rivals: list[str]) -> None:
    """Add to the verdict how many sentences each comparison lacks, because a run gave no answer.

    That is a caveat if the comparison was still made. Otherwise, as when more than half failed, the
    rival is not in `verdict.rows`, and it is a gap, which makes the verdict incomplete.
    """
    for rival in rivals:
        is_answered = primary.right.answered & primary.others[rival].answered
        if is_answered.all():
            continue
        share = f"{(~is_answered).sum():,} of {len(is_answered):,}"
        failed = f"{share} sentences failed with the right image or with {rival}"
        if rival in verdict.rows:
            verdict.caveats.append(f"{failed}, and are left out of that comparison")
        else:
            verdict.gaps.append(Gap(failed, READ_THEM))


def _note_limits(verdict: Verdict, rivals: list[str]) -> None:
    """Add what the verdict lacks, what it does not cover, and what would narrow it."""
    if rivals == [WRONG]:
        verdict.gaps.append(Gap("there is no text-only output to compare with", ADD_BASELINE))
    elif len(verdict.rows) < len(rivals) and not verdict.gaps:
        verdict.gaps.append(Gap("one image is too few to compare on", "Audit more sentences"))

    if TEXT_ONLY in verdict.rows and 1 in verdict.rows[TEXT_ONLY].runs:
        verdict.caveats.append("with one run on a side, this holds for these trained models only")

    has_several_runs = any(max(comparison.runs) > 1 for comparison in verdict.rows.values())
    more = "More sentences or more runs" if has_several_runs else "More sentences"
    verdict.next_step = f"{more} would narrow this, and more shuffles hardly would"
