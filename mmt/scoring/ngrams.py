"""Counting the n-grams that translations share with their references, many sentences at a time.

The counts are sacreBLEU's. It takes one sentence at a time, which is too slow for an audit, where
each sentence has seven translations.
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
    return _in_parts([hypotheses, *references], _word_numbers, orders)


def character_matches(hypotheses: list[str], references: list[str], orders: int) -> np.ndarray:
    """Count the matching n-grams of characters, for n from 1 to `orders`: (sentences, orders)."""
    return _in_parts([hypotheses, references], _character_numbers, orders)


def totals(texts: Texts, orders: int) -> np.ndarray:
    """Count all the n-grams of each text: (sentences, orders)."""
    lengths = np.array([len(text) for text in texts], dtype=np.int64)
    return np.maximum(lengths[:, None] - np.arange(orders), 0)


def _word_numbers(texts: Texts) -> np.ndarray:
    numbers: dict[str, int] = {}
    words = chain.from_iterable(texts)
    return np.array([numbers.setdefault(word, len(numbers)) for word in words], dtype=np.int64)


def _character_numbers(texts: Texts) -> np.ndarray:
    encoded = "".join(map(str, texts)).encode("utf-32-le", "surrogatepass")
    return np.frombuffer(encoded, "<u4").astype(np.int64)


def _in_parts(
    columns: Sequence[Texts], numbers_of: Callable[[Texts], np.ndarray], orders: int
) -> np.ndarray:
    if len({len(column) for column in columns}) > 1:
        raise ValueError("Each translation needs its references.")
    matches = np.zeros((len(columns[0]), orders), dtype=np.int64)
    for start in range(0, len(matches), SENTENCES_AT_ONCE):
        rows = slice(start, start + SENTENCES_AT_ONCE)
        texts = [text for column in columns for text in column[rows]]
        lengths = np.array([len(text) for text in texts]).reshape(len(columns), -1)
        matches[rows] = _matches(numbers_of(texts), lengths, orders)
    return matches


def _matches(symbols: np.ndarray, lengths: np.ndarray, orders: int) -> np.ndarray:
    """Count matches in texts that lie end to end in `symbols`.

    `lengths` is (columns, sentences), with the translations in column 0.
    """
    columns, sentences = lengths.shape
    text_at = np.repeat(np.arange(lengths.size), lengths.ravel())
    column_at, sentence_at = np.divmod(text_at, sentences)
    end_at = np.cumsum(lengths)[text_at]
    alphabet = symbols.max(initial=0) + 1

    # Each n-gram gets a number, from that of the shorter one which it extends. The empty n-gram's
    # is its sentence's, so two numbers are equal only for equal n-grams of one sentence.
    starts, ngrams = np.arange(len(symbols)), sentence_at
    matches = np.zeros((sentences, orders), dtype=np.int64)
    for order in range(orders):
        extended = ngrams * alphabet + symbols[starts + order]
        distinct, ngrams = np.unique(extended, return_inverse=True)
        uses = np.bincount(
            column_at[starts] * len(distinct) + ngrams, minlength=columns * len(distinct)
        ).reshape(columns, -1)
        matched = np.minimum(uses[0], uses[1:].max(0))

        sentence_of_ngram = np.empty(len(distinct), dtype=np.int64)
        sentence_of_ngram[ngrams] = sentence_at[starts]
        matches[:, order] = np.bincount(sentence_of_ngram, matched, minlength=sentences)

        # Only an n-gram that matches can begin a longer match.
        goes_on = (matched[ngrams] > 0) & (starts + order + 1 < end_at[starts])
        starts, ngrams = starts[goes_on], ngrams[goes_on]
    return matches
