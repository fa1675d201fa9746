"""Withholding an audit's verdict where something other than better translations may have made it.

A system can score higher with the right image just because it remarks on a wrong one, refuses to
translate with it, or fails on other sentences.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mmt.scoring.audit import Audit, Measured, judge_audit
from mmt.scoring.bootstrap import Runs
from mmt.scoring.metrics import MATCHES, OUTPUT_LENGTH, REFERENCE_LENGTH, mean_of
from mmt.scoring.significance import Comparison, Levels, Scale
from mmt.scoring.verdict import WRONG, Dependence, Gain

FAILURE_GAP = 0.05  # of the sentences. A server that blocks a few photos stays under it
FAILURE_LEVELS = Levels(0.005, 0.005)


def judge_translations(
    metrics: Sequence[Measured], bleu: Measured, doubtful: Mapping[str, np.ndarray]
) -> Audit:
    """Judge an audit by its metrics, and withhold a verdict that its translations do not bear out.

    `bleu` is needed for its counts of words. `doubtful` says, by rival and for each sentence,
    whether any output in that comparison may be no translation.
    """
    audit = judge_audit(metrics)
    if metrics[0].scale.is_per_token:  # then the verdict rests on probabilities, and on no output
        return audit
    causes = (_cause_against(rival, row, bleu) for rival, row in audit.verdict.rows.items())
    if cause := next(filter(None, causes), None) or _turn_on_doubts(audit, metrics, doubtful):
        audit.withhold(cause)
    return audit


def _cause_against(rival: str, row: Comparison, bleu: Measured) -> str | None:
    """Return why the comparison with this rival, which `row` gives, cannot be trusted."""
    sides = bleu.right, bleu.others[rival]
    is_empty = [side.counts[..., OUTPUT_LENGTH] == 0 for side in sides]
    if any(map(np.any, is_empty)):
        rates = _compare(bleu, rival, is_empty, np.ones(is_empty[0].shape[-1]), FAILURE_LEVELS)
        if rates and _differ(rates) and abs(rates.difference) > FAILURE_GAP:
            return (
                f"its failures depend on the image: it gave no translation of {rates.a:.0%} of the "
                f"sentences with the right image, and of {rates.b:.0%} with {rival}"
            )
    if not row.shows_gain:
        return None

    # With several references, each output has the length of its nearest. Both sides get the same.
    wanted = np.maximum(*(side.counts[..., REFERENCE_LENGTH].max((0, 1)) for side in sides))
    matches = [side.counts[..., MATCHES].sum(-1) for side in sides]
    lengths = [side.counts[..., OUTPUT_LENGTH] for side in sides]
    is_answered = sides[0].answered & sides[1].answered

    # Added text changes the length, but cannot lower recall. Text that is added with the right
    # image can raise recall, and BLEU is what it costs.
    if _differ(_compare(bleu, rival, lengths, wanted * is_answered)):
        recall = _compare(bleu, rival, matches, wanted * is_answered)
        if not (_gains(recall) and _gains(bleu.against(rival, Levels()))):
            return (
                f"its lead over {rival} may come from added text, such as remarks: the outputs "
                "differ in length, and the lead does not show in both recall and BLEU"
            )

    # A system that fails just where it would do badly looks better on the rest.
    if not sides[0].answered.all() and not _gains(_compare(bleu, rival, matches, wanted)):
        return f"its lead over {rival} is gone once failed calls count as empty translations"
    return None


def _compare(
    bleu: Measured,
    rival: str,
    values: Sequence[np.ndarray],
    weights: np.ndarray,
    levels: Levels = Levels(),  # noqa: B008
) -> Comparison | None:
    """Compare the right images with the rival in a ratio: summed values over summed weights.

    `values` has both sides' (runs, shuffles, sentences). A sentence of no weight is left out.
    """

    def runs(side: np.ndarray) -> Runs:
        counts = np.stack([side * (weights > 0), np.broadcast_to(weights, side.shape)], axis=-1)
        return Runs(counts, mean_of, bleu.right.groups)

    right, other = map(runs, values)
    return Measured(Scale("", 0), right, {rival: other}).against(rival, levels)


def _gains(found: Comparison | None) -> bool:
    return found is not None and found.shows_gain


def _differ(found: Comparison | None) -> bool:
    return found is not None and (found.shows_gain or found.shows_loss)


def _turn_on_doubts(
    audit: Audit, metrics: Sequence[Measured], doubtful: Mapping[str, np.ndarray]
) -> str | None:
    """Return a cause if the verdict would be another without the doubtful outputs."""
    primary, rivals = metrics[0], list(audit.verdict.rows)
    count = np.any([doubtful[rival] for rival in rivals], axis=0).sum()
    if not count or WRONG not in rivals:
        return None
    others = {}
    for rival, runs in primary.others.items():
        if rival in rivals:
            others[rival] = replace(runs, counts=runs.counts * ~doubtful[rival][:, None])
    of_probabilities = [metric for metric in metrics if metric.scale.is_per_token]
    if _gist(judge_audit([replace(primary, others=others), *of_probabilities])) == _gist(audit):
        return None
    return f"it turns on {count:,} sentences with outputs that may be no translations"


def _gist(audit: Audit) -> tuple[Gain, bool]:
    return audit.verdict.gain, audit.verdict.dependence == Dependence.DEPENDS
