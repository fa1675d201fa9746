"""Find those of a system's outputs that may be no translations, such as a chat model's refusals.

That cannot be known for sure, so nothing here changes a text or a score. An *audit*, which tests
whether a system does better with the right images, is only judged a second time without these
sentences. It gives no verdict if the two judgements differ.

Each sentence is a *row*, and has one output for each kind of image, such as the right one or a
wrong one. The outputs with one kind of image are a *column*. An output is *far* if at most half of
its words are in its reference. Its *relatedness* is its chrF against its own reference, less what
it scores by chance against those of other sentences.
"""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mmt.data.masking import MASK
from mmt.scoring.extras import words_of
from mmt.scoring.metrics import chrf_counts, chrf_of

MANY_SOURCES = 3  # that get the same output, for it to be a stock reply
LEAST_RELATED = 3  # the relatedness below which an output has nothing to do with its sentence
WELL_RELATED = 15  # that above which it is surely a translation of it
CLEARLY_RELATED = 30  # plain chrF, for references that follow a template and so are all as near
CHANCE_ROWS = 8  # the other references that show what an output scores by chance
SHORTEST = 1 / 3  # an output's length, over its reference's
LONGEST = 2
SLACK = 15  # characters beyond those limits, which matter for short sentences
REMARK_WORDS = 2  # the fewest added words that count as a remark
CHAT_LANGUAGES = "en", "zh"  # that models fall back into
SURE = 0.95  # of an output's language
MOST_MISJUDGED = 0.05  # of the references, or else languages are not told apart
LANGUAGE_ROWS = 200  # the references on which that is tried


class Doubt(StrEnum):
    """Why an output may be no translation. Each value completes "12 replies ..."."""

    EMPTY = "were empty"
    REMARK = "added words to the translation that another image got"
    STOCK = "were the same for many sentences"
    LANGUAGE = "were in another language"
    UNRELATED = "had an odd length or little to do with their sentence"


class SentenceOutput(NamedTuple):
    """A text that was given for one sentence, with any of the images."""

    row: int
    text: str


Doubts = dict[str, dict[int, Doubt]]  # by the name of the images, and by row
Columns = Sequence[Sequence[str | None]]  # the outputs with each kind of image, the right one first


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
    doubt_of_output, far_outputs = _check_each_sentence(columns, references, may_guess)

    # The slower checks look only at the outputs that are far from their references. Where several
    # checks doubt one output, the last names the cause.
    if not may_guess:
        doubt_of_output |= dict.fromkeys(
            _unrelated(far_outputs, columns, references), Doubt.UNRELATED
        )
    doubt_of_output |= dict.fromkeys(
        _in_other_language(far_outputs, references, languages), Doubt.LANGUAGE
    )
    doubt_of_output |= dict.fromkeys(
        _stock(far_outputs, columns, references, sources or references), Doubt.STOCK
    )

    doubts: Doubts = {images: {} for images in outputs}
    for (row, text), doubt in sorted(doubt_of_output.items()):
        for images, column in outputs.items():
            if column[row] == text:
                doubts[images][row] = doubt
    return doubts


def _check_each_sentence(
    columns: Columns, references: Sequence[str], may_guess: bool
) -> tuple[dict[SentenceOutput, Doubt], list[SentenceOutput]]:
    """Run the quick checks, which need only one sentence's outputs and its reference.

    Returns the doubts that they raise, and the outputs that share few words with their references.
    """
    doubts: dict[SentenceOutput, Doubt] = {}
    far_outputs: list[SentenceOutput] = []
    for row, reference in enumerate(references):
        words_by_text = {}
        for column in columns:
            text = column[row]
            if text is not None and text not in words_by_text:
                words_by_text[text] = words_of(text)
        reference_words = set(words_of(reference))

        for text, words in words_by_text.items():
            if not text:
                doubts[SentenceOutput(row, text)] = Doubt.EMPTY
                continue
            if not may_guess and _has_odd_length(text, reference):
                doubts[SentenceOutput(row, text)] = Doubt.UNRELATED
            if not _are_mostly_in(words, reference_words):
                far_outputs.append(SentenceOutput(row, text))
        for text in _with_remarks(words_by_text, columns[0][row], reference_words):
            doubts[SentenceOutput(row, text)] = Doubt.REMARK
    return doubts, far_outputs


def _has_odd_length(text: str, reference: str) -> bool:
    """Say whether an output is too short or too long to be a translation of its sentence."""
    shortest = SHORTEST * (len(reference) - SLACK)
    longest = LONGEST * len(reference) + SLACK
    return not shortest <= len(text) <= longest


def _are_mostly_in(words: Sequence[str], reference_words: set[str]) -> bool:
    """Say whether the reference has over half of these words."""
    shared = sum(word in reference_words for word in words)
    return 2 * shared > len(words)


def _with_remarks(
    words_by_text: dict[str, list[str]], right: str | None, reference_words: set[str]
) -> list[str]:
    """Find a sentence's outputs that are another output plus words which the reference lacks.

    Such words are probably a remark, as on a wrong image. Each output is compared with `right`, the
    output with the right image, and the longer of the two is the one that is returned.
    """
    if not right:
        return []
    with_remarks = []
    for other in words_by_text:
        shorter, longer = sorted([right, other], key=lambda text: len(words_by_text[text]))
        shorter_words = words_by_text[shorter]
        longer_words = words_by_text[longer]
        if not shorter_words or len(longer_words) < len(shorter_words) + REMARK_WORDS:
            continue
        # With a space at each end, only whole words can match.
        whole = f" {' '.join(longer_words)} "
        part = f" {' '.join(shorter_words)} "
        if part not in whole:
            continue
        added_words = whole.replace(part, " ", 1).split()
        if not _are_mostly_in(added_words, reference_words):
            with_remarks.append(longer)
    return with_remarks


def _unrelated(
    far: list[SentenceOutput], columns: Columns, references: Sequence[str]
) -> list[SentenceOutput]:
    """Find the outputs unrelated to their sentence, where another image gave a real translation.

    A system that is simply poor has no such better output, and so raises no doubt.
    """

    def alternatives_to(output: SentenceOutput) -> list[SentenceOutput]:
        texts = {column[output.row] for column in columns} - {output.text}
        return [SentenceOutput(output.row, text) for text in texts if text]

    with_alternatives = [output for output in far if alternatives_to(output)]
    relatedness = _relatedness(with_alternatives, references)
    suspects = [output for output in with_alternatives if relatedness[output] < LEAST_RELATED]

    alternatives = []
    for output in suspects:
        alternatives += alternatives_to(output)
    of_alternatives = _relatedness(alternatives, references)

    unrelated = []
    for output in suspects:
        best_relatedness = max(of_alternatives[other] for other in alternatives_to(output))
        if best_relatedness > WELL_RELATED:
            unrelated.append(output)
    return unrelated


def _stock(
    far: list[SentenceOutput], columns: Columns, references: Sequence[str], sources: Sequence[str]
) -> list[SentenceOutput]:
    """Find stock replies: texts that are given for many sources, and fit those only by chance.

    This finds a refusal in any language, without a list of phrases.
    """
    rows_by_text: dict[str, set[int]] = {output.text: set() for output in far}
    for column in columns:
        for row, text in enumerate(column):
            if text in rows_by_text:
                rows_by_text[text].add(row)

    # For each repeated text, a few of the outputs that have it.
    samples: dict[str, list[SentenceOutput]] = {}
    sampled: list[SentenceOutput] = []
    for text, rows in rows_by_text.items():
        if len(rows) < MANY_SOURCES:
            continue
        distinct_rows = _one_row_for_each_source(rows, sources)
        if len(distinct_rows) >= MANY_SOURCES:
            samples[text] = [SentenceOutput(row, text) for row in _spread(distinct_rows)]
            sampled += samples[text]

    relatedness = _relatedness(sampled, references)
    stock = []
    for text, sample in samples.items():
        if np.mean([relatedness[output] for output in sample]) < LEAST_RELATED:
            stock += [SentenceOutput(row, text) for row in rows_by_text[text]]
    return stock


def _one_row_for_each_source(rows: set[int], sources: Sequence[str]) -> list[int]:
    """Keep one of the rows whose sources show the same words.

    Sources that differ only in how many words are hidden rightly get the same guess.
    """
    row_by_words = {}
    for row in sorted(rows):
        visible_words = tuple(words_of(sources[row].replace(MASK, "")))
        row_by_words[visible_words] = row
    return list(row_by_words.values())


def _relatedness(
    outputs: list[SentenceOutput], references: Sequence[str]
) -> dict[SentenceOutput, float]:
    """Return each output's chrF, less what it scores against other sentences' references.

    Any text in the right language shares some characters with a reference, and that part says
    nothing. A chrF above CLEARLY_RELATED is returned as it is.
    """

    def chrf(texts: list[str], rows: list[int]) -> np.ndarray:
        lowered_references = [references[row].lower() for row in rows]
        return chrf_of(chrf_counts([text.lower() for text in texts], lowered_references))

    scores = chrf([output.text for output in outputs], [output.row for output in outputs])
    unclear = np.flatnonzero(scores <= CLEARLY_RELATED)
    texts = [outputs[place].text for place in unclear]
    by_chance = [chrf(texts, [row] * len(texts)) for row in _spread(range(len(references)))]
    scores[unclear] -= np.mean(by_chance, axis=0)
    return dict(zip(outputs, scores.tolist(), strict=True))


def _spread(rows: Sequence[int], count: int = CHANCE_ROWS) -> Sequence[int]:
    """Choose at most `count` of the rows at even steps, as a sample that is always the same."""
    return rows[:: math.ceil(len(rows) / count)]


def _in_other_language(
    far: list[SentenceOutput], references: Sequence[str], languages: Sequence[str]
) -> list[SentenceOutput]:
    """Find the outputs in the source's language, English or Chinese, where the reference is not.

    Return [] if the target language is unknown to the identifier, or if it misjudges too many of
    the references to be trusted.
    """
    source_code, target_code = languages
    source = source_code.partition("_")[0]  # without any region, as in `zh_CN`
    target = target_code.partition("_")[0]
    if not (far and target):
        return []
    identifier = _identifier(frozenset({source, target, *CHAT_LANGUAGES}))
    if target not in identifier.labels:
        return []

    def is_other(text: str) -> bool:
        probabilities = dict(identifier.rank(text.replace(MASK, "")))
        return probabilities[target] < 1 - SURE

    rows = _spread(range(len(references)), LANGUAGE_ROWS)
    misjudged = sum(is_other(references[row]) for row in rows)
    if misjudged > MOST_MISJUDGED * len(rows):
        return []
    in_other = [output for output in far if is_other(output.text)]
    return [output for output in in_other if not is_other(references[output.row])]


@cache
def _identifier(languages: frozenset[str]) -> Any:
    """Load a language identifier that chooses among those of these languages that it knows."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(languages.intersection(identifier.labels))
    return identifier
