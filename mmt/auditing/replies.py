"""Turn what a system replied in an audit into the text to score, or the reason why there is
none.

An *audit* asks a finished system for translations, to test whether it uses its images. A *reply* is
what the system gave. A *reading* is what `questions.py` makes of it: the translation in it, without
any wrapping or any *reasoning* that a chat model wrote first, or else a `Failure`.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from mmt.scoring.extracting import REASONING_START, Extraction, after_reasoning


class Fault(StrEnum):
    """Why a call gave no reply. Each value completes "12 replies ...". The names are stored."""

    EMPTY = "were missing or refused"
    CUT = "were cut short, so raise reply_tokens"
    REJECTED = "were rejected by the server"
    UNFINISHED = "were not finished, by the server's own account"


@dataclass(frozen=True)
class Failure:
    """What a system gives in place of a reply."""

    fault: Fault
    detail: str = ""  # such as the server's own words


Reply = str | Failure | None  # None is a failure whose cause the system does not name
Reading = str | Failure


def without_reasoning(reply: Reply) -> Reading:
    """Return the text that follows a reply's reasoning, or a failure.

    A missing reply is a failure, and so is a reply whose reasoning never ends, which was cut short.
    """
    if reply is None:
        return Failure(Fault.EMPTY)
    if isinstance(reply, Failure):
        return reply
    answer = after_reasoning(reply)
    if REASONING_START.match(answer):
        return Failure(Fault.CUT)
    return answer


def read_reply(reply: Reply, extraction: Extraction) -> Reading:
    """Return the translation in a reply, or the failure that stands in its place."""
    answer = without_reasoning(reply)
    if isinstance(answer, Failure):
        return answer
    return extraction.translation_in(answer)


def texts_of(readings: Iterable[Reading]) -> list[str]:
    """Return each reading's text, which for a failure is empty."""
    return ["" if isinstance(reading, Failure) else reading for reading in readings]


def faults_of(readings: Iterable[Reading]) -> list[Fault]:
    """Return the cause of each reading that is a failure."""
    return [reading.fault for reading in readings if isinstance(reading, Failure)]


def counted_causes(causes: Iterable[str]) -> str:
    """Say how many replies have each cause, the commonest first."""
    return "; ".join(f"{count:,} {cause}" for cause, count in Counter(causes).most_common())
