"""Whether a system still gives the answers that are stored, found out by asking some again.

Nothing else can tell that a server has another model, or that a program loads another file.
"""

import random
import time
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from scipy.special import bdtrc

from mmt.auditing.answers import Answers, Call, distinct, make_calls
from mmt.auditing.replies import Failure, Fault, without_reasoning
from mmt.auditing.system import AuditedSystem
from mmt.errors import InputError
from mmt.store.code import CODE, Checked
from mmt.store.folders import Store
from mmt.support.console import say

ROUND = 24  # calls
MOST_ROUNDS = 4
FREE_SECONDS = 5  # a system that costs nothing is asked for this long
FURTHER_DRAWS = 2
LEVEL = 0.01  # the chance, at a look, that a system which samples is taken to have changed
NLL_TOLERANCE = 0.005  # of its value; another batch or device rounds otherwise


def has_changed(system: AuditedSystem, answers: Answers, calls: Iterable[Call]) -> bool:
    """Repeat some of these calls, of those that have a stored answer.

    A system that samples differs from its stored answer, but its later answers are then no nearer
    to the new one than to the stored one. Those of a system that has changed are.
    """
    stored = [call for call in distinct(calls) if call in answers]
    if stored:
        say(f"{system.options.label}: repeating some calls, to see that their answers still hold.")
    started, nearer_new, nearer_stored, samples = time.monotonic(), 0, 0, False
    for rounds, asked in enumerate(_rounds(stored), 1):
        new = _fresh(system, asked)
        _check_accepted(system, [new[call.key] for call in asked if _is_reply(answers[call])])
        differing = [call for call in asked if _distance(answers[call], new[call.key])]
        draws = [_fresh(system, differing) for _ in range(FURTHER_DRAWS)]
        for call in differing:
            to_new, to_stored = (
                sum(_distance(answer, draw[call.key]) for draw in draws)
                for answer in (new[call.key], answers[call])
            )
            nearer_new += to_new < to_stored
            nearer_stored += to_stored < to_new
            samples |= to_new > 0
        if nearer_new and not (samples or system.is_paid):
            return True  # servers are seldom quite repeatable, so one answer proves nothing there
        if nearer_new and bdtrc(nearer_new - 1, nearer_new + nearer_stored, 0.5) < LEVEL:
            return True
        is_open = nearer_new > nearer_stored and rounds < MOST_ROUNDS
        if not is_open and (system.is_paid or time.monotonic() - started > FREE_SECONDS):
            break
    return False


def _rounds(calls: list[Call]) -> Iterator[list[Call]]:
    shuffled = random.Random(0).sample(calls, len(calls))
    return (shuffled[start : start + ROUND] for start in range(0, len(calls), ROUND))


def _fresh(system: AuditedSystem, calls: list[Call]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    make_calls(system, calls, found.update)
    return found


def _is_reply(answer: Any) -> bool:
    return answer is not None and not isinstance(answer, Failure)


def _check_accepted(system: AuditedSystem, answers: list[Any]) -> None:
    """A server that rejects all that it once answered has a fault, and no other model."""
    if answers and all(getattr(answer, "fault", None) is Fault.REJECTED for answer in answers):
        raise InputError(f"{system.options.audit} rejects every call: {answers[0].detail}")


def _distance(a: Any, b: Any) -> float:
    """From 0 for the same answer to 1. An answer is a reply, or an NLL with its tokens."""
    if isinstance(a, list | tuple):
        share = abs(a[0] - b[0]) / max(a[0], b[0], 1)
        return share if share > NLL_TOLERANCE else float(a[1] != b[1])
    a, b = without_reasoning(a), without_reasoning(b)
    if isinstance(a, str) and isinstance(b, str):
        return 1 - SequenceMatcher(None, a.split(), b.split()).ratio()
    return float(isinstance(a, str) != isinstance(b, str))


def note_code(system: AuditedSystem, place: Path) -> None:
    """Record that today's code gives the answers in this folder."""
    Checked(CODE).write(place)


def set_aside_changed(system: AuditedSystem, calls: Iterable[Call], store: Store) -> None:
    """Set a system's stored answers aside if it now gives others. Paid ones are the user's to."""
    place = store.stage(system.identity)
    if system.is_pinned and Checked.read(place) == Checked(CODE):
        return
    try:
        is_changed = has_changed(system, Answers(place), calls)
    except InputError as error:
        raise InputError(
            f"{error}\nSo the stored answers of {system.options.label} cannot be checked. The "
            "grid's --report-only reports on them as they are."
        ) from None
    if not is_changed:
        if place.exists():
            Checked(CODE).write(place)
        return
    changed = f"{system.options.label} no longer gives the answers that are stored"
    if system.is_paid:
        raise InputError(
            f"{changed}, so the server's model has changed. --rerun sets them aside, and makes "
            "every call again. The grid's --report-only still reports on the old ones."
        )
    say(f"{changed}, so it is asked again.")
    store.set_aside([], [system.identity])
