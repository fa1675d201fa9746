"""Text that another toolkit has already cut into subwords, and the way back to words."""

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


def marks_in(lines: list[str], *, rare_too: bool = False) -> Marks | None:
    """Those of subword-nmt, SentencePiece or WordPiece. With `rare_too`, one `@@` is enough."""
    for marks in (BPE, SENTENCEPIECE, WORDPIECE):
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
