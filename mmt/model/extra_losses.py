"""Adding a fusion's own losses to the translation loss, and keeping their means for the log.

A fusion, which brings the image into the model, can return two kinds of loss. Each of
`Fused.losses` is a mean, and is added with a weight. `Fused.auxiliary` is a sum, and takes a share
away from the translation loss. The model calls `added` for each batch, and the trainer calls
`take_means` after each epoch.
"""

import torch
from torch import Tensor

from mmt.fusions.base import Fused, Fusion
from mmt.model.contract import check_losses
from mmt.store.records import EXTRA_LOSS


class ExtraLosses:
    """Adds a fusion's losses in each training step, and keeps a running total of each."""

    def __init__(self) -> None:
        # By name, a tensor of two values: the summed loss, and the tokens that it was summed over.
        # They are added to in place, so that a replayed CUDA graph adds to them too.
        self._totals: dict[str, Tensor] = {}

    def added(self, loss: Tensor, fusion: Fusion, fused: Fused, mask: Tensor) -> Tensor:
        """Return the translation `loss` combined with the fusion's losses, if it has any.

        `loss` is a sum over the tokens in `mask`. To be on that scale, a loss that is a mean is
        counted once for each of those tokens.
        """
        if fused.auxiliary is None and not fused.losses:
            return loss
        check_losses(fusion, fused)
        tokens = mask.sum()

        if fused.auxiliary is not None:
            share = fusion.auxiliary_share
            loss = (1 - share) * loss + share * fused.auxiliary
            self._add_to_total("auxiliary", torch.as_tensor(fused.auxiliary).sum(), tokens)

        for name, mean in fused.losses.items():
            summed = mean.to(loss.dtype) * tokens
            loss = loss + fusion.extra_loss_weights[name] * summed
            self._add_to_total(name, summed, tokens)
        return loss

    def _add_to_total(self, name: str, summed: Tensor, tokens: Tensor) -> None:
        """Count one batch's loss and its tokens towards the mean that will be logged."""
        if name not in self._totals:
            self._totals[name] = tokens.new_zeros(2, dtype=torch.float64)
        self._totals[name][0] += summed.detach()
        self._totals[name][1] += tokens

    def take_means(self) -> dict[str, float]:
        """Return each loss's mean per token since the last call, without its weight, and reset."""
        means = {}
        for name, total in self._totals.items():
            summed, tokens = total
            if tokens:
                means[EXTRA_LOSS + name] = (summed / tokens).item()
            total.zero_()
        return means
