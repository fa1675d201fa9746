"""Counting the n-grams that translations share with their references, many sentences at a time.

BLEU and chrF in `metrics.py` rest on these counts, which are the same as sacreBLEU's. But sacreBLEU
takes one sentence at a time. That is too slow when each sentence is translated seven times, with
the right image and with others. Here each word or character becomes a number, and NumPy counts a
block of sentences at once.
"""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

SENTENCES_AT_ONCE = 128  # so that the arrays stay in the processor's cache
Texts = Sequence[Sequence[str]]  # each a list of words, or a string of characters


def word_matches(hypotheses: Texts, references: Sequence[Texts], orders: int) -> np.ndarray:
    """Count the matching n-grams of words, for n from 1 to `orders`: (sentences, orders).

    `references` has a column for each translator. An n-gram matches at most as often as any one
    of them uses it.
    """
    return _matches_by_block([hypotheses, *references], _word_numbers, orders)


def character_matches(hypotheses: list[str], references: list[str], orders: int) -> np.ndarray:
    """Count the matching n-grams of characters, for n from 1 to `orders`: (sentences, orders)."""
    return _matches_by_block([hypotheses, references], _character_numbers, orders)


def totals(texts: Texts, orders: int) -> np.ndarray:
    """Count all the n-grams of each text, for n from 1 to `orders`: (sentences, orders)."""
    lengths = np.array([len(text) for text in texts], dtype=np.int64)
    return np.maximum(lengths[:, None] - np.arange(orders), 0)


def _word_numbers(texts: Texts) -> np.ndarray:
    """Return the words of all the texts end to end, each as a number that equal words share."""
    numbers: dict[str, int] = {}
    words = chain.from_iterable(texts)
    return np.array([numbers.setdefault(word, len(numbers)) for word in words], dtype=np.int64)


def _character_numbers(texts: Texts) -> np.ndarray:
    """Return the characters of all the texts end to end, each as its code point."""
    joined = "".join(map(str, texts))
    encoded = joined.encode("utf-32-le", "surrogatepass")
    return np.frombuffer(encoded, "<u4").astype(np.int64)


def _matches_by_block(
    columns: Sequence[Texts], as_numbers: Callable[[Texts], np.ndarray], orders: int
) -> np.ndarray:
    """Count the matches of the first column's texts in the others, a block of rows at a time."""
    if len({len(column) for column in columns}) > 1:
        raise ValueError("Each translation needs its references.")
    matches = np.zeros((len(columns[0]), orders), dtype=np.int64)
    for start in range(0, len(matches), SENTENCES_AT_ONCE):
        rows = slice(start, start + SENTENCES_AT_ONCE)
        texts: list[Sequence[str]] = []
        for column in columns:
            texts += column[rows]
        lengths = np.array([len(text) for text in texts]).reshape(len(columns), -1)
        matches[rows] = _matches(as_numbers(texts), lengths, orders)
    return matches


def _matches(symbols: np.ndarray, lengths: np.ndarray, orders: int) -> np.ndarray:
    """Count the matching n-grams in texts that lie end to end in `symbols`: (sentences, orders).

    `lengths` is (columns, sentences), with the translations in column 0 and references after them.
    """
    columns, sentences = lengths.shape
    # For each position in `symbols`: its text, that text's column and sentence, and where it ends.
    text_at = np.repeat(np.arange(lengths.size), lengths.ravel())
    column_at, sentence_at = np.divmod(text_at, sentences)
    end_at = np.cumsum(lengths)[text_at]
    alphabet_size = symbols.max(initial=0) + 1

    # Each n-gram gets a number, made from the number of the shorter n-gram that it extends. The
    # empty n-gram has its sentence's number, so only equal n-grams of one sentence share a number.
    starts = np.arange(len(symbols))  # of the n-grams that may still match
    ngram_numbers = sentence_at
    matches = np.zeros((sentences, orders), dtype=np.int64)
    for order in range(orders):
        extended = ngram_numbers * alphabet_size + symbols[starts + order]
        distinct, ngram_numbers = np.unique(extended, return_inverse=True)

        column_and_ngram = column_at[starts] * len(distinct) + ngram_numbers
        uses = np.bincount(column_and_ngram, minlength=columns * len(distinct))
        uses = uses.reshape(columns, -1)  # (columns, distinct n-grams)
        clipped_uses = np.minimum(uses[0], uses[1:].max(0))

        sentence_of_ngram = np.empty(len(distinct), dtype=np.int64)
        sentence_of_ngram[ngram_numbers] = sentence_at[starts]
        matches[:, order] = np.bincount(sentence_of_ngram, clipped_uses, minlength=sentences)

        # Only an n-gram that matches can begin a longer match.
        has_next_symbol = starts + order + 1 < end_at[starts]
        goes_on = (clipped_uses[ngram_numbers] > 0) & has_next_symbol
        starts = starts[goes_on]
        ngram_numbers = ngram_numbers[goes_on]
    return matches
