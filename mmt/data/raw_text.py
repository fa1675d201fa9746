"""Recovers the raw form of a split: its sentences as people wrote them, cased and untokenised.

A pretrained model has its own tokeniser, and translates badly from Multi30k's lower-cased tokens.
So it is given the raw form, while its output is still scored in the corpus's own form.

A split is a training, validation or test set. `trial.data_folder` asks for the raw splits.
"""

import re
from dataclasses import replace
from pathlib import Path

from mmt.data.references import References
from mmt.data.split import Split
from mmt.data.text import composed, letters, read_lines
from mmt.data.tokenizing import detokenize, looks_tokenized

# Where Multi30k's raw files lie, as seen from each of its folders that a user may pass.
RAW_FOLDERS = ("data/task1/raw", "task1/raw", "raw", "../raw")
LEAST_FOUND = 0.95  # if a smaller share of a file's lines has a raw form, the user is told
SIGNS_AROUND_A_WORD = re.compile(r"^\W+|(['’]s)?\W*$")  # with any possessive ending


def as_written(split: Split, root: Path, languages: list[str]) -> tuple[Split, list[str]]:
    """Return the raw form of a split, and notes on the files for which that is largely unknown.

    The raw text comes from the corpus's own files if we tokenised those, and otherwise from
    Multi30k's raw files under `root`. Text that does not look tokenised is raw already. A line
    whose raw form is not found is detokenised instead. A note counts such lines, as `300 in
    val.de`.
    """
    sides = []
    notes = []
    for side, lines in enumerate([split.source, split.target or []]):
        if split.written:
            sides.append([composed(line) for line in split.written[side]])
        elif not lines or not looks_tokenized(lines):
            sides.append(lines)
        else:
            language = languages[side]
            raw_lines = _read_raw_file(root, split.name, language)
            originals = _find_originals(lines, raw_lines)
            missing_count = originals.count(None)
            if missing_count > (1 - LEAST_FOUND) * len(lines):
                notes.append(f"{missing_count:,} in {split.name}.{language}")
            sides.append(_original_or_detokenized(originals, lines, language))

    source, target = sides
    references = References(target, raw=True) if split.target else None
    return replace(split, source=source, target=references, scored_as=split), notes


def _read_raw_file(root: Path, split: str, language: str) -> list[str]:
    """Return the lines of Multi30k's raw file for a split, or none if there is no such file."""
    for folder in RAW_FOLDERS:
        for suffix in (".gz", ""):
            path = root / folder / f"{split}.{language}{suffix}"
            if path.is_file():
                return read_lines(path)
    return []


def _find_originals(lines: list[str], raw_lines: list[str]) -> list[str | None]:
    """Return for each tokenised line the raw line that has the same letters, or None.

    The raw line in the same row is tried first. Any other may serve, since the tokenised file may
    have been filtered or reordered.
    """
    originals: list[str | None] = []
    for row, line in enumerate(lines):
        is_in_same_row = row < len(raw_lines) and letters(raw_lines[row]) == letters(line)
        originals.append(raw_lines[row] if is_in_same_row else None)

    if None in originals:
        by_letters = {letters(raw_line): raw_line for raw_line in raw_lines}
        for row, line in enumerate(lines):
            if not originals[row]:
                originals[row] = by_letters.get(letters(line))
    return originals


def _original_or_detokenized(
    originals: list[str | None], lines: list[str], language: str
) -> list[str]:
    """Return each line's raw original or, where none was found, the line detokenised."""
    sentences = []
    for original, line in zip(originals, lines, strict=True):
        sentence = original or detokenize(line, language)
        sentences.append(composed(sentence))
    return sentences


def bare_words(sentence: str) -> str:
    """Lower-case a raw sentence and strip the punctuation from its words, keeping their number.

    Some models look source words up, as in a list of the classes of objects. With this, they find
    the words of raw text as they would those of tokenised text, at the same positions.
    """
    words = []
    for word in sentence.lower().split():
        is_special_token = word.startswith("<")  # such as <mask>
        bare_word = word if is_special_token else SIGNS_AROUND_A_WORD.sub("", word)
        words.append(bare_word or word)  # a lone symbol stays, or the later words would shift
    return " ".join(words)
