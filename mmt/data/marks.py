"""Finds and removes the marks that other toolkits leave in text.

Those are the markers that join subwords (`wal@@ king`), control tokens (`</s>`), language tags
(`deu_Latn`) and Moses's hyphens (`t @-@ shirt`). A corpus or a system's output that has them must
become plain words before it is trained on or scored.
"""

import re
from collections.abc import Callable
from typing import NamedTuple


class Marks(NamedTuple):
    """One toolkit's way of marking where a word was cut into subwords."""

    sign: str
    step: str  # the name of this joining, in the list of changes that is shown with a score
    pattern: str  # matches a line that is cut in this way
    least_share: float  # if no more than this share of lines match, `sign` is ordinary text
    join: Callable[[str], str]  # turns one line into words


def _join_bpe(line: str) -> str:
    """Join the subwords of subword-nmt: `wal@@ king` becomes `walking`."""
    return re.sub(r"@@ |(?<=\S)@@$", "", line)


def _join_sentencepiece(line: str) -> str:
    """Join the subwords of SentencePiece: `▁a ▁wal king` becomes ` a walking`."""
    return line.replace(" ", "").replace("▁", " ")


def _join_wordpiece(line: str) -> str:
    """Join the subwords of WordPiece: `wal ##king` becomes `walking`."""
    return re.sub(r" ##(?=\S)", "", line)


def _join_opennmt(line: str) -> str:
    """Join the subwords of OpenNMT: `wal￭ king` becomes `walking`."""
    return re.sub(" ?￭ ?", "", line)


BPE = Marks("@@", "unbpe", r"\S@@ \S", least_share=0.01, join=_join_bpe)
SENTENCEPIECE = Marks("▁", "unspm", r"(^| )▁", least_share=0.5, join=_join_sentencepiece)
WORDPIECE = Marks("##", "unwordpiece", r"\S ##\w", least_share=0.1, join=_join_wordpiece)
OPENNMT = Marks("￭", "unjoiner", "￭", least_share=0, join=_join_opennmt)
SUBWORD_MARKS = (BPE, SENTENCEPIECE, WORDPIECE, OPENNMT)

MOSES_HYPHEN = re.compile(r" @([-,.])@ ")  # inside a word or a number
CONTROL_TOKEN = re.compile(
    r"</?s>|<(pad|bos|eos|sos|blank|end_of_turn)>|<\|[\w-]+\|>|\[(CLS|SEP|PAD)\]", re.IGNORECASE
)
# The tags of NLLB, mBART, M2M-100, Marian and MADLAD, in that order.
LANGUAGE_TAG = re.compile(
    r"^\s*([a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{2,3}__|>>\w+<<|<2\w+>)"
)


def marks_in(lines: list[str], *, rare_too: bool = False) -> Marks | None:
    """Return the marks that cut these lines into subwords, or None if they are whole words.

    A marker may also be ordinary text, so it counts only if enough of the lines have it. With
    `rare_too`, a single `@@` is enough.
    """
    for marks in SUBWORD_MARKS:
        # Looking for the marker is much quicker than the pattern, and rules out most lines.
        with_sign = [line for line in lines if marks.sign in line]
        marked_count = sum(1 for line in with_sign if re.search(marks.pattern, line))
        least_share = 0 if rare_too and marks is BPE else marks.least_share
        if marked_count > least_share * len(lines):
            return marks
    return None


def joined(lines: list[str], marks: Marks) -> list[str]:
    """Join the subwords of each line into words, with single spaces between them."""
    return [" ".join(marks.join(line).split()) for line in lines]


def in_words(line: str) -> str:
    """Join any subwords of one line that is to be translated.

    The line is judged by itself, so that its translation does not depend on the lines around it.
    """
    marks = marks_in([line])
    if marks is None:
        return line
    return joined([line], marks)[0]


def without_marks(lines: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Return a toolkit's output as plain words, with the names of the steps that changed it."""
    steps = []

    untagged = [_without_tags(line) for line in lines]
    if untagged != lines:
        steps.append("untag")

    words = untagged
    marks = marks_in(untagged, rare_too=True)
    if marks:
        words = joined(untagged, marks)
        steps.append(marks.step)

    plain = [MOSES_HYPHEN.sub(r"\1", line) for line in words]
    if plain != words:
        steps.append("unhyphen")
    return plain, tuple(steps)


def _without_tags(line: str) -> str:
    """Remove a line's control tokens, and then any language tag at its start."""
    line = CONTROL_TOKEN.sub(" ", line)
    line = LANGUAGE_TAG.sub("", line)
    return " ".join(line.split())
