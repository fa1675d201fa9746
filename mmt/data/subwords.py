"""Byte-pair encoding through subword-nmt, learned once for each training text."""

import io
from contextlib import redirect_stderr
from functools import lru_cache

from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from mmt.console import say
from mmt.data.masking import MASK
from mmt.files import cache_folder, digest, write_text
from mmt.locks import locked

CONTINUES = "@@"
REMEMBERED_WORDS = 2**17


def learn_merges(sentences: list[str], count: int) -> str:
    """The text of subword-nmt's codes file."""
    path = cache_folder() / "merges" / f"{digest([sentences, count])}.txt"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            say(f"Learning {count:,} subword merges (once for this text)")
            codes = io.StringIO()
            with redirect_stderr(io.StringIO()):
                learn_bpe(sentences, codes, count)
            write_text(path, codes.getvalue())
    return path.read_text(encoding="utf-8")


class Segmenter:
    """Splits a sentence into subwords or, with no merges, into whole words."""

    def __init__(self, merges: str = "") -> None:
        self.merges = merges
        has_merges = merges.count("\n") > 1  # the first line is a version
        self._bpe = BPE(io.StringIO(merges), glossaries=[MASK]) if has_merges else None
        self._pieces = lru_cache(REMEMBERED_WORDS)(self._split_word)

    def _split_word(self, word: str) -> list[str]:
        return self._bpe.segment_tokens([word]) if self._bpe else [word]

    def split(self, sentence: str) -> list[str]:
        return [piece for word in sentence.split() for piece in self._pieces(word)]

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
