"""Dropout whose CPU mask is cut from random 64-bit words, four values to a word."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Dropout(nn.Module):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    @property
    def drops(self) -> bool:
        return self.training and self.share > 0

    def forward(self, values: Tensor) -> Tensor:
        if values.is_cuda or not self.drops:
            return F.dropout(values, self.share, self.training)
        kept, boost = self.draw(values)
        return values * kept.to(values.dtype) * boost

    def draw(self, like: Tensor) -> tuple[Tensor, float]:
        """A byte for each value, 1 where it is kept, and the factor for those that are."""
        if not self.drops:
            return torch.ones(like.shape, dtype=torch.uint8), 1.0
        generator = np.random.SFC64(int(torch.randint(2**62, ())))  # follows torch's seed
        bar, size = min(round(self.share * 2**16), 2**16 - 1), like.numel()
        draws = generator.random_raw(-(-size // 4)).view(np.uint16)[:size]
        kept = torch.from_numpy((draws >= bar).view(np.uint8)).view(like.shape)
        return kept, 1 / (1 - self.share)
