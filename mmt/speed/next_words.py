"""Choosing the next words from a decoder's states, for beam search and for sampling.

`mmt/model/search.py` calls these at every step. A *word* here is any token of the vocabulary.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mmt.data.vocabulary import FAIRSEQ, Specials
from mmt.speed import kernels
from mmt.speed.linear import linear
from mmt.speed.output_loss import OutputLayer

CPU_CHUNK_LOGITS = 2**21  # A CPU scores a chunk of states at a time, with about so many logits.


class BestWords(NamedTuple):
    """The likeliest ways to go on from each of N states, and the likelihood of ending there."""

    log_probabilities: Tensor  # (N, count), best first
    words: Tensor  # (N, count) ids
    end_log_probability: Tensor  # (N,)


def best_words(
    states: Tensor, layer: OutputLayer, count: int, specials: Specials = FAIRSEQ
) -> BestWords:
    """Find the `count` likeliest next words for each of the (N, width) states.

    The end of the sentence is scored apart. Neither it nor a token that is never written, such as
    padding, is among the words.
    """
    vocabulary = len(layer.weight)
    barred = sorted({*specials.unwritten, specials.end})
    count = min(count, vocabulary - len(barred))
    chunk_rows = len(states) if states.is_cuda else max(1, CPU_CHUNK_LOGITS // vocabulary)

    chunks = []
    for chunk_states in states.split(chunk_rows):
        logits = linear(chunk_states, layer.weight, layer.bias)
        chunks.append(_best_of_logits(logits, count, barred, specials.end))

    log_probabilities, words, ends = zip(*chunks, strict=True)
    return BestWords(torch.cat(log_probabilities), torch.cat(words), torch.cat(ends))


def _best_of_logits(logits: Tensor, count: int, barred: list[int], end: int) -> BestWords:
    """Find the best words outside `barred` in each row of logits, by the C kernel if it can."""
    # The kernel can bar only the first ids of the vocabulary, of which the end must be the last.
    first_word = end + 1
    if kernels.serve(logits) and barred == list(range(first_word)):
        rows = len(logits)
        best = BestWords(
            log_probabilities=torch.empty(rows, count),
            words=torch.empty(rows, count, dtype=torch.long),
            end_log_probability=torch.empty(rows),
        )
        kernels.call("best_words", logits.dtype, *logits.shape, first_word, count, logits, *best)
        return best

    wide_dtype = torch.promote_types(logits.dtype, torch.float32)
    scores = logits.log_softmax(1, dtype=wide_dtype)
    end_scores = scores[:, end].clone()
    for token in barred:
        scores[:, token] = -torch.inf
    best_scores, words = scores.topk(count)
    return BestWords(best_scores, words, end_scores)


def draw_words(states: Tensor, layer: OutputLayer) -> Tensor:
    """Draw one word from the distribution of each of the (N, width) states.

    This takes one random number for a state. `torch.multinomial` takes one for each word of the
    vocabulary.
    """
    probabilities = linear(states, layer.weight, layer.bias).softmax(1, dtype=torch.float32)
    cumulative = probabilities.cumsum(1)
    totals = cumulative[:, -1:]  # Rounding leaves them near 1, but not at it.
    draws = torch.rand_like(totals) * totals
    words = torch.searchsorted(cumulative, draws, right=True)[:, 0]
    return words.clamp_max(len(layer.weight) - 1)
