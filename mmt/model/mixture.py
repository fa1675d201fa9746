"""A mixture over K images (Wu et al.'s equation 4). Nothing outside this file reasons about K.

A *fusion* is the part of a model that brings in the image. One that retrieves K images for a
sentence may have the decoder translate once with each of them. The probability of a translation is
the mean of those K probabilities, weighted by a prior over the images. `log_prior` is that prior's
logarithm, of shape (B, K) for B sentences. It is None for every other fusion, and then each
function here returns its input unchanged. T is the target's length.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.model.search import Hypothesis


def per_image(values: Tensor, log_prior: Tensor | None) -> Tensor:
    """Repeat each sentence's row once for each of its images: (B, ...) becomes (B * K, ...).

    The decoder has a row for each image, so its targets and masks need one too.
    """
    if log_prior is None:
        return values
    return values.repeat_interleave(log_prior.size(1), dim=0)


def mix_losses(losses: Tensor, log_prior: Tensor | None) -> Tensor:
    """Turn each image's (B * K, T) negative log-probabilities into the mixture's own (B, T).

    This is exact. A token's probability is the ratio of the mixture's probabilities of two
    successive prefixes.
    """
    if log_prior is None:
        return losses
    log_weights = log_prior[..., None]  # (B, K, 1)
    prefix_losses = losses.unflatten(0, log_prior.shape).cumsum(2)  # (B, K, T)
    joint = log_weights - prefix_losses  # log P(image, prefix)
    marginal = joint.logsumexp(1)  # (B, T): log P(prefix)
    with_empty_prefix = F.pad(marginal, (1, 0))  # whose probability is 1
    return -with_empty_prefix.diff(dim=1)


def mix_values(values: Tensor, log_prior: Tensor | None) -> Tensor:
    """Average (B * K, T) values, such as a critic's, over the images by their prior, to (B, T)."""
    if log_prior is None:
        return values
    by_image = values.unflatten(0, log_prior.shape)  # (B, K, T)
    prior = log_prior.exp()[..., None]
    return (by_image * prior).sum(1)


def draw_image(memories: list[Memory], log_prior: Tensor | None) -> list[Memory]:
    """Draw one image for each sentence from the prior, and return that image's memories.

    A translation that is sampled from those memories is a sample from the mixture.
    """
    if log_prior is None:
        return memories
    # The Gumbel-max trick: the best of the noisy log-probabilities is a draw from them.
    negative_gumbel = torch.empty_like(log_prior).exponential_().log()
    chosen = (log_prior - negative_gumbel).argmax(1)
    first_rows = torch.arange(len(chosen), device=chosen.device) * log_prior.size(1)
    rows = first_rows + chosen
    return [Memory(memory.states[rows], memory.mask[rows]) for memory in memories]


def merge_hypotheses(
    found: list[list[Hypothesis]], log_prior: Tensor | None
) -> list[list[Hypothesis]]:
    """Merge the hypotheses of the B * K searches, one for each image, into B lists.

    Beam search runs under each image apart, but a sentence's translation is chosen by the mixture.
    """
    if log_prior is None:
        return found
    images = log_prior.size(1)
    merged = []
    for sentence, log_priors in enumerate(log_prior.tolist()):
        by_image = found[sentence * images : (sentence + 1) * images]
        merged.append(_merge_one_sentence(by_image, log_priors))
    return merged


def _merge_one_sentence(
    by_image: list[list[Hypothesis]], log_priors: list[float]
) -> list[Hypothesis]:
    """Give each distinct hypothesis the sum of its probabilities, weighted by the images' prior."""
    totals: dict[tuple[int, ...], float] = {}
    for hypotheses, log_prior in zip(by_image, log_priors, strict=True):
        for hypothesis in hypotheses:
            tokens = tuple(hypothesis.tokens)
            so_far = totals.get(tokens, -math.inf)
            totals[tokens] = float(np.logaddexp(so_far, log_prior + hypothesis.log_probability))
    return [Hypothesis(list(tokens), total) for tokens, total in totals.items()]
