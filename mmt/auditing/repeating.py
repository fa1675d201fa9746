"""Find out whether an audited system still gives its stored answers, by asking some again.

An *audit* tests a finished system with many *calls*, each about one sentence and one image, and
stores the *answers*: translations, or negative log-likelihoods (NLLs). `trial/audit.py` uses this
module before it reuses them. Nothing else can tell that a server has another model, or that a
program loads another file. The calls are repeated in rounds of growing size, so that a clear change
shows after few of them. A system *samples* if it answers at random, and it is *pinned* if only its
hashed files and our own code decide its answers.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from scipy.special import bdtrc

from mmt.auditing.answers import Answers, Call, distinct, make_calls
from mmt.auditing.replies import Failure, Fault, Reply, without_reasoning
from mmt.auditing.system import AuditedSystem
from mmt.errors import InputError
from mmt.store.code import Makers, read_makers, write_makers
from mmt.store.folders import Store
from mmt.store.source_files import code_behind
from mmt.support.console import counted, say

ROUND = 24  # calls, in the first round
ENOUGH = 459  # calls: a change in one answer of a hundred then shows with a chance of 99%
ROUND_ENDS = (ROUND, 2 * ROUND, 4 * ROUND, 8 * ROUND, ENOUGH)
PAID_SHARE = 0.1  # of the stored calls: the most to pay for again while nothing looks changed
FURTHER_DRAWS = 2  # of a call whose new answer differs from the stored one
LEVEL = 0.002  # the chance, in each round, that a system which samples is taken to have changed
NLL_TOLERANCE = 0.005  # of its value; another batch or device rounds otherwise


@dataclass
class Tally:
    """What the calls that differed from their stored answers gave when they were drawn again.

    A system that samples differs from its stored answer, but its further draws are then no nearer
    to the new answer than to the stored one. Those of a system that has changed are.
    """

    nearer_new: int = 0
    nearer_stored: int = 0
    samples: bool = False  # whether it has given two answers to one call today

    def add(self, stored: Any, new: Any, draws: list[Any]) -> None:
        """Count one call, from its stored answer, its new one and its further draws."""
        to_new = sum(_distance(new, draw) for draw in draws)
        to_stored = sum(_distance(stored, draw) for draw in draws)
        if to_new < to_stored:
            self.nearer_new += 1
        elif to_stored < to_new:
            self.nearer_stored += 1
        if to_new > 0:
            self.samples = True

    @property
    def leans_to_change(self) -> bool:
        """Whether more draws were nearer to the new answers, however few."""
        return self.nearer_new > self.nearer_stored

    @property
    def shows_change(self) -> bool:
        """Whether a sign test finds the draws nearer to the new answers."""
        if not self.leans_to_change:
            return False
        total = self.nearer_new + self.nearer_stored
        chance_of_so_many = bdtrc(self.nearer_new - 1, total, 0.5)  # from as many fair coins
        return chance_of_so_many < LEVEL


def has_changed(system: AuditedSystem, answers: Answers, calls: Iterable[Call]) -> bool:
    """Repeat a sample of the calls that have a stored answer, and say if the system changed."""
    # A failure may have been a passing fault, so its call says nothing about the model.
    answered_calls = [call for call in distinct(calls) if call in answers]
    answered_calls = [call for call in answered_calls if not isinstance(answers[call], Failure)]
    if not answered_calls:
        return False
    sample = random.Random(0).sample(answered_calls, min(len(answered_calls), ENOUGH))
    say(f"{system.options.label}: repeating some calls, to see that their answers still hold.")

    tally = Tally()
    repeated_count = 0
    for end in ROUND_ENDS:
        if repeated_count == len(sample):
            break
        if (
            system.is_paid
            and repeated_count
            and not _is_worth_paying(tally, end, len(answered_calls))
        ):
            break
        _repeat(system, answers, sample[repeated_count:end], tally)
        repeated_count = min(end, len(sample))
        if tally.shows_change:
            return True
    # Of a system that always agreed with itself today, one other answer is proof enough.
    if tally.nearer_new and not tally.samples:
        return True
    say(f"{system.options.label}: {counted(repeated_count, 'repeated call')} showed no change.")
    return False


def _is_worth_paying(tally: Tally, round_end: int, stored_calls: int) -> bool:
    """Say whether to pay for another round, which repeats a server's calls up to `round_end`.

    That is so if the evidence leans to a change, or if the server does not sample and the round is
    only a small share of what the audit has cost.
    """
    if tally.leans_to_change:
        return True
    # Where a server samples, a rare change would be lost among its other differences.
    return not tally.samples and round_end <= PAID_SHARE * stored_calls


def _repeat(system: AuditedSystem, answers: Answers, calls: list[Call], tally: Tally) -> None:
    """Make one round of calls again, and add those whose answer differs to the tally."""
    new_answers = _fresh(system, calls)
    _check_accepted(system, [new_answers[call.key] for call in calls if answers[call] is not None])
    differing = [call for call in calls if _distance(answers[call], new_answers[call.key])]
    draws = [_fresh(system, differing) for _ in range(FURTHER_DRAWS)]
    for call in differing:
        tally.add(answers[call], new_answers[call.key], [draw[call.key] for draw in draws])


def _fresh(system: AuditedSystem, calls: list[Call]) -> dict[str, Any]:
    """Ask the system anew, and return its answers by their calls' keys without storing them."""
    answers: dict[str, Any] = {}
    make_calls(system, calls, answers.update)
    return answers


def _check_accepted(system: AuditedSystem, answers: list[Any]) -> None:
    """Stop if a server rejects every call that it once answered.

    That is a fault, and must not be taken for a new model.
    """
    if answers and all(getattr(answer, "fault", None) is Fault.REJECTED for answer in answers):
        raise InputError(f"{system.options.audit} rejects every call: {answers[0].detail}")


def _distance(first: Any, second: Any) -> float:
    """Return how far apart two answers to one call are, from 0 for the same to 1."""
    if isinstance(first, list | tuple):
        return _nll_distance(first, second)
    return _reply_distance(first, second)


def _nll_distance(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the relative gap between two NLLs, each of which is its nats and its tokens.

    A gap that is only rounding counts as 0, or as 1 if the numbers of tokens differ.
    """
    first_nats, first_tokens = first
    second_nats, second_tokens = second
    gap = abs(first_nats - second_nats) / max(first_nats, second_nats, 1)
    if gap > NLL_TOLERANCE:
        return gap
    return 0.0 if first_tokens == second_tokens else 1.0


def _reply_distance(first: Reply, second: Reply) -> float:
    """Return the share of words in which two replies differ.

    Any two failures are at distance 0, and a failure is at distance 1 from any text.
    """
    first_text = without_reasoning(first)
    second_text = without_reasoning(second)
    if isinstance(first_text, str) and isinstance(second_text, str):
        return 1 - SequenceMatcher(None, first_text.split(), second_text.split()).ratio()
    are_both_failures = isinstance(first_text, Failure) and isinstance(second_text, Failure)
    return 0.0 if are_both_failures else 1.0


def _code_of(system: AuditedSystem) -> Makers:
    """Describe our code that shows a system its images and takes its answers."""
    return Makers.of(code_behind([type(system).__module__]))


def note_code(system: AuditedSystem, place: Path) -> None:
    """Record that today's code gives the answers in the folder `place`, if the system is pinned.

    No call then needs to be repeated until that code is edited.
    """
    if system.is_pinned:
        write_makers(place, [_code_of(system)])


def set_aside_changed(system: AuditedSystem, calls: Iterable[Call], store: Store) -> None:
    """Move a system's stored answers out of the way, if it now gives other answers.

    If they were paid for, stop and ask the user instead. A pinned system is not asked again while
    our code is unchanged.
    """
    answers_folder = store.stage(system.identity)
    label = system.options.label
    if system.is_pinned and read_makers(answers_folder) == [_code_of(system)]:
        return
    try:
        is_changed = has_changed(system, Answers(answers_folder), calls)
    except InputError as error:
        raise InputError(
            f"{error}\nSo the stored answers of {label} cannot be checked. Add --reuse to let them "
            "stand as they are."
        ) from None
    if not is_changed:
        note_code(system, answers_folder)
        return
    changed = f"{label} no longer gives the answers that are stored"
    if system.is_paid:
        raise InputError(
            f"{changed}, so the server's model has changed. Add --rerun to set this audit's "
            "answers aside and make every call again, or --reuse to let the old ones stand."
        )
    say(f"{changed}, so it is asked again.")
    store.set_aside([], [system.identity])
