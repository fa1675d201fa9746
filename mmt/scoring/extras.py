"""The one check on what is about to be scored: do most lines carry something that their
counterparts lack?

Scores, tags, labels and remarks all show up that way, in files and in replies, and whoever wrote
them. Translations of one sentence differ too, but seldom by the same thing in most lines.
"""

import html
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmt.data.text_forms import SPECIAL_TOKEN, as_plain_words, lowered
from mmt.data.tokenizing import sampled
from mmt.errors import InputError
from mmt.scoring.metrics import chrf_counts, chrf_of

MOST = 0.5  # of the lines
FEWEST_LINES = 3  # in fewer, any difference would be one of "most lines"
RUN = 3  # words
MUCH_LONGER = 1.6  # times the counterpart. A line that repeats its source is nearly twice as long
UNRELATED = 10  # chrF
SHOWN_CHARACTERS = 300

TAB, LINE_BREAK = "␉", "␊"  # stand for the real ones, which would pass for spaces
SIGNS = {
    "a line break": LINE_BREAK,
    "a tab": TAB,
    "a bar": r"\|",
    "braces": "[{}]",
    "square brackets": r"[\[\]【】]",
    "angle brackets": "[<>]",
    "brackets": "[()（）]",
    "markup": r"[*`#_\\]",
    "a symbol": "[=/←-⇿☀-➿\U0001f300-\U0001faff]",
    "quotation marks": "[\"“”„«»「」『』《》]|^['‘‚]",
    "a dash or a bullet": r"(?<!\S)[-–—•]+(?!\S)",
    "digits": r"\d",
}
ANY_SIGN = re.compile("|".join(f"({pattern})" for pattern in SIGNS.values()))
SIGN_NAMES = list(SIGNS)
JSON_START = re.compile(r'\{\W*"[^"]+"\s*:')
# `\w` would cut Indic words at their vowels, so a word is whatever lies between punctuation.
WORD = re.compile(
    r"[^\s!-/:-@\[-`{-~¡«»¿،؟।॥\u2010-\u205e␉␊\u3000-\u3003\u3008-\u3011！（），：；？]+"
)
LABEL = re.compile(rf"({WORD.pattern})\W{{0,3}}[:：]")


class Side(NamedTuple):
    """The lines of one file, or the replies with one kind of image, as they were written."""

    name: str  # completes "most lines of ..."
    lines: list[str]


@dataclass(frozen=True)
class Line:
    """What a line carries, whatever its case, tokens and escapes."""

    text: str
    signs: set[str]  # each described for the user
    words: list[str]
    letters: str  # its words without the spaces, which tokenisers place differently
    size: int  # the letters of its different words. A weak model that loops does not add to it


class Extra(NamedTuple):
    description: str
    rows: list[int]  # that carry it, among those that are sampled


def words_of(text: str) -> list[str]:
    """Split a text into lower-cased words. In a script without spaces, each clause is one."""
    return WORD.findall(text.lower())


def check_no_extras(
    outputs: Sequence[Side],
    references: Sequence[Side],
    remedy: str,
    reference_remedy: str,
    sources: Sequence[str] = (),
    share: float = MOST,
) -> None:
    """Refuse outputs or references, if over `share` of them carry what the other side lacks.

    The remedies tell the user what to do about the outputs, and about the references.
    """
    wanted = [_read(side.lines) for side in references]
    has_template = _share_a_run(sampled(list(sources)))
    for side in outputs:
        written = _read(side.lines)
        suspects = _signs(written, wanted) + _phrases(written, wanted) + _length(written, wanted)
        if extra := _first_of_most(suspects, written, wanted[0], share):
            raise _refusal(side, references[0], extra, remedy)

        # A weak system leaves out much of its references, so less is asked in this direction.
        for reference, lines in zip(references, wanted, strict=True):
            suspects = _signs(lines, [written])
            if not has_template:
                suspects += _runs(lines, [written])
            if extra := _first_of_most(suspects, lines, written, share):
                raise _refusal(reference, side, extra, reference_remedy)


def _read(lines: list[str]) -> list[Line]:
    visible = [
        line.strip().replace("\t", f" {TAB} ").replace("\n", f" {LINE_BREAK} ")
        for line in sampled(lines)
    ]
    plain, _ = as_plain_words(visible)
    return [_read_line(line) for line in lowered(plain)]


def _read_line(line: str) -> Line:
    text = html.unescape(SPECIAL_TOKEN.sub("", line)).strip(f" {TAB}{LINE_BREAK}")
    signs = {SIGN_NAMES[(match.lastindex or 1) - 1] for match in ANY_SIGN.finditer(text)}
    if ":" in text or "：" in text:
        signs |= {f"the label '{word}:'" for word in LABEL.findall(text)}
    words = WORD.findall(text)
    return Line(text, signs, words, "".join(words), sum(map(len, set(words))))


def _signs(lines: list[Line], counterparts: list[list[Line]]) -> list[Extra]:
    """Find the signs and labels that each line has, and its counterparts lack."""
    rows_with: dict[str, list[int]] = {name: [] for name in ("fields of JSON", *SIGNS)}
    for row, (line, *others) in enumerate(zip(lines, *counterparts, strict=True)):
        if JSON_START.match(line.text):  # no translation, even if the other side is JSON too
            rows_with["fields of JSON"].append(row)
        for sign in sorted(line.signs.difference(*(other.signs for other in others))):
            rows_with.setdefault(sign, []).append(row)
    return [Extra(sign, rows) for sign, rows in rows_with.items()]


def _phrases(lines: list[Line], counterparts: list[list[Line]]) -> list[Extra]:
    """Find the added runs of words, and the added single words that no counterpart ever uses."""
    all_letters = " ".join(other.letters for others in counterparts for other in others)
    unknown = [
        Extra(f"the word '{word}'", rows)
        for word, rows in _added(lines, counterparts, 1).items()
        if len(rows) >= FEWEST_LINES and word not in all_letters
    ]
    return _runs(lines, counterparts) + unknown


def _runs(lines: list[Line], counterparts: list[list[Line]]) -> list[Extra]:
    added = _added(lines, counterparts, RUN)
    return [Extra(f"the words '{run}'", rows) for run, rows in added.items()]


def _added(lines: list[Line], counterparts: list[list[Line]], count: int) -> dict[str, list[int]]:
    """For each run of `count` words, find the rows in which it is added to the translation.

    It is so where the counterparts lack it, and the line would be nearer to their length without
    it. A system's pet phrase takes the place of other words, and makes no line longer.
    """
    rows_with: dict[str, list[int]] = {}
    for row, (line, *others) in enumerate(zip(lines, *counterparts, strict=True)):
        surplus = line.size - max(other.size for other in others)
        if surplus <= 0:
            continue
        their_letters = " ".join(other.letters for other in others)
        for run in _runs_in(line.words, count):
            letters = run.replace(" ", "")
            if len(letters) < 2 * surplus and letters not in their_letters:
                rows_with.setdefault(run, []).append(row)
    return rows_with


def _length(lines: list[Line], counterparts: list[list[Line]]) -> list[Extra]:
    """Find the lines that add much text, which need not be the same in any two."""
    rows = [
        row
        for row, (line, *others) in enumerate(zip(lines, *counterparts, strict=True))
        if line.size > MUCH_LONGER * max(other.size for other in others)
    ]
    return [Extra("far more text", rows)]


def _runs_in(words: list[str], count: int) -> list[str]:
    runs = (" ".join(words[start : start + count]) for start in range(len(words) - count + 1))
    return list(dict.fromkeys(runs))


def _share_a_run(sources: list[str]) -> bool:
    """Whether the sources follow a template, as then the references' common words translate it."""
    counts = Counter(run for source in sources for run in _runs_in(words_of(source), RUN))
    return max(counts.values(), default=0) > MOST * len(sources)


def _first_of_most(
    suspects: list[Extra], lines: list[Line], counterparts: list[Line], share: float
) -> Extra | None:
    """Return the first of these that over `share` of the lines carry. Blank lines do not count."""
    filled = {row for row, line in enumerate(lines) if line.text and counterparts[row].text}
    least = max(share * len(filled), FEWEST_LINES - 1)
    for description, rows in suspects:
        if len(rows) <= least or len(carrying := sorted(filled.intersection(rows))) <= least:
            continue
        if JSON_START.match(lines[carrying[0]].text) or _are_related(lines, counterparts):
            return Extra(description, carrying)
    return None


def _are_related(lines: list[Line], counterparts: list[Line]) -> bool:
    """Whether the lines hold some of their counterparts' text.

    An untrained model's babble has no translation in it that an extra could spoil, so it gets its
    low score.
    """
    written = [line.letters for line in lines]
    wanted = [line.letters for line in counterparts]
    return bool(chrf_of(chrf_counts(written, wanted).sum(0)) >= UNRELATED)


def _refusal(side: Side, other: Side, extra: Extra, remedy: str) -> InputError:
    example = sampled(side.lines)[extra.rows[0]]
    return InputError(
        f"Most lines of {side.name} carry {extra.description}, unlike those of {other.name}. "
        f"That would be scored as a part of the translation. One of them is:\n"
        f"  {example[:SHOWN_CHARACTERS]!r}\n{remedy}"
    )
