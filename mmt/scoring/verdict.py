"""The rule that gives a verdict from a system's comparisons with its rivals, and its sentence.

A verdict answers two questions about a system that reads images:

- Does it *gain* from them? For that it must beat its *rivals*, such as a text-only model, and
  *controls*, which are the same model trained on noise or on shuffled images.
- Does it *depend* on them? It does if wrong images, given only at test time, make it worse.

Every command that gives a verdict uses this one rule, whoever trained the system.

A *baseline* is a rival that does without the image. The *margin* is the smallest gain that matters.
A *fixed* system is only audited, and its rivals are itself with other images. `rows` always holds
the deciding comparison with each rival. A verdict is *open* while it is inconclusive.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from mmt.scoring.significance import Comparison, Levels
from mmt.support.console import listed

LEAST_BLEU = 1  # Below this, a system has not learned to translate.
# Where systems pool their variance, the test of a gain may use only this share of its error.
# Otherwise a system that is twice as noisy as the others would raise false gains by a fifth.
POOLED_SHARE = 0.8

# These rivals are other systems, which were trained for the comparison.
TEXT_ONLY = "text-only"
TUNED = "tuned text-only"
RETRAINED_BASELINES = (TEXT_ONLY, TUNED)
RETRAINED_CONTROLS = ("noise", "matched_noise", "shuffled")
# These are the system itself, given something other than the right image.
WRONG = "wrong images"
NONE = "no image"
BLANK = "a blank image"
NOISE = "a noise image"
CHANCE = "chance"  # on a contrastive set, which is what any system scores without the image
# This is no rival of its own, but the mean of the others.
TOGETHER = "its rivals on average"
# The rivals that stand for doing without the image.
BASELINES = (*RETRAINED_BASELINES, NONE, BLANK, CHANCE)

FIXED_SYSTEM_LIMITS = (
    "This is about what the system does with an image as it translates. It does not show whether "
    "training with images made it better than a tuned text-only model, or one trained on noise, "
    "would be. A wrong or missing image may also harm a model just by being unexpected, and the "
    "test sentences may have been among its training data."
)

Rows = Mapping[str, Comparison]  # a system's comparison with each rival, by the rival's label


class Gain(StrEnum):
    """The answer to whether a system gains from its image, as `verdicts.json` gives it."""

    GAINS = "gains"
    BETTER_WITH_IMAGE = "better_with_image"  # It beats every rival, but they do not show why.
    NO_GAIN = "no_gain"
    LOSES = "loses"
    INCONCLUSIVE = "inconclusive"
    INCOMPLETE = "incomplete"


class Dependence(StrEnum):
    """The answer to whether a system depends on its image, as `verdicts.json` gives it."""

    DEPENDS = "depends on the image"
    IGNORES = "ignores the image"
    UNCLEAR = "no dependence on the image shown"
    ONLY_IN_TRAINING = "reads no image at test time"
    UNLEARNED = "never learned to translate"
    NOT_AUDITED = "not audited"

    @property
    def words(self) -> str:
        """The answer as a verdict's sentence begins."""
        if self == Dependence.UNCLEAR:
            # In a sentence, the stored value would be misread as "it does not depend on the image".
            return "may or may not depend on the image"
        return self.value


class Gap(NamedTuple):
    """Something that a verdict needs and lacks, and what the user can do about it."""

    cause: str
    remedy: str = "Finish or mend the trials that it lacks, and run the space again"


def levels_against(rival: str, rivals: int, level: float, is_pooled: bool = False) -> Levels:
    """Divide a verdict's one-sided error `level` for the comparison with one of its rivals.

    `rivals` is their number, and `is_pooled` says whether they pool their variance between seeds.
    """
    # To beat every rival is a single claim, so the lower end needs no correction for their number.
    gain_level = POOLED_SHARE * level if is_pooled else level
    # A bound against any one of them would rule a gain out, so they share the upper end's error.
    bound_level = level if rival == TOGETHER else level / max(1, rivals)
    return Levels(gain_level, bound_level)


def gain_of(rows: Rows) -> Gain:
    """Return LOSES if a baseline is better, GAINS if the model beats every rival, NO_GAIN if any
    upper bound is under the margin, and otherwise INCONCLUSIVE.

    GAINS needs a text-only model and a control that were trained for the comparison. Without
    them, regularisation may explain the lead, and the answer is BETTER_WITH_IMAGE.
    """
    if any(rows[rival].shows_loss for rival in _among(rows, BASELINES)):
        return Gain.LOSES
    if all(rows[rival].shows_gain for rival in single_rivals(rows)):
        if _among(rows, RETRAINED_BASELINES) and _among(rows, RETRAINED_CONTROLS):
            return Gain.GAINS
        return Gain.BETTER_WITH_IMAGE
    # The least gain is at most the mean gain, so a bound on the mean serves too.
    if any(comparison.bounds_gain for comparison in rows.values()):
        return Gain.NO_GAIN
    return Gain.INCONCLUSIVE


def dependence_of(cost: Comparison | None, is_unchanged: bool = False) -> Dependence:
    """Return whether a system depends on its image, from what wrong images cost it.

    `cost` compares the right images with wrong ones. `is_unchanged` says that wrong images changed
    no sentence's counts.
    """
    if cost is None:
        return Dependence.NOT_AUDITED
    # Translations may change a great deal and score the same, but probabilities cannot.
    if is_unchanged or (cost.scale.is_per_token and cost.is_within_margin):
        return Dependence.IGNORES
    return Dependence.DEPENDS if cost.shows_gain else Dependence.UNCLEAR


def single_rivals(rows: Rows) -> list[str]:
    """Return the labels of the real rivals, without TOGETHER, which stands for their mean."""
    return [rival for rival in rows if rival != TOGETHER]


def _among(rows: Rows, labels: Collection[str]) -> list[str]:
    """Return those of these rivals that the system was compared with."""
    return [rival for rival in rows if rival in labels]


@dataclass
class Verdict:
    """Whether a system gains from its image, and whether it depends on it."""

    rows: dict[str, Comparison] = field(default_factory=dict)  # that decide the gain, by rival
    dependence: Dependence = Dependence.NOT_AUDITED
    cost: Comparison | None = None  # of wrong images, if the sentence is to give it
    gaps: list[Gap] = field(default_factory=list)  # Any one makes the verdict incomplete.
    remarks: list[str] = field(default_factory=list)  # further sentences
    caveats: list[str] = field(default_factory=list)  # clauses that say what it does not cover
    next_step: str = ""  # what would settle it, if it is inconclusive
    has_one_seed: bool = False  # on some side of a comparison between trained systems

    @property
    def gain(self) -> Gain:
        """The answer to whether the system gains from its image."""
        if self.gaps:
            return Gain.INCOMPLETE
        if self.has_one_seed:
            # One run says nothing of how far the next would differ, so its interval is too narrow.
            return Gain.INCONCLUSIVE
        return gain_of(self.rows)

    @property
    def beats_every_rival(self) -> bool:
        """Whether the system is shown to be better than each rival, for whatever reason."""
        return self.gain in (Gain.GAINS, Gain.BETTER_WITH_IMAGE)

    @property
    def deciding_rival(self) -> str:
        """The rival that the sentence names, since its comparison best supports the answer."""
        gains = {rival: comparison.gain for rival, comparison in self.rows.items()}
        if self.beats_every_rival:
            return min(single_rivals(self.rows), key=lambda rival: gains[rival].estimate)
        if self.gain == Gain.NO_GAIN:
            return min(self.rows, key=lambda rival: gains[rival].high)
        if self.gain == Gain.LOSES:
            return min(_among(self.rows, BASELINES), key=lambda rival: gains[rival].high)
        # It is open, and this rival is the furthest from being beaten.
        return min(single_rivals(self.rows), key=lambda rival: gains[rival].low)

    @property
    def sentence(self) -> str:
        """The whole verdict in words, to follow the system's name. It has no final full stop."""
        cost = f" ({self.cost.gain_text} over wrong ones)" if self.cost else ""
        parts = [f"{self.dependence.words}{cost}; {self._gain_words()}", *self.remarks]
        if self.caveats:
            distinct_caveats = dict.fromkeys(self.caveats)
            parts.append(f"Note: {'; '.join(distinct_caveats)}")
        if self.gain == Gain.INCONCLUSIVE and self.next_step:
            parts.append(self.next_step)
        return ". ".join(parts)

    def _gain_words(self) -> str:
        """Return the part of the sentence that answers whether the system gains."""
        if self.gaps:
            causes = "; ".join(gap.cause for gap in self.gaps)
            return f"the verdict is incomplete: {causes}"

        rival = self.deciding_rival
        comparison = self.rows[rival]
        if self.gain == Gain.GAINS:
            return f"gains from it: {comparison.gain_text} over its closest rival, {rival}"
        if self.gain == Gain.BETTER_WITH_IMAGE:
            return (
                f"does better with the right image: {comparison.gain_text} over its closest rival, "
                f"{rival}. {self._lacking_rival()}, so this does not show that training with "
                "images helps"
            )
        if self.gain == Gain.LOSES:
            return f"loses to {rival}: {comparison.gain_text}"
        if self.gain == Gain.NO_GAIN:
            bound = f"{comparison.scale.signed(comparison.gain.high)} {comparison.scale.label}"
            return (
                f"no gain that matters: over {rival} it is at most {bound}, and the margin is "
                f"{comparison.scale.margin:g}"
            )
        return self._inconclusive_words(rival)

    def _lacking_rival(self) -> str:
        """Say which retrained rival is missing, without which there can be no claim of a gain."""
        if _among(self.rows, RETRAINED_CONTROLS):
            return "No text-only model was trained"
        return "No control was retrained on noise or shuffled images"

    def _inconclusive_words(self, rival: str) -> str:
        """Say why the verdict is open, with the gain over the rival that keeps it so."""
        gain = self.rows[rival].gain_text
        if self.has_one_seed:
            return (
                "inconclusive: one seed cannot tell a gain from luck in training. Against "
                f"{rival} it has {gain}, for these models only"
            )
        beaten = [label for label in single_rivals(self.rows) if self.rows[label].shows_gain]
        if beaten:
            return f"inconclusive: it beats {listed(beaten)}, but against {rival} it has {gain}"
        return f"inconclusive: against {rival} it has {gain}"
