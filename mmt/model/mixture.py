"""A mixture over K images (Wu et al.'s equation 4). Nothing outside this file reasons about K."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.model.search import Hypothesis


def per_image(values: Tensor, log_prior: Tensor | None) -> Tensor:
    """(B, ...) to (B K, ...)."""
    return values if log_prior is None else values.repeat_interleave(log_prior.size(1), dim=0)


def mix_losses(losses: Tensor, log_prior: Tensor | None) -> Tensor:
    """(B K, T) negative log-probabilities to the mixture's own (B, T), exactly.

    A token's probability is the ratio of the mixture's probabilities of two successive prefixes.
    """
    if log_prior is None:
        return losses
    prefixes = log_prior[..., None] - losses.unflatten(0, log_prior.shape).cumsum(2)
    return -F.pad(prefixes.logsumexp(1), (1, 0)).diff(dim=1)


def mix_values(values: Tensor, log_prior: Tensor | None) -> Tensor:
    """(B K, T) to the prior's mean, (B, T)."""
    if log_prior is None:
        return values
    return (values.unflatten(0, log_prior.shape) * log_prior.exp()[..., None]).sum(1)


def draw_image(memories: list[Memory], log_prior: Tensor | None) -> list[Memory]:
    """One image's memories for each sentence. Sampling from those samples from the mixture."""
    if log_prior is None:
        return memories
    chosen = (log_prior - torch.empty_like(log_prior).exponential_().log()).argmax(1)  # Gumbel
    rows = torch.arange(len(chosen), device=chosen.device) * log_prior.size(1) + chosen
    return [Memory(memory.states[rows], memory.mask[rows]) for memory in memories]


def merge_hypotheses(
    found: list[list[Hypothesis]], log_prior: Tensor | None
) -> list[list[Hypothesis]]:
    """Add up the prior-weighted probabilities of a sentence's equal hypotheses."""
    if log_prior is None:
        return found
    merged = []
    per_image_lists = iter(found)
    for priors in log_prior.tolist():
        totals: dict[tuple[int, ...], float] = {}
        for prior in priors:
            for tokens, log_probability in next(per_image_lists):
                before = totals.get(tuple(tokens), -math.inf)
                totals[tuple(tokens)] = float(np.logaddexp(before, prior + log_probability))
        merged.append([Hypothesis(list(tokens), total) for tokens, total in totals.items()])
    return merged
