"""Dropout whose CPU mask is cut from random 64-bit words, four values to a word."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Dropout(nn.Module):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, values: Tensor, residual: Tensor | None = None) -> Tensor:
        """Drop out `values`, and add them to `residual` if there is one."""
        if self.training and self.share and not values.is_cuda:
            kept, scale = _keep_mask(values, self.share), 1 / (1 - self.share)
            if residual is not None:
                return torch.addcmul(residual, values, kept, value=scale)
            return values * kept * scale
        values = F.dropout(values, self.share, self.training)
        return values if residual is None else residual + values


def _keep_mask(like: Tensor, share: float) -> Tensor:
    generator = np.random.SFC64(int(torch.randint(2**62, ())))  # follows torch's seed
    draws = generator.random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()]
    kept = (draws >= min(round(share * 2**16), 2**16 - 1)).view(np.uint8)
    return torch.from_numpy(kept).view(like.shape).to(like.dtype)
