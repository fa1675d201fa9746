"""Hiding source words, so that only the image can supply them (Caglayan et al. 2019)."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmt.data.text import composed, read_text
from mmt.errors import InputError, unknown

MASK = "<mask>"
WORD_LISTS = {
    "colors": """black blue brown gold golden gray green grey maroon navy orange pink purple red
        silver tan teal turquoise violet white yellow""",
    "people": """adult adults baby boy boys child children female gentleman girl girls guy guys kid
        kids ladies lady male man men people person teenager teenagers toddler woman women""",
}
RAW_WORD = re.compile(r"\w+(?:-\w+)*")
WHOLE_TOKEN = re.compile(r"\S*&#?\w+;\w*|\d+(,\d+)+|\W")  # &apos;s, 1,000 or a sign


@dataclass(frozen=True)
class Mask:
    keep: int | None = None
    words: frozenset[str] = frozenset()
    of_raw_text: bool = False  # in which stops and quotes touch their word

    def apply(self, sentence: str) -> str:
        if self.of_raw_text and self.words:
            sentence = RAW_WORD.sub(
                lambda m: MASK if m[0].lower() in self.words else m[0], sentence
            )
        words = sentence.split()
        keep = len(words) if self.keep is None else self.keep
        return " ".join(
            word if position < keep and word.lower() not in self.words else MASK
            for position, word in enumerate(words)
        )

    def to_json(self) -> list[Any]:
        return [self.keep, sorted(self.words)]


def canonical_mask(value: str) -> str:
    kind, _, argument = value.strip().partition(":")
    kind = kind.lower()
    if kind == "keep" and argument.strip().isdecimal():
        return f"keep:{int(argument)}"
    if kind == "words" and argument:
        return f"words:{Path(argument).expanduser().resolve()}"
    if kind in ("none", *WORD_LISTS) and not argument:
        return kind
    raise unknown("mask", value, ["none", "keep:N", "words:FILE", *WORD_LISTS])


def read_mask(value: str) -> Mask:
    """The mask that a canonical value names."""
    kind, _, argument = value.partition(":")
    if kind == "keep":
        return Mask(keep=int(argument))
    if kind == "words":
        words = _listed_words(composed(read_text(Path(argument))).lower())
        if not words:
            raise InputError(f"{argument} lists no words to mask.")
        return Mask(words=frozenset(words))
    return Mask(words=frozenset(WORD_LISTS.get(kind, "").split()))


def _listed_words(text: str) -> list[str]:
    """Parted by white space, commas or semicolons, and perhaps quoted. A lone sign is a word."""
    words = []
    for line in text.splitlines():
        for token in line.split():
            is_separator = token in ",;" and token != line.strip()
            if WHOLE_TOKEN.fullmatch(token) and not is_separator:
                words.append(token)
            else:
                parts = (part.strip('"[]') for part in re.split(r"[,;，、]", token))
                words += [re.sub(r"^'(.+)'$", r"\1", part) for part in parts if part]
    return words
