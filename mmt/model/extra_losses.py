"""Adding a fusion's own losses to the translation loss, and keeping their means for the log."""

import torch
from torch import Tensor

from mmt.fusions.base import Fused, Fusion
from mmt.model.contract import check_losses
from mmt.store.records import EXTRA_LOSS


class ExtraLosses:
    def __init__(self) -> None:
        # Each a loss and its tokens. They are added to in place, so a CUDA graph can do it too.
        self._sums: dict[str, Tensor] = {}

    def added(self, loss: Tensor, fusion: Fusion, fused: Fused, mask: Tensor) -> Tensor:
        """`loss` is summed over the tokens in `mask`, so each mean counts once for each of them."""
        if fused.auxiliary is None and not fused.losses:
            return loss
        check_losses(fusion, fused)
        tokens = mask.sum()
        if fused.auxiliary is not None:
            share = fusion.auxiliary_share
            loss = (1 - share) * loss + share * fused.auxiliary
            self._count("auxiliary", torch.as_tensor(fused.auxiliary).sum(), tokens)
        for name, mean in fused.losses.items():
            summed = mean.to(loss.dtype) * tokens
            loss = loss + fusion.extra_loss_weights[name] * summed
            self._count(name, summed, tokens)
        return loss

    def _count(self, name: str, summed: Tensor, tokens: Tensor) -> None:
        if name not in self._sums:
            self._sums[name] = tokens.new_zeros(2, dtype=torch.float64)
        self._sums[name][0] += summed.detach()
        self._sums[name][1] += tokens

    def take_means(self) -> dict[str, float]:
        """Unweighted, since the last call."""
        means = {EXTRA_LOSS + name: (s[0] / s[1]).item() for name, s in self._sums.items() if s[1]}
        for sums in self._sums.values():
            sums.zero_()
        return means
