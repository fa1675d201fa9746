"""Refuse text that is about to be scored, if most lines carry something besides a translation.

An *extra* is anything in a line that is no part of the translation, such as a score, a tag, a label
or a remark. It would be scored as if it were. A line's *counterparts* are the lines that it is
scored against: an output's references, or a reference's output. Translations of one sentence differ
too, but seldom by the same thing in most lines. So this finds extras in files and in a model's
replies alike, whoever wrote them.

A *side* is the outputs of one system, or one file of references, and a *column* is a sample of its
lines. A *sign* is a character or a label that extras tend to hold. `output_files.py` checks files
here, and an audit checks a model's replies.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmt.data.text_forms import SPECIAL_TOKEN, as_plain_words, lowered
from mmt.data.tokenizing import sampled
from mmt.errors import InputError
from mmt.scoring.metrics import chrf_counts, chrf_of

MOST = 0.5  # the share of the lines that counts as most of them
FEWEST_LINES = 3  # In fewer, any difference would be one of "most lines".
PHRASE_WORDS = 3
MUCH_LONGER = 1.6  # times the counterpart. A line that repeats its source is nearly twice as long.
UNRELATED_CHRF = 10  # Below this, outputs hold next to nothing of their references.
SHOWN_CHARACTERS = 300

# These stand for a real tab and line break, which would pass for spaces.
TAB = "␉"
LINE_BREAK = "␊"
# The patterns that extras tend to hold, each under its description for the user.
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
ANY_SIGN = re.compile("|".join(f"({pattern})" for pattern in SIGNS.values()))  # a group for each
SIGN_NAMES = list(SIGNS)
JSON_FIELDS = "fields of JSON"
JSON_START = re.compile(r'\{\W*"[^"]+"\s*:')
# `\w` would cut Indic words at their vowels, so a word is whatever lies between punctuation.
WORD = re.compile(
    r"[^\s!-/:-@\[-`{-~¡«»¿،؟।॥\u2010-\u205e␉␊\u3000-\u3003\u3008-\u3011！（），：；？]+"
)
LABEL = re.compile(rf"({WORD.pattern})\W{{0,3}}[:：]")  # such as "Translation:"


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
    size: int  # the letters of its different words. A weak model that loops does not add to it.


Column = list[Line]  # the sampled lines of one side


class Extra(NamedTuple):
    """Something that may be no part of the translations, and the lines that have it."""

    description: str
    rows: list[int]  # among the lines that are sampled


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

    `sources`, if given, show whether the sentences follow a template. A phrase that most references
    share is then a translation, and no extra.
    """
    reference_columns = [_read_column(side.lines) for side in references]
    sources_have_template = _follow_a_template(sampled(list(sources)))
    for output in outputs:
        output_column = _read_column(output.lines)
        suspects = [
            *_added_signs(output_column, reference_columns),
            *_added_phrases(output_column, reference_columns),
            *_added_foreign_words(output_column, reference_columns),
            _added_length(output_column, reference_columns),
        ]
        if extra := _first_in_most_lines(suspects, output_column, reference_columns[0], share):
            raise _refusal(output, references[0], extra, remedy)

        # A weak system leaves out much of its references, so less is asked in this direction.
        for reference, reference_column in zip(references, reference_columns, strict=True):
            suspects = _added_signs(reference_column, [output_column])
            if not sources_have_template:
                suspects += _added_phrases(reference_column, [output_column])
            if extra := _first_in_most_lines(suspects, reference_column, output_column, share):
                raise _refusal(reference, output, extra, reference_remedy)


def _read_column(lines: list[str]) -> Column:
    """Take a sample of one side's lines, and bring them into one form to compare them in."""
    with_visible_breaks = []
    for line in sampled(lines):
        line = line.strip().replace("\t", f" {TAB} ")
        with_visible_breaks.append(line.replace("\n", f" {LINE_BREAK} "))
    plain_lines, _ = as_plain_words(with_visible_breaks)
    return [_read_line(line) for line in lowered(plain_lines)]


def _read_line(line: str) -> Line:
    """Find the signs, labels and words of a lower-cased line."""
    text = html.unescape(SPECIAL_TOKEN.sub("", line)).strip(f" {TAB}{LINE_BREAK}")
    signs = set()
    for match in ANY_SIGN.finditer(text):
        group = match.lastindex or 1  # Groups count from 1, and one always matches.
        signs.add(SIGN_NAMES[group - 1])
    if ":" in text or "：" in text:  # The search for labels is slow.
        signs |= {f"the label '{word}:'" for word in LABEL.findall(text)}
    words = WORD.findall(text)
    size = sum(len(word) for word in set(words))
    return Line(text, signs, words, "".join(words), size)


def _by_row(lines: Column, counterparts: list[Column]) -> Iterator[tuple[int, Line, list[Line]]]:
    """Yield each row's number, its line, and that line's counterpart in each other column."""
    for row, (line, *others) in enumerate(zip(lines, *counterparts, strict=True)):
        yield row, line, others


def _added_signs(lines: Column, counterparts: list[Column]) -> list[Extra]:
    """Find the signs and labels that each line has, and its counterparts lack."""
    # The order is that in which they are reported.
    rows_with: dict[str, list[int]] = {name: [] for name in (JSON_FIELDS, *SIGNS)}
    for row, line, others in _by_row(lines, counterparts):
        if JSON_START.match(line.text):  # It is no translation, even if the other side is JSON too.
            rows_with[JSON_FIELDS].append(row)
        added = set(line.signs)
        for other in others:
            added -= other.signs
        for sign in sorted(added):
            rows_with.setdefault(sign, []).append(row)
    return [Extra(sign, rows) for sign, rows in rows_with.items()]


def _added_phrases(lines: Column, counterparts: list[Column]) -> list[Extra]:
    """Find the phrases that lines add to their translations, such as "here is the"."""
    rows_with = _rows_that_add(lines, counterparts, PHRASE_WORDS)
    return [Extra(f"the words '{phrase}'", rows) for phrase, rows in rows_with.items()]


def _added_foreign_words(lines: Column, counterparts: list[Column]) -> list[Extra]:
    """Find the single words that lines add, and that no counterpart of any line ever uses."""
    their_letters = []
    for column in counterparts:
        their_letters += [line.letters for line in column]
    all_their_text = " ".join(their_letters)

    extras = []
    for word, rows in _rows_that_add(lines, counterparts, 1).items():
        if len(rows) >= FEWEST_LINES and word not in all_their_text:
            extras.append(Extra(f"the word '{word}'", rows))
    return extras


def _rows_that_add(lines: Column, counterparts: list[Column], words: int) -> dict[str, list[int]]:
    """For each phrase of this many words, find the rows in which it is added to the translation.

    A phrase counts as added where the counterparts lack it, and the line would be nearer to their
    length without it. That spares a phrase which a system merely favours, since such a phrase takes
    the place of other words and makes no line longer.
    """
    rows_with: dict[str, list[int]] = {}
    for row, line, others in _by_row(lines, counterparts):
        surplus = line.size - max(other.size for other in others)
        if surplus <= 0:
            continue
        their_letters = " ".join(other.letters for other in others)
        for phrase in _phrases_in(line.words, words):
            letters = phrase.replace(" ", "")
            is_nearer_without = len(letters) < 2 * surplus
            if is_nearer_without and letters not in their_letters:
                rows_with.setdefault(phrase, []).append(row)
    return rows_with


def _added_length(lines: Column, counterparts: list[Column]) -> Extra:
    """Find the lines that add much text, which need not be the same in any two."""
    rows = []
    for row, line, others in _by_row(lines, counterparts):
        if line.size > MUCH_LONGER * max(other.size for other in others):
            rows.append(row)
    return Extra("far more text", rows)


def _phrases_in(words: list[str], length: int) -> list[str]:
    """Return each different phrase of `length` neighbouring words."""
    starts = range(len(words) - length + 1)
    phrases = [" ".join(words[start : start + length]) for start in starts]
    return list(dict.fromkeys(phrases))


def _follow_a_template(sources: list[str]) -> bool:
    """Return whether most sources share a phrase.

    If they do, a phrase that most references share is probably its translation, and no extra.
    """
    lines_with: Counter[str] = Counter()
    for source in sources:
        lines_with.update(_phrases_in(words_of(source), PHRASE_WORDS))
    return max(lines_with.values(), default=0) > MOST * len(sources)


def _first_in_most_lines(
    suspects: list[Extra], lines: Column, counterparts: Column, share: float
) -> Extra | None:
    """Return the first suspected extra that over `share` of the lines carry, or None.

    Blank lines do not count. Lines that have nothing to do with their counterparts have no extra,
    unless they are JSON.
    """
    filled_rows = {row for row, line in enumerate(lines) if line.text and counterparts[row].text}
    most_allowed = max(share * len(filled_rows), FEWEST_LINES - 1)
    for suspect in suspects:
        if len(suspect.rows) <= most_allowed:  # This spares the intersection for nearly all.
            continue
        rows = sorted(filled_rows.intersection(suspect.rows))
        if len(rows) <= most_allowed:
            continue
        if JSON_START.match(lines[rows[0]].text) or _are_related(lines, counterparts):
            return Extra(suspect.description, rows)
    return None


def _are_related(lines: Column, counterparts: Column) -> bool:
    """Return whether the lines hold some of their counterparts' text.

    An untrained model's babble has no translation in it that an extra could spoil, so it gets its
    low score.
    """
    letters = [line.letters for line in lines]
    their_letters = [line.letters for line in counterparts]
    chrf = chrf_of(chrf_counts(letters, their_letters).sum(0))
    return bool(chrf >= UNRELATED_CHRF)


def _refusal(side: Side, other: Side, extra: Extra, remedy: str) -> InputError:
    """Return the error that names an extra of `side`, with a line that has it and the remedy."""
    example = sampled(side.lines)[extra.rows[0]]
    return InputError(
        f"Most lines of {side.name} carry {extra.description}, unlike those of {other.name}. "
        f"That would be scored as a part of the translation. One of them is:\n"
        f"  {example[:SHOWN_CHARACTERS]!r}\n{remedy}"
    )
