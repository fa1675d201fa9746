"""Withhold a fixed system's verdict where something other than better translations may explain it.

A chat model can score higher with the right image just because it remarks on a wrong one, refuses
to translate with it, or fails on other sentences. Each check here looks for one such cause, in the
comparison with one *rival*: the same system given other images, or a text-only model.

A *fixed* system is a finished one that is only audited, and its *verdict* says whether it does
better with its image. The verdict's `rows` hold its deciding comparison with each rival. *Counts*
are a metric's numbers for each sentence. An output is *doubtful* if `mmt/scoring/doubts.py` finds
that it may be no translation, as a refusal is. `stored.py` calls `judge_translations`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from grid.analysis.fixed_systems.rule import CountsByImage, Judgement, judge
from mmt.scoring.bootstrap import Runs
from mmt.scoring.metrics import MATCHES, OUTPUT_LENGTH, REFERENCE_LENGTH, mean_of
from mmt.scoring.significance import Comparison, Levels, Scale
from mmt.scoring.verdict import WRONG, Dependence, Gain

FAILURE_GAP = 0.05  # of the sentences. A server that blocks a few photos stays under it
FAILURE_LEVELS = Levels(0.005, 0.005)
USUAL_LEVELS = Levels()


def judge_translations(
    metrics: Sequence[CountsByImage], bleu: CountsByImage, doubtful: Mapping[str, np.ndarray]
) -> Judgement:
    """Judge a system by its metrics, and withhold a verdict that its translations do not bear out.

    `bleu` is needed for its counts of words. `doubtful` says, by rival and for each sentence,
    whether any output in that comparison may be no translation.
    """
    judgement = judge(metrics)
    if metrics[0].scale.is_per_token:  # The verdict rests on NLL, which no output affects.
        return judgement
    if cause := _cause_of_distrust(judgement, metrics, bleu, doubtful):
        judgement.withhold(cause)
    return judgement


def _cause_of_distrust(
    judgement: Judgement,
    metrics: Sequence[CountsByImage],
    bleu: CountsByImage,
    doubtful: Mapping[str, np.ndarray],
) -> str | None:
    """Return the first reason why the verdict cannot be trusted, if there is any."""
    for rival, comparison in judgement.verdict.rows.items():
        words = WordCounts(bleu, rival)
        if cause := words.unequal_failures():
            return cause
        if comparison.shows_gain and (cause := words.added_text() or words.convenient_failures()):
            return cause
    return _cause_in_doubtful_outputs(judgement, metrics, doubtful)


@dataclass(frozen=True)
class WordCounts:
    """BLEU's counts with the right images and for one rival, which tell how a lead came about.

    Each check returns a clause that says what is wrong, or None if nothing is.
    """

    bleu: CountsByImage
    rival: str

    def unequal_failures(self) -> str | None:
        """Check that both sides fail, or write nothing, on about as many sentences.

        Failed sentences are left out of a comparison, which is fair only if the image does not
        decide which ones fail.
        """
        is_empty = [lengths == 0 for lengths in self._output_lengths()]
        if not any(side.any() for side in is_empty):
            return None
        sentences = is_empty[0].shape[-1]
        rates = self._compare_ratios(is_empty, np.ones(sentences), FAILURE_LEVELS)
        if not (rates and _differ(rates) and abs(rates.difference) > FAILURE_GAP):
            return None
        return (
            f"its failures depend on the image: it gave no translation of {rates.a:.0%} of the "
            f"sentences with the right image, and of {rates.b:.0%} with {self.rival}"
        )

    def added_text(self) -> str | None:
        """Check that a lead does not come from remarks on one side.

        Added text changes the length, but cannot lower recall. Text that is added with the right
        image can raise recall, and then costs BLEU. So a real lead shows in both.
        """
        right, other = self._sides
        weights = self._reference_lengths() * (right.answered & other.answered)
        if not _differ(self._compare_ratios(self._output_lengths(), weights)):
            return None
        recall = self._compare_ratios(self._matches(), weights)
        if _shows_gain(recall) and _shows_gain(self.bleu.against(self.rival, USUAL_LEVELS)):
            return None
        return (
            f"its lead over {self.rival} may come from added text, such as remarks: the outputs "
            "differ in length, and the lead does not show in both recall and BLEU"
        )

    def convenient_failures(self) -> str | None:
        """Check that the system does not just fail where it would have done badly.

        Failed sentences are left out of a comparison. So the lead must also show in recall when
        they count as empty translations.
        """
        if self.bleu.right.answered.all():
            return None
        recall_with_failures = self._compare_ratios(self._matches(), self._reference_lengths())
        if _shows_gain(recall_with_failures):
            return None
        return f"its lead over {self.rival} is gone once failed calls count as empty translations"

    @property
    def _sides(self) -> tuple[Runs, Runs]:
        """The counts with the right images, and then the rival's."""
        return self.bleu.right, self.bleu.others[self.rival]

    def _output_lengths(self) -> list[np.ndarray]:
        """Return each side's (runs, shuffles, sentences) numbers of words."""
        return [side.counts[..., OUTPUT_LENGTH] for side in self._sides]

    def _matches(self) -> list[np.ndarray]:
        """Return each side's (runs, shuffles, sentences) numbers of n-grams in the reference."""
        return [side.counts[..., MATCHES].sum(-1) for side in self._sides]

    def _reference_lengths(self) -> np.ndarray:
        """Return one length for each sentence's reference, which serves for both sides.

        With several references, BLEU gives each output the length of the nearest one.
        """
        right, other = self._sides
        # Each is the longest over that side's runs and shuffles.
        right_lengths = right.counts[..., REFERENCE_LENGTH].max((0, 1))
        other_lengths = other.counts[..., REFERENCE_LENGTH].max((0, 1))
        return np.maximum(right_lengths, other_lengths)

    def _compare_ratios(
        self, values: Sequence[np.ndarray], weights: np.ndarray, levels: Levels = USUAL_LEVELS
    ) -> Comparison | None:
        """Compare the two sides in a ratio: their summed values over the summed weights.

        `values` has each side's (runs, shuffles, sentences). A sentence of no weight is left out.
        """
        sides = []
        for side_values in values:
            numerators = side_values * (weights > 0)
            denominators = np.broadcast_to(weights, side_values.shape)
            counts = np.stack([numerators, denominators], axis=-1)
            sides.append(Runs(counts, mean_of, self.bleu.right.groups))
        right, other = sides
        plain_scale = Scale(label="", margin=0)  # This comparison is never shown.
        return CountsByImage(plain_scale, right, {self.rival: other}).against(self.rival, levels)


def _shows_gain(comparison: Comparison | None) -> bool:
    return comparison is not None and comparison.shows_gain


def _differ(comparison: Comparison | None) -> bool:
    """Return whether a comparison could be made, and shows a difference in either direction."""
    return comparison is not None and (comparison.shows_gain or comparison.shows_loss)


def _cause_in_doubtful_outputs(
    judgement: Judgement, metrics: Sequence[CountsByImage], doubtful: Mapping[str, np.ndarray]
) -> str | None:
    """Judge again without the doubtful outputs, and return a cause if the verdict then changes.

    A verdict that rests on refusals or remarks must be withheld. Return None if the verdict stays
    the same, if no output is doubtful, or if wrong images could not be compared, which makes the
    verdict incomplete already.
    """
    rivals = list(judgement.verdict.rows)
    doubtful_sentences = np.any([doubtful[rival] for rival in rivals], axis=0).sum()
    if not doubtful_sentences or WRONG not in rivals:
        return None

    # Counts of zero mark a sentence that failed, which comparisons leave out on both sides.
    primary = metrics[0]
    others = {}
    for rival, runs in primary.others.items():
        if rival in rivals:
            is_sound = ~doubtful[rival]
            others[rival] = replace(runs, counts=runs.counts * is_sound[:, None])
    # NLL, the one metric per token, scores the references and no output, so it keeps all sentences.
    in_nll = [metric for metric in metrics if metric.scale.is_per_token]
    without_doubts = judge([replace(primary, others=others), *in_nll])

    if _claims(without_doubts) == _claims(judgement):
        return None
    return f"it turns on {doubtful_sentences:,} sentences with outputs that may be no translations"


def _claims(judgement: Judgement) -> tuple[Gain, bool]:
    """Return what a verdict says of the gain, and whether it says that the image is used."""
    verdict = judgement.verdict
    return verdict.gain, verdict.dependence == Dependence.DEPENDS
