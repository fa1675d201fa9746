"""The calls that make up an audit of one test set, and the translations in their answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mmt.auditing.answers import Answers, Call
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

FIRST_CALLS = 24
NEARLY_ALL = 0.9
Readings = dict[str, list[Reading]]  # by the name of the images

SHOWN_WITH = {
    RIGHT: "the right image",
    "wrong": "a wrong image",
    "blank": "a blank image",
    "noise": "a noise image",
    "none": "no image",
}
AS_IS = "pass --as-is. In a space, the keys are audit_extract and audit_as_is"
REMEDIES = (
    "Name the translation with --extract: a field of JSON, or a pattern such as 'German: (.*)'. "
    f"If the replies are meant as they are, {AS_IS}. The answers are stored, so neither asks for "
    "them again.",
    f"Remove it from the corpus. If the references are meant as they are, {AS_IS}.",
)


@dataclass(frozen=True)
class Questions:
    """Those of one test set, by the name of the images."""

    system: AuditedSystem
    references: list[str]  # as people wrote them
    translating: dict[str, list[Call]]
    scoring: dict[str, list[Call]]

    def __iter__(self) -> Iterator[Call]:
        every = (*self.translating.values(), *self.scoring.values())
        return (call for calls in every for call in calls)

    def read(self, answers: Answers, share: float = MOST) -> Readings:
        """Return the text of each reply. Refuse them if over `share` carry something else too."""
        extraction = Extraction(self.system.options.audit_extract, REPLY_FIELDS)
        readings = {
            images: [read_reply(answers[call], extraction) for call in calls]
            for images, calls in self.translating.items()
        }
        if readings and not (self.system.only_translates or self.system.options.audit_as_is):
            outputs = [
                Side(self._name_of(images), texts_of(replies))
                for images, replies in readings.items()
            ]
            references = [Side("the references", self.references)]
            check_no_extras(outputs, references, *REMEDIES, self._sources, share)
        return readings

    def doubts(self, readings: Readings) -> Doubts:
        """Find the replies that are scored, but may be no translations."""
        if self.system.only_translates or not readings:
            return {}
        outputs = {
            images: [None if isinstance(reply, Failure) else reply for reply in replies]
            for images, replies in readings.items()
        }
        is_masked = self.system.config.system.mask != "none"
        languages = self.system.languages
        return find_doubts(outputs, self.references, languages, self._sources, is_masked)

    def _name_of(self, images: str) -> str:
        """Name the replies with these images, for a message."""
        kind = images.partition("-")[0]
        return f"what {self.system.options.label} replied with {SHOWN_WITH[kind]}"

    @property
    def _sources(self) -> list[str]:
        return [call.source for call in self.translating[RIGHT]]

    def check_first(self, answers: Answers, count: int = FIRST_CALLS) -> None:
        """Ask for a few translations, and stop if nearly all fail, before the rest is paid for."""
        if RIGHT not in self.translating or self.system.only_translates:
            return
        few = slice(None, None, -(-len(self.references) // count))
        calls = self.translating[RIGHT][few]
        first = Questions(self.system, self.references[few], {RIGHT: calls}, {})
        answers.ask(self.system, calls)
        causes = first._why_not_translated(first.read(answers, NEARLY_ALL))
        if len(causes) < NEARLY_ALL * len(calls):
            return
        failed = [calls[row] for row in causes]
        example = answers[failed[0]]
        if said := example.detail if isinstance(example, Failure) else example:
            say(f"One reply was: {said[:300]!r}")
        answers.forget(failed)  # the fault may pass
        raise InputError(
            f"{self.system.options.label} gave no translation of {len(failed)} of the "
            f"{len(calls)} sentences that were tried first, so the rest were not asked. Of the "
            f"replies, {counted_causes(causes.values())}. Mend that, or change the prompt."
        )

    def _why_not_translated(self, readings: Readings) -> Mapping[int, str]:
        """Give the cause for each row that has no translation with its right image."""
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
    answers: Answers,
    questions: Sequence[Questions],
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    system, calls = questions[0].system, [call for asked in questions for call in asked]
    answers.announce(system, calls)
    max(questions, key=lambda asked: len(asked.references)).check_first(answers)
    answers.ask(system, calls, progress)


def reading_warnings(readings: Sequence[Readings], doubts: Sequence[Doubts] = ()) -> list[str]:
    """Say how many replies failed, and how many are doubtful. Both are given for each split."""
    every = [reply for by_images in readings for replies in by_images.values() for reply in replies]
    warnings = []
    if faults := faults_of(every):
        warnings.append(
            f"Of {len(every):,} replies, {counted_causes(faults)}. They are not scored."
        )
    causes = [cause for found in doubts for by_row in found.values() for cause in by_row.values()]
    if causes:
        warnings.append(
            f"Of {len(every):,} replies, {counted_causes(causes)}. They are scored, and no verdict "
            "is given that turns on them. result.json lists them as `doubts`."
        )
    return warnings
