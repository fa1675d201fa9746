"""Turns sentences into token ids and back, for a model that is trained from scratch.

A `Segmenter` cuts words into subwords by byte-pair encoding (BPE), and a `Vocabulary` numbers
them. A `Codec` joins the two, and is all that the rest of the code sees. A pretrained model
brings its own subclass of `Codec`.

BPE starts from characters, and repeatedly merges the most frequent pair of neighbours. A
`Segmenter` holds those merges as text, and `Codec.learn` is told how many to learn.
"""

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

CONTINUES = "@@"  # ends each subword but the last of its word

# The special tokens are in fairseq's order, so that weights can pass between it and this project.
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
UNUSED, PAD, END, UNKNOWN = range(len(SPECIALS))
JOINT_SIZE_MULTIPLE = 8  # fairseq pads a vocabulary to this, so parameter counts match the papers'


class Segmenter:
    """Splits a sentence into subwords or, if it has no merges, into whole words."""

    def __init__(self, merges: str = "", known: dict[str, list[str]] | None = None) -> None:
        """Take the text of subword-nmt's codes file, and the subwords of any `known` words."""
        self.merges = merges
        has_merges = merges.count("\n") > 1  # the first line is a version
        self._bpe = BPE(io.StringIO(merges), glossaries=[MASK]) if has_merges else None
        self._known = known or {}

    @classmethod
    def learn(cls, sentences: list[str], count: int) -> Self:
        """Learn `count` merges from the sentences, or take them from the cache.

        The cache holds each word's subwords too, since finding those is slow at every start.
        """

        def learn_now() -> dict[str, Any]:
            """Return the merges and each word's subwords, in a form that the cache can store."""
            say(f"Learning {count:,} subword merges (once for this text)")
            words: set[str] = set()
            for sentence in sentences:
                words.update(sentence.split())
            codes = io.StringIO()
            if any(len(word) > 1 for word in words):  # single characters have nothing to merge
                with redirect_stderr(io.StringIO()):  # subword-nmt draws a progress bar there
                    learn_bpe(sentences, codes, count)
            segmenter = cls(codes.getvalue())
            known = {word: segmenter.split(word) for word in words}
            return {"merges": segmenter.merges, "known": known}

        code_hash = file_digest(Path(__file__))  # so that an edit here is not hidden by the cache
        learned = remembered("subwords", [code_hash, sentences, count], learn_now)
        return cls(learned["merges"], learned["known"])

    def split(self, sentence: str) -> list[str]:
        """Return the tokens of a sentence."""
        words = sentence.split()
        if self._bpe is None:
            return words
        subwords: list[str] = []
        for word in words:
            subwords += self._known.get(word) or self._bpe.segment_tokens([word])
        return subwords

    def join(self, tokens: list[str]) -> dict[int, str]:
        """Join tokens into words, and return each under the position of the token that ends it.

        A word that is left unfinished comes one position past the last token.

        The positions let a caller tie each word to the step of decoding that completed it.
        """
        words = {}
        unfinished = ""
        for position, token in enumerate(tokens):
            if self._bpe and token.endswith(CONTINUES):
                unfinished += token.removesuffix(CONTINUES)
            else:
                words[position] = unfinished + token
                unfinished = ""
        if unfinished:
            words[len(tokens)] = unfinished
        return words


class Specials(NamedTuple):
    """The ids of a codec that are not words."""

    pad: int
    start: int  # the decoder's first input
    end: int
    unwritten: tuple[int, ...]  # those that search may never choose
    lead: tuple[int, ...] = ()  # what a pretrained decoder reads before `start`


FAIRSEQ = Specials(pad=PAD, start=END, end=END, unwritten=(UNUSED, PAD))


class Vocabulary:
    """Numbers the tokens of one language, or of two that share their embeddings."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        # The special tokens are left out: a literal "</s>" is text, and must not end its sentence.
        self._ids = {token: index for index, token in enumerate(tokens) if index >= len(SPECIALS)}

    @classmethod
    def count(cls, sentences: Iterable[list[str]], multiple: int = 1) -> Self:
        """Build the vocabulary of these sentences, with the most frequent token first.

        Unused tokens fill it up until its size is a multiple of `multiple`.
        """
        counts = Counter(chain.from_iterable(sentences))
        by_frequency = sorted(counts, key=lambda token: (-counts[token], token))
        tokens = SPECIALS + by_frequency
        filler_count = -len(tokens) % multiple
        fillers = [f"<filler{number}>" for number in range(filler_count)]
        return cls(tokens + fillers)

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokens: list[str]) -> list[int]:
        """Return the id of each token, and then the end-of-sentence id."""
        ids = [self._ids.get(token, UNKNOWN) for token in tokens]
        ids.append(END)
        return ids


@dataclass(frozen=True)
class Codec:
    """Turns sentences into ids and back. An encoded sentence ends in the end-of-sentence id."""

    segmenter: Segmenter
    source: Vocabulary
    target: Vocabulary
    is_raw: ClassVar[bool] = False  # whether it takes and gives text as people write it

    @property
    def most_tokens(self) -> int | None:
        """Return the most tokens that a sentence may have, or None if there is no limit.

        A pretrained model's codec overrides this, since such a model has a fixed number of
        positions.
        """
        return None

    @property
    def specials(self) -> Specials:
        """Return the ids of padding, start and end. A pretrained model's codec overrides this."""
        return FAIRSEQ

    @classmethod
    def learn(cls, source: list[str], target: list[str], merges: int, joint: bool) -> Self:
        """Learn subwords from both sides of the training text, and build their vocabularies.

        `merges` is the number of BPE merges to learn. If it is 0, the tokens are whole words. With
        `joint`, the source and the target share one vocabulary.
        """
        both_sides = source + target
        segmenter = Segmenter.learn(both_sides, merges) if merges else Segmenter()
        if joint:
            shared = Vocabulary.count(map(segmenter.split, both_sides), JOINT_SIZE_MULTIPLE)
            return cls(segmenter, shared, shared)
        source_vocabulary = Vocabulary.count(map(segmenter.split, source))
        target_vocabulary = Vocabulary.count(map(segmenter.split, target))
        return cls(segmenter, source_vocabulary, target_vocabulary)

    def encode_source(self, sentence: str) -> list[int]:
        return self.source.encode(self.segmenter.split(sentence))

    def encode_target(self, sentence: str) -> list[int]:
        return self.target.encode(self.segmenter.split(sentence))

    def has_unknown(self, sentence: str, side: int) -> bool:
        """Say whether a source (side 0) or target (side 1) sentence has a token with no id.

        Before training, this is used to find letters that a model could not read or write.
        """
        ids = self.encode_target(sentence) if side else self.encode_source(sentence)
        return UNKNOWN in ids

    def word_of_token(self, sentence: str) -> list[int]:
        """Return, for each id that `encode_source` gives, the position of its word in the sentence.

        The end-of-sentence id gets -1. Some models use this to link tokens to objects in the image.
        """
        positions = []
        for position, word in enumerate(sentence.split()):
            token_count = len(self.segmenter.split(word))
            positions += [position] * token_count
        positions.append(-1)
        return positions

    def words(self, ids: list[int]) -> dict[int, str]:
        """Return the words of a translation, each under the position of its last token."""
        end = self.specials.end
        tokens = [self.target.tokens[token_id] for token_id in ids if token_id != end]
        return self.segmenter.join(tokens)

    def decode(self, ids: list[int]) -> str:
        """Return the target sentence that these ids stand for."""
        return " ".join(self.words(ids).values())

    def to_json(self) -> dict[str, Any]:
        """Return the codec as a saved model stores it."""
        return {
            "merges": self.segmenter.merges,
            "source": self.source.tokens,
            "target": self.target.tokens,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Rebuild the codec of a saved model from what `to_json` gave."""
        source = Vocabulary(stored["source"])
        target = Vocabulary(stored["target"])
        return cls(Segmenter(stored["merges"]), source, target)
