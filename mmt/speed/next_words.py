"""Choosing next words from decoder states, without sorting or summing a whole vocabulary."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.data.vocabulary import END
from mmt.speed.output_loss import OutputLayer

CPU_CHUNK_LOGITS = 2**20
GROUP = 32


def best_words(states: Tensor, layer: OutputLayer, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each state: the log-probabilities and ids of its best words, and that of the end."""
    rows = len(states) if states.is_cuda else max(1, CPU_CHUNK_LOGITS // len(layer.weight))
    parts = []
    for chunk in states.split(rows):
        scores = F.linear(chunk, *layer).log_softmax(1)
        end = scores[:, END].clone()
        scores[:, : END + 1] = -torch.inf  # padding and its like are never written
        parts.append((*_top(scores, count), end))
    values, words, ends = map(torch.cat, zip(*parts, strict=True))
    return values, words, ends


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best words lie in the groups with the best maxima, and a maximum is vectorised."""
    words = scores.size(1)
    groups = words // GROUP
    if scores.is_cuda or groups <= count:
        return scores.topk(min(count, words))
    maxima = scores[:, : GROUP * groups].unflatten(1, (GROUP, groups)).amax(1)
    members = maxima.topk(count).indices[..., None] + groups * torch.arange(GROUP)
    leftover = torch.arange(GROUP * groups, words).expand(len(scores), -1)
    candidates = torch.cat([members.flatten(1), leftover], dim=1)
    values, places = scores.gather(1, candidates).topk(count)
    return values, candidates.gather(1, places)


def draw_words(states: Tensor, layer: OutputLayer) -> Tensor:
    """One word from each state's distribution. `torch.multinomial` draws V numbers to do it."""
    cumulative = F.linear(states, *layer).softmax(1, dtype=torch.float32).cumsum(1)
    draws = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, draws, right=True)[:, 0].clamp_max(len(layer.weight) - 1)
