"""Sentences to token ids and back."""

import io
from collections import Counter
from collections.abc import Iterable
from contextlib import redirect_stderr
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from mmt.data.cache import remembered
from mmt.data.masking import MASK
from mmt.support.console import say
from mmt.support.files import file_digest

CONTINUES = "@@"


class Segmenter:
    """Splits a sentence into subwords or, with no merges, into whole words."""

    def __init__(self, merges: str = "", known: dict[str, list[str]] | None = None) -> None:
        self.merges = merges  # the text of subword-nmt's codes file
        has_merges = merges.count("\n") > 1  # the first line is a version
        self._bpe = BPE(io.StringIO(merges), glossaries=[MASK]) if has_merges else None
        self._known = known or {}

    @classmethod
    def learn(cls, sentences: list[str], count: int) -> Self:
        """The cache holds each word's pieces too, since finding them is slow at every start."""

        def learned() -> dict[str, Any]:
            say(f"Learning {count:,} subword merges (once for this text)")
            words = {word for sentence in sentences for word in sentence.split()}
            codes = io.StringIO()
            if any(len(word) > 1 for word in words):  # single characters have nothing to merge
                with redirect_stderr(io.StringIO()):
                    learn_bpe(sentences, codes, count)
            segmenter = cls(codes.getvalue())
            return {"merges": segmenter.merges, "known": {w: segmenter.split(w) for w in words}}

        code = file_digest(Path(__file__))  # so that an edit here is not hidden by the cache
        return cls(**remembered("subwords", [code, sentences, count], learned))

    def split(self, sentence: str) -> list[str]:
        words, known = sentence.split(), self._known
        if self._bpe is None:
            return words
        find = self._bpe.segment_tokens
        return [piece for word in words for piece in known.get(word) or find([word])]

    def join(self, tokens: list[str]) -> dict[int, str]:
        """The words, each under the position of the token that completes it.

        A word left unfinished comes one position past the last token.
        """
        words, word = {}, ""
        for position, token in enumerate(tokens):
            if self._bpe and token.endswith(CONTINUES):
                word += token.removesuffix(CONTINUES)
            else:
                words[position], word = word + token, ""
        return words | {len(tokens): word} if word else words


# fairseq's order, so that weights can pass between the two.
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
UNUSED, PAD, END, UNKNOWN = range(4)


class Specials(NamedTuple):
    """A codec's ids that are not words."""

    pad: int
    start: int  # the decoder's first input
    end: int
    unwritten: tuple[int, ...]  # those that search may never choose
    lead: tuple[int, ...] = ()  # what a pretrained decoder reads before `start`


FAIRSEQ = Specials(pad=PAD, start=END, end=END, unwritten=(UNUSED, PAD))


class Vocabulary:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        # A literal "</s>" in a sentence is text, and must not end it.
        self._ids = {token: i for i, token in enumerate(tokens) if i >= len(SPECIALS)}

    @classmethod
    def count(cls, sentences: Iterable[list[str]], multiple: int = 1) -> Self:
        counts = Counter(chain.from_iterable(sentences))
        tokens = SPECIALS + sorted(counts, key=lambda token: (-counts[token], token))
        return cls(tokens + [f"<filler{i}>" for i in range(-len(tokens) % multiple)])

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokens: list[str]) -> list[int]:
        return [self._ids.get(token, UNKNOWN) for token in tokens] + [END]


@dataclass(frozen=True)
class Codec:
    """Sentences to ids and back. An encoded sentence is closed by the end's id."""

    segmenter: Segmenter
    source: Vocabulary
    target: Vocabulary
    is_raw: ClassVar[bool] = False  # it takes and gives text as people write it

    @property
    def most_tokens(self) -> int | None:
        """Of a sentence, where the model has positions for no more."""
        return None

    @property
    def specials(self) -> Specials:
        return FAIRSEQ

    @classmethod
    def learn(cls, source: list[str], target: list[str], merges: int, joint: bool) -> Self:
        segmenter = Segmenter.learn(source + target, merges) if merges else Segmenter()
        if joint:
            shared = Vocabulary.count(map(segmenter.split, source + target), multiple=8)
            return cls(segmenter, shared, shared)
        sides = (Vocabulary.count(map(segmenter.split, side)) for side in (source, target))
        return cls(segmenter, *sides)

    def encode_source(self, sentence: str) -> list[int]:
        return self.source.encode(self.segmenter.split(sentence))

    def encode_target(self, sentence: str) -> list[int]:
        return self.target.encode(self.segmenter.split(sentence))

    def has_unknown(self, sentence: str, side: int) -> bool:
        """Whether a source (side 0) or target sentence has a part that no id stands for."""
        return UNKNOWN in (self.encode_target if side else self.encode_source)(sentence)

    def word_of_token(self, sentence: str) -> list[int]:
        """For each id of `encode_source`, the place of its word in the sentence; -1 for the end."""
        words = enumerate(sentence.split())
        return [place for place, word in words for _ in self.segmenter.split(word)] + [-1]

    def words(self, ids: list[int]) -> dict[int, str]:
        """The target words, each under the position of its last token. The end is left out."""
        end = self.specials.end
        return self.segmenter.join([self.target.tokens[i] for i in ids if i != end])

    def decode(self, ids: list[int]) -> str:
        return " ".join(self.words(ids).values())

    def to_json(self) -> dict[str, Any]:
        merges = self.segmenter.merges
        return {"merges": merges, "source": self.source.tokens, "target": self.target.tokens}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        sides = Vocabulary(stored["source"]), Vocabulary(stored["target"])
        return cls(Segmenter(stored["merges"]), *sides)
