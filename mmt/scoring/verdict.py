"""The rule that gives a verdict from a system's comparisons with its rivals, and its sentence."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from mmt.scoring.significance import Comparison, Levels
from mmt.support.console import listed

LEAST_BLEU = 1  # below this, a system has not learned to translate
# Of the error for a gain, where arms share their variance. Without this, an arm twice as noisy as
# the others would raise false gains by a fifth.
POOLED_SHARE = 0.8
# The rivals. The first two are other systems, as the controls are, which go by their own names.
TEXT_ONLY, TUNED = "text-only", "tuned text-only"
WRONG, NONE, BLANK, NOISE = "wrong images", "no image", "a blank image", "a noise image"
TOGETHER = "its rivals on average"
CHANCE = "chance"  # on a contrastive set, which is what any system scores without the image
BASELINES = (TEXT_ONLY, TUNED, NONE, BLANK, CHANCE)
RETRAINED_BASELINES = (TEXT_ONLY, TUNED)
RETRAINED_CONTROLS = ("noise", "matched_noise", "shuffled")
FIXED_SYSTEM_LIMITS = (
    "This is about what the system does with an image as it translates. It does not show whether "
    "training with images made it better than a tuned text-only model, or one trained on noise, "
    "would be. A wrong or missing image may also harm a model just by being unexpected, and the "
    "test sentences may have been among its training data."
)
Rows = Mapping[str, Comparison]  # by rival


class Gain(StrEnum):
    GAINS = "gains"
    BETTER_WITH_IMAGE = "better_with_image"  # it beats every rival, but they do not show why
    NO_GAIN = "no_gain"
    LOSES = "loses"
    INCONCLUSIVE = "inconclusive"
    INCOMPLETE = "incomplete"


class Dependence(StrEnum):
    DEPENDS = "depends on the image"
    IGNORES = "ignores the image"
    UNCLEAR = "no dependence on the image shown"
    ONLY_IN_TRAINING = "reads no image at test time"
    UNLEARNED = "never learned to translate"
    NOT_AUDITED = "not audited"


class Gap(NamedTuple):
    """Something that a verdict needs, and lacks."""

    cause: str
    remedy: str = "Finish or mend the trials that it lacks, and run the space again"


def levels_against(rival: str, rivals: int, level: float, is_pooled: bool = False) -> Levels:
    """To beat every rival is one claim, so it needs no correction. A bound on the gain over any
    one of them would do, so they share that end's error."""
    gain = POOLED_SHARE * level if is_pooled else level
    return Levels(gain, level if rival == TOGETHER else level / max(1, rivals))


def gain_of(rows: Rows) -> Gain:
    """Return LOSES if a baseline is better, GAINS if the model beats every rival, NO_GAIN if any
    upper bound is under the margin, and otherwise INCONCLUSIVE.

    GAINS needs a text-only model and a control that were trained for the comparison. Without
    them, regularisation may explain the lead, and the answer is BETTER_WITH_IMAGE.
    """
    if any(row.shows_loss for rival, row in rows.items() if rival in BASELINES):
        return Gain.LOSES
    if all(row.shows_gain for rival, row in rows.items() if rival != TOGETHER):
        is_controlled = _among(rows, RETRAINED_BASELINES) and _among(rows, RETRAINED_CONTROLS)
        return Gain.GAINS if is_controlled else Gain.BETTER_WITH_IMAGE
    # The least gain is at most the mean gain, so a bound on the mean serves too.
    return Gain.NO_GAIN if any(row.bounds_gain for row in rows.values()) else Gain.INCONCLUSIVE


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


@dataclass
class Verdict:
    """Whether a system gains from its image, and whether it depends on it."""

    rows: dict[str, Comparison] = field(default_factory=dict)  # those that decide the gain
    dependence: Dependence = Dependence.NOT_AUDITED
    cost: Comparison | None = None  # of wrong images, if the sentence is to give it
    gaps: list[Gap] = field(default_factory=list)  # any one makes it incomplete
    remarks: list[str] = field(default_factory=list)  # further sentences
    caveats: list[str] = field(default_factory=list)
    next_step: str = ""  # if it is inconclusive
    has_one_seed: bool = False  # on some side of a comparison between trained systems

    @property
    def gain(self) -> Gain:
        if self.gaps:
            return Gain.INCOMPLETE
        # One run says nothing of how far the next would differ, so its interval is too narrow.
        return Gain.INCONCLUSIVE if self.has_one_seed else gain_of(self.rows)

    @property
    def beats_every_rival(self) -> bool:
        return self.gain in (Gain.GAINS, Gain.BETTER_WITH_IMAGE)

    @property
    def deciding_rival(self) -> str:
        """Return the rival that the sentence names: the one with the smallest gain if all are
        beaten, and otherwise the one whose interval comes nearest to settling the verdict."""
        rows, gain = self.rows, self.gain
        if gain == Gain.NO_GAIN:
            return min(rows, key=lambda rival: rows[rival].gains[2])
        if gain == Gain.LOSES:
            return min(_among(rows, BASELINES), key=lambda rival: rows[rival].gains[2])
        single = _among(rows, rows.keys() - {TOGETHER})
        if self.beats_every_rival:
            return min(single, key=lambda rival: rows[rival].gains[0])
        return min(single, key=lambda rival: rows[rival].gains[1])

    @property
    def sentence(self) -> str:
        cost = f" ({self.cost.gain_text} over wrong ones)" if self.cost else ""
        clauses = [f"{self.dependence}{cost}; {self._gain_words()}", *self.remarks]
        if self.caveats:
            clauses.append(f"Note: {'; '.join(dict.fromkeys(self.caveats))}")
        if self.gain == Gain.INCONCLUSIVE and self.next_step:
            clauses.append(self.next_step)
        return ". ".join(clauses)

    def _gain_words(self) -> str:
        if self.gaps:
            return f"the verdict is incomplete: {'; '.join(gap.cause for gap in self.gaps)}"
        rival = self.deciding_rival
        row = self.rows[rival]
        if self.gain == Gain.GAINS:
            return f"gains from it: {row.gain_text} over its closest rival, {rival}"
        if self.gain == Gain.BETTER_WITH_IMAGE:
            lacking = "No control was retrained on noise or shuffled images"
            if _among(self.rows, RETRAINED_CONTROLS):
                lacking = "No text-only model was trained"
            return (
                f"does better with the right image: {row.gain_text} over its closest rival, "
                f"{rival}. {lacking}, so this does not show that training with images helps"
            )
        if self.gain == Gain.LOSES:
            return f"loses to {rival}: {row.gain_text}"
        if self.gain == Gain.NO_GAIN:
            bound = f"{row.scale.signed(row.gains[2])} {row.scale.label}"
            return (
                f"no gain that matters: over {rival} it is at most {bound}, and the margin is "
                f"{row.scale.margin:g}"
            )
        if self.has_one_seed:
            return (
                "inconclusive: one seed cannot tell a gain from luck in training. Against "
                f"{rival} it has {row.gain_text}, for these models only"
            )
        beaten = [name for name, row in self.rows.items() if row.shows_gain and name != TOGETHER]
        start = f"it beats {listed(beaten)}, but " if beaten else ""
        return f"inconclusive: {start}against {rival} it has {row.gain_text}"


def _among(rows: Rows, rivals: Collection[str]) -> list[str]:
    return [rival for rival in rows if rival in rivals]
