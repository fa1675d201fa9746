"""Byte-pair encoding through subword-nmt, learned once for each training text."""

import io
from contextlib import redirect_stderr
from typing import Any, Self

from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from mmt.data.cache import remembered
from mmt.data.masking import MASK
from mmt.support.console import say

CONTINUES = "@@"
CACHE_FORMAT = 1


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

        return cls(**remembered("subwords", [CACHE_FORMAT, sentences, count], learned))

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
