"""Hiding source words, so that only the image can supply them (Caglayan et al. 2019)."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from mmt.data.names import MULTI30K_ORDER, multi30k_name
from mmt.data.text import composed, letters, read_lines, read_text
from mmt.errors import InputError, unknown
from mmt.support.files import digest

MASK = "<mask>"
POSITIONS = "positions:"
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
    # By `sentence_key`, the words to hide. Each is named with how often it has come before, so
    # that it is found in the raw sentence too.
    listed: Mapping[str, list[tuple[str, int]]] = field(default_factory=dict, hash=False)

    def apply(self, sentence: str) -> str:
        if hidden := self.listed and self.listed.get(sentence_key(sentence)):
            for word, place in reversed(_counted_words(sentence)):
                if place in hidden:
                    sentence = sentence[: word.start()] + MASK + sentence[word.end() :]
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
        return [self.keep, sorted(self.words), *([self.listed] if self.listed else [])]


def sentence_key(sentence: str) -> str:
    return digest(letters(sentence))


def _counted_words(sentence: str) -> list[tuple[re.Match[str], tuple[str, int]]]:
    """Each word, with itself in lower case and how often it has come before."""
    seen, words = Counter[str](), []
    for match in RAW_WORD.finditer(sentence):
        word = match[0].lower()
        words.append((match, (word, seen[word])))
        seen[word] += 1
    return words


def canonical_mask(value: str) -> str:
    kind, _, argument = value.strip().partition(":")
    kind = kind.lower()
    if kind == "keep" and argument.strip().isdecimal():
        return f"keep:{int(argument)}"
    if kind == "words" and argument:
        return f"words:{Path(argument).expanduser().resolve()}"
    if f"{kind}:" == POSITIONS and argument:
        paths = (Path(name.strip()).expanduser().resolve() for name in argument.split("+"))
        return POSITIONS + "+".join(map(str, paths))
    if kind in ("none", *WORD_LISTS) and not argument:
        return kind
    raise unknown("mask", value, ["none", "keep:N", "words:FILE", "positions:FILE", *WORD_LISTS])


def read_mask(value: str) -> Mask:
    """The mask that a canonical value names, unless that is one of positions."""
    kind, _, argument = value.partition(":")
    if kind == "keep":
        return Mask(keep=int(argument))
    if kind == "words":
        words = _listed_words(composed(read_text(Path(argument))).lower())
        if not words:
            raise InputError(f"{argument} lists no words to mask.")
        return Mask(words=frozenset(words))
    return Mask(words=frozenset(WORD_LISTS.get(kind, "").split()))


def mask_files(value: str) -> list[Path]:
    """Those that a canonical value names."""
    kind, _, argument = value.partition(":")
    names = {"words": [argument], "positions": argument.split("+")}.get(kind, [])
    return list(map(Path, names))


def read_positions(value: str, sources: dict[str, list[str]]) -> tuple[Mask, list[str]]:
    """The mask that files of positions give these splits, and the splits that they leave out.

    A file has a line for each sentence of the splits, end to end: its tokens to hide, counted
    from 0, or -1.
    """
    order = {name: place for place, name in enumerate(MULTI30K_ORDER)}
    names = sorted(sources, key=lambda name: order.get(multi30k_name(name), len(order)))
    sentences = [sentence for name in names for sentence in sources[name]]
    ends = list(accumulate(len(sources[name]) for name in names))
    listed: dict[str, set[tuple[str, int]]] = defaultdict(set)
    covered = len(names)
    for path in mask_files(value):
        lines = read_lines(path)
        if len(lines) not in ends[1 if "train" in sources else 0 :]:
            sizes = ", ".join(f"{name} {len(sources[name]):,}" for name in names)
            raise InputError(f"{path} has {len(lines):,} lines, not these end to end: {sizes}.")
        covered = min(covered, ends.index(len(lines)) + 1)
        for number, (line, sentence) in enumerate(zip(lines, sentences, strict=False), 1):
            if places := _places(line, sentence, f"{path}, line {number}"):
                listed[sentence_key(sentence)].update(places)
    return Mask(listed={key: sorted(places) for key, places in listed.items()}), names[covered:]


def _places(line: str, sentence: str, where: str) -> list[tuple[str, int]]:
    positions = [text for text in line.replace(",", " ").split() if text != "-1"]
    tokens = list(re.finditer(r"\S+", sentence)) if positions else []
    if not all(text.isdecimal() and int(text) < len(tokens) for text in positions):
        raise InputError(
            f"{where}: '{line[:40]}' are not positions among that sentence's {len(tokens)} words, "
            "counted from 0. Those of subwords do not serve."
        )
    spans = [range(*tokens[int(text)].span()) for text in positions]
    words = _counted_words(sentence) if spans else []
    return [place for word, place in words if any(word.start() in span for span in spans)]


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
