"""Hides source words, so that only the image can supply them (Caglayan et al. 2019).

The setting `mask` says which words: `keep:N` hides all but the first N, `colors` and `people` hide
the words of a built-in list, `words:FILE` those of the user's list, and `positions:FILE` those at
given positions in each sentence. A canonical value is such a value as `canonical_mask` spells it.

`trial.data_folder` reads the mask of each trial, which is one training run. Raw text is as people
write it, before tokenising. A split is a training, validation or test set.
"""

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
# Tokens in a list of words whose comma or semicolon separates nothing: &apos;s, 1,000 or a lone
# punctuation character.
WHOLE_TOKEN = re.compile(r"\S*&#?\w+;\w*|\d+(,\d+)+|\W")
NOTHING_TO_HIDE = "-1"  # in a file of positions

# A word in lower case, and how often it has come before in its sentence. Unlike a position, this
# finds the same word in the raw sentence as in the tokenised one.
Occurrence = tuple[str, int]


@dataclass(frozen=True)
class Mask:
    """A rule for which source words to hide. The default one hides nothing."""

    keep: int | None = None  # hide every word after this many
    words: frozenset[str] = frozenset()  # hide these wherever they occur
    of_raw_text: bool = False  # it is applied to text in which stops and quotes touch their word
    # The words to hide in particular sentences, by `sentence_key`.
    listed: Mapping[str, list[Occurrence]] = field(default_factory=dict, hash=False)

    def apply(self, sentence: str) -> str:
        """Return the sentence with `<mask>` in place of each hidden word."""
        if self.listed:
            sentence = self._hide_listed(sentence)
        if self.of_raw_text and self.words:
            sentence = RAW_WORD.sub(self._hide_raw_word, sentence)

        tokens = sentence.split()
        keep = len(tokens) if self.keep is None else self.keep
        for position, token in enumerate(tokens):
            if position >= keep or token.lower() in self.words:
                tokens[position] = MASK
        return " ".join(tokens)

    def _hide_listed(self, sentence: str) -> str:
        """Hide the words that a file of positions chose in this very sentence."""
        hidden = self.listed.get(sentence_key(sentence))
        if not hidden:
            return sentence
        # Going backwards, a replacement does not move the words that are still to come.
        for match, occurrence in reversed(_occurrences(sentence)):
            if occurrence in hidden:
                sentence = sentence[: match.start()] + MASK + sentence[match.end() :]
        return sentence

    def _hide_raw_word(self, match: re.Match[str]) -> str:
        """Return the replacement for one word of a raw sentence: `<mask>`, or the word itself."""
        word = match[0]
        return MASK if word.lower() in self.words else word

    def to_json(self) -> list[Any]:
        """Return the mask as it enters a trial's id, and as a saved model stores it."""
        stored: list[Any] = [self.keep, sorted(self.words)]
        if self.listed:
            stored.append(self.listed)
        return stored


def sentence_key(sentence: str) -> str:
    """Return a hash that is the same for the raw and the tokenised form of a sentence.

    A pretrained model reads raw text, and must have the same words hidden as a model that reads the
    tokenised text.
    """
    return digest(letters(sentence))


def _occurrences(sentence: str) -> list[tuple[re.Match[str], Occurrence]]:
    """Return each word of a sentence, as its match in the text and as an `Occurrence`."""
    times_seen: Counter[str] = Counter()
    occurrences = []
    for match in RAW_WORD.finditer(sentence):
        word = match[0].lower()
        occurrences.append((match, (word, times_seen[word])))
        times_seen[word] += 1
    return occurrences


def canonical_mask(value: str) -> str:
    """Check a value of `mask`, and return it in one spelling, with absolute paths.

    Settings that mean the same mask then compare as equal, from any working directory.
    """
    kind, _, argument = value.strip().partition(":")
    kind = kind.lower()
    if kind == "keep" and argument.strip().isdecimal():
        return f"keep:{int(argument)}"
    if kind == "words" and argument:
        return f"words:{_absolute(argument)}"
    if kind == "positions" and argument:
        paths = [_absolute(name.strip()) for name in argument.split("+")]
        return POSITIONS + "+".join(paths)
    if kind in ("none", *WORD_LISTS) and not argument:
        return kind
    raise unknown("mask", value, ["none", "keep:N", "words:FILE", "positions:FILE", *WORD_LISTS])


def _absolute(file_name: str) -> str:
    return str(Path(file_name).expanduser().resolve())


def mask_files(value: str) -> list[Path]:
    """Return the files that a canonical value names, for callers that read, hash or show them."""
    kind, _, argument = value.partition(":")
    if kind == "words":
        return [Path(argument)]
    if kind == "positions":
        return [Path(name) for name in argument.split("+")]
    return []


def read_mask(value: str) -> Mask:
    """Return the mask that a canonical value names. For `positions:`, use `read_positions`."""
    kind, _, argument = value.partition(":")
    if kind == "keep":
        return Mask(keep=int(argument))
    if kind == "words":
        text = composed(read_text(Path(argument)))
        words = _listed_words(text.lower())
        if not words:
            raise InputError(f"{argument} lists no words to mask.")
        return Mask(words=frozenset(words))
    built_in_words = WORD_LISTS.get(kind, "").split()
    return Mask(words=frozenset(built_in_words))


def _listed_words(text: str) -> list[str]:
    """Return the words of a user's list, however it is laid out.

    White space, commas or semicolons may separate them, and they may be quoted, as in a Python
    list. A lone symbol is a word too. A comma or semicolon needs its own line for that.
    """
    words = []
    for line in text.splitlines():
        for token in line.split():
            is_separator = token in ",;" and token != line.strip()
            if WHOLE_TOKEN.fullmatch(token) and not is_separator:
                words.append(token)
            else:
                words += _separated_words(token)
    return words


def _separated_words(token: str) -> list[str]:
    """Split text such as `["red",'blue']` at its commas, and drop its brackets and quotes."""
    words = []
    for part in re.split(r"[,;，、]", token):
        word = part.strip('"[]')
        if word:
            words.append(re.sub(r"^'(.+)'$", r"\1", word))
    return words


def read_positions(value: str, sources: dict[str, list[str]]) -> tuple[Mask, list[str]]:
    """Return the mask that files of positions give these splits, and the splits that they omit.

    A file has a line for each sentence of the splits, end to end and in Multi30k's order. The line
    lists the tokens to hide, counted from 0, or is -1. A file may stop short of the last test sets.

    `sources` has the source sentences of each split.
    """
    split_names = sorted(sources, key=_rank_in_multi30k)
    sentences = []
    for name in split_names:
        sentences += sources[name]
    split_ends = list(accumulate(len(sources[name]) for name in split_names))
    # A file must reach beyond the training set, or no masked sentence could be scored.
    allowed_lengths = split_ends[1:] if "train" in sources else split_ends

    hidden: dict[str, set[Occurrence]] = defaultdict(set)
    covered_splits = len(split_names)
    for path in mask_files(value):
        lines = read_lines(path)
        if len(lines) not in allowed_lengths:
            sizes = ", ".join(f"{name} {len(sources[name]):,}" for name in split_names)
            raise InputError(
                f"{path} has {len(lines):,} lines. It needs one for each sentence of these "
                f"splits, end to end: {sizes}."
            )
        covered_splits = min(covered_splits, split_ends.index(len(lines)) + 1)
        for number, (line, sentence) in enumerate(zip(lines, sentences, strict=False), 1):
            occurrences = _occurrences_at(line, sentence, f"{path}, line {number}")
            if occurrences:
                hidden[sentence_key(sentence)].update(occurrences)

    listed = {key: sorted(occurrences) for key, occurrences in hidden.items()}
    return Mask(listed=listed), split_names[covered_splits:]


def _rank_in_multi30k(split: str) -> int:
    """Return where a split comes in a file of all Multi30k's splits. Unknown ones come last."""
    name = multi30k_name(split)
    if name in MULTI30K_ORDER:
        return MULTI30K_ORDER.index(name)
    return len(MULTI30K_ORDER)


def _occurrences_at(line: str, sentence: str, where: str) -> list[Occurrence]:
    """Return the words of a sentence that its line in a file of positions points to.

    Refuse a position that the sentence does not have. `where` names the line in that message.
    """
    positions = [text for text in line.replace(",", " ").split() if text != NOTHING_TO_HIDE]
    if not positions:
        return []
    tokens = list(re.finditer(r"\S+", sentence))
    if not all(text.isdecimal() and int(text) < len(tokens) for text in positions):
        raise InputError(
            f"{where}: '{line[:40]}' are not positions among that sentence's {len(tokens)} words, "
            "counted from 0. Positions of subwords cannot be used."
        )

    # A token is not always one word: "." holds none, and "and/or" holds two.
    chosen_tokens = [tokens[int(text)] for text in positions]
    occurrences = []
    for word, occurrence in _occurrences(sentence):
        if any(token.start() <= word.start() < token.end() for token in chosen_tokens):
            occurrences.append(occurrence)
    return occurrences
