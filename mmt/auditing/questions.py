"""The calls that make up an audit of one test set, and the translations in their answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from mmt.auditing.answers import Answers, Call
from mmt.auditing.replies import (
    Asked,
    Failure,
    Reading,
    ReplyReader,
    fault_counts,
    read_plainly,
)
from mmt.auditing.system import AuditedSystem
from mmt.errors import InputError
from mmt.scoring.split_scores import RIGHT
from mmt.support.console import say

FIRST_CALLS = 24
NEARLY_ALL = 0.9
Readings = dict[str, list[Reading]]  # by the name of the images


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

    def read(self, answers: Answers) -> Readings:
        """The translation in each reply."""
        rows = range(len(self.references))
        readings = iter(self._read(answers, list(self.translating), rows))
        return {name: [next(readings) for _ in rows] for name in self.translating}

    def check_first(self, answers: Answers, count: int = FIRST_CALLS) -> None:
        """Ask for a few translations, and stop if nearly all fail, before the rest is paid for."""
        if RIGHT not in self.translating:
            return
        rows = range(0, len(self.references), -(-len(self.references) // count))
        calls = [self.translating[RIGHT][row] for row in rows]
        answers.ask(self.system, calls)
        readings = self._read(answers, [RIGHT], rows)
        failed = [call for call, reading in zip(calls, readings, strict=True) if reading.fault]
        if len(failed) < NEARLY_ALL * len(calls):
            return
        example = answers[failed[0]]
        if said := example.detail if isinstance(example, Failure) else example:
            say(f"One reply was: {said[:300]!r}")  # not in the error, which MLflow is sent
        answers.forget(failed)  # the fault may pass
        raise InputError(
            f"{self.system.options.label} gave no translation of {len(failed)} of the "
            f"{len(calls)} sentences that were tried first, so the rest were not asked. Of the "
            f"replies, {'; '.join(fault_counts(readings))}. Mend that, or change the prompt."
        )

    def _read(self, answers: Answers, names: list[str], rows: Sequence[int]) -> list[Reading]:
        calls = ((row, self.translating[name][row]) for name in names for row in rows)
        asked = [Asked(row, call.source, answers[call]) for row, call in calls]
        return read_plainly(asked) if self.system.tokenized else self._reader.read(asked)

    @cached_property
    def _reader(self) -> ReplyReader:
        is_masked = self.system.config.system.mask != "none"
        return ReplyReader(self.references, self.system.languages, is_masked)


def ask_all(
    answers: Answers,
    questions: Sequence[Questions],
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    system, calls = questions[0].system, [call for asked in questions for call in asked]
    answers.announce(system, calls)
    max(questions, key=lambda asked: len(asked.references)).check_first(answers)
    answers.ask(system, calls, progress)


def reading_warnings(readings: Sequence[Readings]) -> list[str]:
    every = [one for by_images in readings for lines in by_images.values() for one in lines]
    warnings = []
    if faults := fault_counts(every):
        warnings.append(f"Of {len(every):,} replies, {'; '.join(faults)}. They are not scored.")
    if doubtful := sum(reading.is_doubtful for reading in every):
        warnings.append(
            f"Of {len(every):,} replies, {doubtful:,} have an odd length or little to do with "
            "their sentence. They are scored, and no verdict is given that turns on them."
        )
    return warnings
