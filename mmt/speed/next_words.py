"""Choosing next words from decoder states, a chunk of rows at a time."""

import torch
from torch import Tensor

from mmt.data.vocabulary import FAIRSEQ, Specials
from mmt.speed import kernels
from mmt.speed.linear import linear
from mmt.speed.output_loss import OutputLayer

CPU_CHUNK_LOGITS = 2**21


def best_words(
    states: Tensor, layer: OutputLayer, count: int, specials: Specials = FAIRSEQ
) -> tuple[Tensor, Tensor, Tensor]:
    """For each state: the log-probabilities and ids of its best words, and that of the end."""
    rows = len(states) if states.is_cuda else max(1, CPU_CHUNK_LOGITS // len(layer.weight))
    barred = sorted({*specials.unwritten, specials.end})
    count = min(count, len(layer.weight) - len(barred))
    chunks = (linear(chunk, *layer) for chunk in states.split(rows))
    parts = [_best(logits, count, barred, specials.end) for logits in chunks]
    values, words, ends = map(torch.cat, zip(*parts, strict=True))
    return values, words, ends


def _best(logits: Tensor, count: int, barred: list[int], end: int) -> tuple[Tensor, Tensor, Tensor]:
    # The kernel skips a run of ids that starts at 0 and closes with the end.
    if not (kernels.serve(logits) and barred == list(range(end + 1))):
        scores = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
        ends = scores[:, end].clone()
        for token in barred:
            scores[:, token] = -torch.inf
        values, words = scores.topk(count)
        return values, words, ends
    rows = len(logits)
    found = torch.empty(rows, count), torch.empty(rows, count, dtype=torch.long), torch.empty(rows)
    kernels.call("best_words", logits.dtype, *logits.shape, end + 1, count, logits, *found)
    return found


def draw_words(states: Tensor, layer: OutputLayer) -> Tensor:
    """One word from each state's distribution. `torch.multinomial` draws V numbers to do it."""
    cumulative = linear(states, *layer).softmax(1, dtype=torch.float32).cumsum(1)
    draws = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, draws, right=True)[:, 0].clamp_max(len(layer.weight) - 1)
