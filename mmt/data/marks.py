"""What other toolkits leave in text, such as the joints of subwords, and the way back to words."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Marks(NamedTuple):
    sign: str
    step: str  # joining them, in a signature
    pattern: str
    least_share: float  # of the lines. In fewer, the sign is taken to be text
    join: Callable[[str], str]


BPE = Marks("@@", "unbpe", r"\S@@ \S", 0.01, lambda line: re.sub(r"@@ |(?<=\S)@@$", "", line))
SENTENCEPIECE = Marks("▁", "unspm", r"(^| )▁", 0.5, lambda s: s.replace(" ", "").replace("▁", " "))
WORDPIECE = Marks("##", "unwordpiece", r"\S ##\w", 0.1, lambda line: re.sub(r" ##(?=\S)", "", line))
JOINER = Marks("￭", "unjoiner", "￭", 0, lambda line: re.sub(" ?￭ ?", "", line))  # OpenNMT's
SUBWORDS = (BPE, SENTENCEPIECE, WORDPIECE, JOINER)
HYPHENS = re.compile(r" @([-,.])@ ")  # Moses's, inside a word or a number
CONTROL_TOKENS = re.compile(
    r"</?s>|<(pad|bos|eos|sos|blank|end_of_turn)>|<\|[\w-]+\|>|\[(CLS|SEP|PAD)\]", re.IGNORECASE
)
# Those of NLLB, mBART, M2M-100, Marian and MADLAD.
LANGUAGE_TAG = re.compile(
    r"^\s*([a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{2,3}__|>>\w+<<|<2\w+>)"
)


def marks_in(lines: list[str], *, rare_too: bool = False) -> Marks | None:
    """The marks that cut these lines into subwords. With `rare_too`, one `@@` is enough."""
    for marks in SUBWORDS:
        count = sum(marks.sign in line and bool(re.search(marks.pattern, line)) for line in lines)
        least = 0 if rare_too and marks is BPE else marks.least_share * len(lines)
        if count > least:
            return marks
    return None


def joined(lines: list[str], marks: Marks) -> list[str]:
    return [" ".join(marks.join(line).split()) for line in lines]


def in_words(line: str) -> str:
    """Judged by itself, so that its translation does not depend on the lines around it."""
    marks = marks_in([line])
    return joined([line], marks)[0] if marks else line


def without_marks(lines: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """A toolkit's output as plain words, with the steps that this took."""
    steps = []
    bare = [" ".join(LANGUAGE_TAG.sub("", CONTROL_TOKENS.sub(" ", x)).split()) for x in lines]
    if bare != lines:
        steps.append("untag")
    if marks := marks_in(bare, rare_too=True):
        bare = joined(bare, marks)
        steps.append(marks.step)
    whole = [HYPHENS.sub(r"\1", line) for line in bare]
    if whole != bare:
        steps.append("unhyphen")
    return whole, tuple(steps)
