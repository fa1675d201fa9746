"""The calls that make up an audit of one test set, and the translations in their answers.

An *audit* tests whether a finished system uses its images. A *call* asks the system about one
sentence with one image. `audited_set.py` lists the calls, and `trial/audit.py` has them made.

A chat model's replies may hold more than a translation, or none. So they are *read* before they are
scored: the translation is taken out of each, and the whole is refused if most carry something else.
A *failure* is a call without a usable reply. A *doubt* is a reply that is scored, but may be no
translation. A few sentences are tried first, so that a bad prompt does not cost a whole audit.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mmt.auditing.answers import Answers, Call, Progress, ignore_progress
from mmt.auditing.replies import (
    Failure,
    Reading,
    counted_causes,
    faults_of,
    read_reply,
    texts_of,
)
from mmt.auditing.system import AuditedSystem
from mmt.errors import InputError
from mmt.scoring.doubts import Doubt, Doubts, find_doubts
from mmt.scoring.extracting import REPLY_FIELDS, Extraction
from mmt.scoring.extras import MOST, Side, check_no_extras
from mmt.scoring.split_scores import RIGHT
from mmt.support.console import say

FIRST_CALLS = 24  # at most, to try the system out
NEARLY_ALL = 0.9  # of those. If so many fail, the audit stops
LONGEST_EXAMPLE = 300  # characters of a reply, in a message
Readings = dict[str, list[Reading]]  # by the name of the images: right, wrong-1, blank and so on

SHOWN_WITH = {
    RIGHT: "the right image",
    "wrong": "a wrong image",
    "blank": "a blank image",
    "noise": "a noise image",
    "none": "no image",
}
AS_IS = "pass --as-is. In a space, the keys are audit_extract and audit_as_is"
# What to do about extra text in the replies, and in the references.
REMEDIES = (
    "Name the translation with --extract: a field of JSON, or a pattern such as 'German: (.*)'. "
    f"If the replies are meant as they are, {AS_IS}. The answers are stored, so neither asks for "
    "them again.",
    f"Remove it from the corpus. If the references are meant as they are, {AS_IS}.",
)


@dataclass(frozen=True)
class Questions:
    """The calls about one test set. Both dicts are by the name of the images, and in line order."""

    system: AuditedSystem
    references: list[str]  # as people wrote them
    translating: dict[str, list[Call]]  # the calls for a translation
    scoring: dict[str, list[Call]]  # the calls for the likelihood of a given one

    def __iter__(self) -> Iterator[Call]:
        for calls in (*self.translating.values(), *self.scoring.values()):
            yield from calls

    @property
    def sources(self) -> list[str]:
        """The sentences, as the system is given them."""
        return [call.source for call in self.translating[RIGHT]]

    def read(self, answers: Answers, share: float = MOST) -> Readings:
        """Return the translation in each reply, or its failure, by the name of the images.

        The replies are refused if more than `share` of them carry other text too, which would spoil
        their scores. That is not checked for a model of ours, or if the user passed --as-is.
        """
        options = self.system.options
        extraction = Extraction(options.audit_extract, REPLY_FIELDS)
        readings = {}
        for images, calls in self.translating.items():
            readings[images] = [read_reply(answers[call], extraction) for call in calls]

        is_taken_whole = self.system.only_translates or options.audit_as_is
        if readings and not is_taken_whole:
            outputs = []
            for images, replies in readings.items():
                outputs.append(Side(self._name_of(images), texts_of(replies)))
            references = [Side("the references", self.references)]
            check_no_extras(outputs, references, *REMEDIES, self.sources, share)
        return readings

    def _name_of(self, images: str) -> str:
        """Name the replies with these images, for a message."""
        kind = images.partition("-")[0]
        return f"what {self.system.options.label} replied with {SHOWN_WITH[kind]}"

    def doubts(self, readings: Readings) -> Doubts:
        """Find the replies that are scored, but may be no translations, such as refusals.

        No verdict is given that depends on those. The replies of our own models raise no doubt.
        """
        if self.system.only_translates or not readings:
            return {}
        outputs = {}
        for images, replies in readings.items():
            outputs[images] = [None if isinstance(reply, Failure) else reply for reply in replies]
        is_masked = self.system.config.system.mask != "none"
        languages = self.system.languages
        return find_doubts(outputs, self.references, languages, self.sources, is_masked)

    def check_first(self, answers: Answers) -> None:
        """Ask for a few translations, and stop if nearly all fail, before the rest is paid for.

        This is skipped for our own models, and where the calls ask for no translation.
        """
        if RIGHT not in self.translating or self.system.only_translates:
            return
        step = math.ceil(len(self.references) / FIRST_CALLS)
        calls = self.translating[RIGHT][::step]
        sample = Questions(self.system, self.references[::step], {RIGHT: calls}, scoring={})
        answers.ask(self.system, calls)
        causes = sample._why_not_translated(sample.read(answers, NEARLY_ALL))
        if len(causes) < NEARLY_ALL * len(calls):
            return

        failed = [calls[row] for row in causes]
        example = answers[failed[0]]
        if isinstance(example, Failure):
            example = example.detail
        if example:
            say(f"One reply was: {example[:LONGEST_EXAMPLE]!r}")
        answers.forget(failed)  # The fault may pass, so the next run asks these again.
        raise InputError(
            f"{self.system.options.label} gave no translation of {len(failed)} of the "
            f"{len(calls)} sentences that were tried first, so the rest were not asked. Of the "
            f"replies, {counted_causes(causes.values())}. Mend that, or change the prompt."
        )

    def _why_not_translated(self, readings: Readings) -> Mapping[int, str]:
        """Give the cause for each row whose reply with the right image failed or is empty.

        For a system that costs money, a doubtful reply counts too.
        """
        causes: dict[int, str] = {}
        for row, reply in enumerate(readings[RIGHT]):
            if isinstance(reply, Failure):
                causes[row] = reply.fault
            elif not reply:
                causes[row] = Doubt.EMPTY
        # A doubt is no proof, so it stops only an audit that costs money.
        if self.system.is_paid and not self.system.options.audit_as_is:
            causes |= self.doubts(readings)[RIGHT]
        return causes


def ask_all(
    answers: Answers, by_set: Sequence[Questions], progress: Progress = ignore_progress
) -> None:
    """Make every call that has no answer yet, after trying a few calls of the largest set."""
    system = by_set[0].system
    calls: list[Call] = []
    for questions in by_set:
        calls += questions
    answers.announce(system, calls)
    largest = max(by_set, key=lambda questions: len(questions.references))
    largest.check_first(answers)
    answers.ask(system, calls, progress)


def reading_warnings(readings: Sequence[Readings], doubts: Sequence[Doubts] = ()) -> list[str]:
    """Return warnings that count the failed replies and the doubtful ones.

    `readings` and `doubts` each have an entry for each split.
    """
    replies: list[Reading] = []
    for of_split in readings:
        for with_images in of_split.values():
            replies += with_images
    doubt_causes: list[Doubt] = []
    for doubts_of_split in doubts:
        for by_row in doubts_of_split.values():
            doubt_causes += by_row.values()

    warnings = []
    if faults := faults_of(replies):
        warnings.append(
            f"Of {len(replies):,} replies, {counted_causes(faults)}. They are not scored."
        )
    if doubt_causes:
        warnings.append(
            f"Of {len(replies):,} replies, {counted_causes(doubt_causes)}. They are scored, and no "
            "verdict is given that turns on them. result.json lists them as `doubts`."
        )
    return warnings
