"""Which of a system's outputs may be no translations, such as refusals.

That cannot be known for sure, so nothing here changes a text or a score. An audit is only judged a
second time without these sentences, and gives no verdict that turns on them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mmt.data.masking import MASK
from mmt.scoring.extras import words_of
from mmt.scoring.metrics import chrf_counts, chrf_of

MANY_SOURCES = 3
LEAST_RELATED = 3  # chrF above that with other sentences' references
WELL_RELATED = 15
CLEARLY_RELATED = 30  # plain chrF, for references that follow a template and so are all as near
CHANCE_ROWS = 8
SHORTEST, LONGEST = 1 / 3, 2  # an output's length, over its reference's
SLACK = 15  # characters
REMARK_WORDS = 2  # at least
CHAT_LANGUAGES = "en", "zh"  # that models fall back into
SURE = 0.95  # of an output's language
MOST_MISJUDGED = 0.05  # of the references, or else languages are not told apart
LANGUAGE_ROWS = 200


class Doubt(StrEnum):
    """Why an output may be no translation. Each value completes "12 replies ..."."""

    EMPTY = "were empty"
    REMARK = "added words to the translation that another image got"
    STOCK = "were the same for many sentences"
    LANGUAGE = "were in another language"
    UNRELATED = "had an odd length or little to do with their sentence"


class Output(NamedTuple):
    row: int
    text: str


Doubts = dict[str, dict[int, Doubt]]  # by the name of the images, and by row


def find_doubts(
    outputs: Mapping[str, Sequence[str | None]],
    references: Sequence[str],
    languages: Sequence[str],
    sources: Sequence[str] | None,
    may_guess: bool,
) -> Doubts:
    """Find the doubtful ones among one system's outputs with each kind of image.

    The outputs with the right images come first, and None stands for a call that failed.
    `may_guess` says that words of the source may be hidden, so that an honest translation can be
    short, or have nothing to do with its reference.
    """
    columns = list(outputs.values())
    found: dict[Output, Doubt] = {}
    far: list[Output] = []  # these share few words with their references, and need a closer look
    for row, reference in enumerate(references):
        versions = {text: words_of(text) for column in columns if (text := column[row]) is not None}
        wanted = set(words_of(reference))
        for text, words in versions.items():
            if not text:
                found[Output(row, text)] = Doubt.EMPTY
            elif not may_guess and _has_odd_length(text, reference):
                found[Output(row, text)] = Doubt.UNRELATED
            if text and not _are_mostly_in(words, wanted):
                far.append(Output(row, text))
        for text in _with_remarks(versions, columns[0][row], wanted):
            found[Output(row, text)] = Doubt.REMARK

    if not may_guess:
        found |= dict.fromkeys(_unrelated(far, columns, references), Doubt.UNRELATED)
    found |= dict.fromkeys(_in_other_language(far, references, languages), Doubt.LANGUAGE)
    found |= dict.fromkeys(_stock(far, columns, references, sources or references), Doubt.STOCK)

    doubts: Doubts = {images: {} for images in outputs}
    for (row, text), doubt in sorted(found.items()):
        for images, column in outputs.items():
            if column[row] == text:
                doubts[images][row] = doubt
    return doubts


def _has_odd_length(text: str, reference: str) -> bool:
    shortest = SHORTEST * (len(reference) - SLACK)
    return not shortest <= len(text) <= LONGEST * len(reference) + SLACK


def _are_mostly_in(words: Sequence[str], wanted: set[str]) -> bool:
    return 2 * sum(map(wanted.__contains__, words)) > len(words)


def _with_remarks(versions: dict[str, list[str]], right: str | None, wanted: set[str]) -> list[str]:
    """Find the versions that are the right image's plus a remark, or that one if it has a remark.

    `versions` has the words of each of a sentence's outputs, and `wanted` those of its reference.
    """
    if not right:
        return []
    found = []
    for other in versions:
        shorter, longer = sorted([right, other], key=lambda text: len(versions[text]))
        if not versions[shorter] or len(versions[longer]) < len(versions[shorter]) + REMARK_WORDS:
            continue
        whole, part = (f" {' '.join(versions[text])} " for text in (longer, shorter))
        if part in whole and not _are_mostly_in(whole.replace(part, " ", 1).split(), wanted):
            found.append(longer)
    return found


def _unrelated(
    far: list[Output], columns: Sequence[Sequence[str | None]], references: Sequence[str]
) -> list[Output]:
    """Find those that have nothing to do with a sentence that is translated with another image."""

    def rivals_of(output: Output) -> list[Output]:
        texts = {column[output.row] for column in columns} - {output.text}
        return [Output(output.row, text) for text in texts if text]

    contested = [output for output in far if rivals_of(output)]
    own = _relatedness(contested, references)
    unrelated = [output for output in contested if own[output] < LEAST_RELATED]
    theirs = _relatedness([rival for one in unrelated for rival in rivals_of(one)], references)
    return [one for one in unrelated if max(map(theirs.__getitem__, rivals_of(one))) > WELL_RELATED]


def _stock(
    far: list[Output],
    columns: Sequence[Sequence[str | None]],
    references: Sequence[str],
    sources: Sequence[str],
) -> list[Output]:
    """Find the texts that are given for many sources, and fit them no better than any others."""
    rows_of: dict[str, set[int]] = {output.text: set() for output in far}
    for column in columns:
        for row, text in enumerate(column):
            if text in rows_of:
                rows_of[text].add(row)

    samples: dict[str, list[Output]] = defaultdict(list)
    for text, rows in rows_of.items():
        if len(rows) < MANY_SOURCES:
            continue
        # Sources that differ only in how many words are hidden rightly get the same guess.
        by_source = {tuple(words_of(sources[row].replace(MASK, ""))): row for row in sorted(rows)}
        if len(by_source) >= MANY_SOURCES:
            samples[text] = [Output(row, text) for row in _spread(list(by_source.values()))]

    related = _relatedness([output for sample in samples.values() for output in sample], references)
    return [
        Output(row, text)
        for text, sample in samples.items()
        if np.mean([related[output] for output in sample]) < LEAST_RELATED
        for row in rows_of[text]
    ]


def _relatedness(outputs: list[Output], references: Sequence[str]) -> dict[Output, float]:
    """Give each output's chrF, less what it scores against other sentences' references."""

    def chrf(texts: list[str], rows: list[int]) -> np.ndarray:
        wanted = [references[row].lower() for row in rows]
        return chrf_of(chrf_counts([text.lower() for text in texts], wanted))

    scores = chrf([output.text for output in outputs], [output.row for output in outputs])
    unclear = np.flatnonzero(scores <= CLEARLY_RELATED)
    texts = [outputs[place].text for place in unclear]
    by_chance = [chrf(texts, [row] * len(texts)) for row in _spread(range(len(references)))]
    scores[unclear] -= np.mean(by_chance, axis=0)
    return dict(zip(outputs, scores.tolist(), strict=True))


def _spread(rows: Sequence[int], count: int = CHANCE_ROWS) -> Sequence[int]:
    """Choose at most `count` of the rows, from all over."""
    return rows[:: -(-len(rows) // count)]


def _in_other_language(
    far: list[Output], references: Sequence[str], languages: Sequence[str]
) -> list[Output]:
    """Find those in the source's language, English or Chinese, where the reference is not."""
    source, target = (language.partition("_")[0] for language in languages)
    if not (far and target):
        return []
    identifier = _identifier(frozenset({source, target, *CHAT_LANGUAGES}))
    if target not in identifier.labels:
        return []

    def is_other(text: str) -> bool:
        return dict(identifier.rank(text.replace(MASK, "")))[target] < 1 - SURE

    rows = _spread(range(len(references)), LANGUAGE_ROWS)
    if sum(is_other(references[row]) for row in rows) > MOST_MISJUDGED * len(rows):
        return []
    return [one for one in far if is_other(one.text) and not is_other(references[one.row])]


@cache
def _identifier(languages: frozenset[str]) -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(languages.intersection(identifier.labels))
    return identifier
