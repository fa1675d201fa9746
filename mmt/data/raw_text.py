"""A split as people write it, cased and untokenised, for a model that has its own tokeniser."""

import re
from dataclasses import replace
from pathlib import Path

from mmt.data.corpus import Split
from mmt.data.references import References
from mmt.data.text import composed, letters, read_lines
from mmt.data.tokenizing import detokenize, looks_tokenized

RAW_FOLDERS = ("data/task1/raw", "task1/raw", "raw", "../raw")  # Multi30k's, from any of its levels
LEAST_FOUND = 0.95


def as_written(split: Split, root: Path, languages: list[str]) -> tuple[Split, list[str]]:
    """With the lines that have no raw form. It is still scored in the corpus's own form."""
    sides, lacking = [], []
    for side, lines in enumerate([split.source, split.target or []]):
        if split.written or not lines or not looks_tokenized(lines):
            sides.append(list(map(composed, split.written[side])) if split.written else lines)
            continue
        raw, language = _raw_file(root, split.name, languages[side]), languages[side]
        # Line by line, since the tokenised files may have been filtered or reordered.
        found = [_in_place(line, row, raw) for row, line in enumerate(lines)]
        known = {letters(line): line for line in raw} if None in found else {}
        found = [raw or known.get(letters(line)) for raw, line in zip(found, lines, strict=True)]
        if found.count(None) > (1 - LEAST_FOUND) * len(lines):
            lacking.append(f"{found.count(None):,} in {split.name}.{language}")
        sides.append(
            [composed(a or detokenize(b, language)) for a, b in zip(found, lines, strict=True)]
        )
    target = References(sides[1], raw=True) if split.target else None
    return replace(split, source=sides[0], target=target, scored_as=split), lacking


def _raw_file(root: Path, split: str, language: str) -> list[str]:
    names = [f"{split}.{language}{suffix}" for suffix in (".gz", "")]
    paths = (root / folder / name for folder in RAW_FOLDERS for name in names)
    return next((read_lines(path) for path in paths if path.is_file()), [])


def _in_place(line: str, row: int, raw: list[str]) -> str | None:
    return raw[row] if row < len(raw) and letters(raw[row]) == letters(line) else None


def bare_words(sentence: str) -> str:
    """As many words, each as a tokenised corpus would have it: lower-cased, without its stops."""
    words = sentence.lower().split()
    return " ".join(w if w[0] == "<" else re.sub(r"^\W+|(['’]s)?\W*$", "", w) or w for w in words)
