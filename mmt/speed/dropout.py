"""Dropout that needs fewer random numbers on a CPU, where drawing them is slow.

A 16-bit draw is precise enough to decide whether a value is kept, so each random 64-bit word
decides four values.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

DRAWS_PER_WORD = 4
DRAW_LEVELS = 2**16
SEED_LIMIT = 2**62


class Dropout(nn.Module):
    """Like `nn.Dropout`: in training, it zeroes a `share` of the values and scales up the rest."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    @property
    def drops(self) -> bool:
        """Whether it changes anything at present, which it does only in training."""
        return self.training and self.share > 0

    def forward(self, values: Tensor) -> Tensor:
        """Apply dropout, with our own mask while training on a CPU, and otherwise with torch's."""
        if values.is_cuda or not self.drops:
            return F.dropout(values, self.share, self.training)
        kept, dropout_scale = self.draw(values)
        return values * kept.to(values.dtype) * dropout_scale

    def draw(self, like: Tensor) -> tuple[Tensor, float]:
        """Draw a dropout mask of the shape of `like`, for this module or for a C kernel to apply.

        Returns a byte for each value, which is 1 if the value is kept, and the factor by which
        the kept values are to be scaled.
        """
        if not self.drops:
            return torch.ones(like.shape, dtype=torch.uint8), 1.0

        # The seed comes from torch, so that torch's seed decides the mask.
        seed = int(torch.randint(SEED_LIMIT, ()))
        generator = np.random.SFC64(seed)
        size = like.numel()
        word_count = (size + DRAWS_PER_WORD - 1) // DRAWS_PER_WORD
        draws = generator.random_raw(word_count).view(np.uint16)[:size]

        threshold = min(round(self.share * DRAW_LEVELS), DRAW_LEVELS - 1)
        is_kept = draws >= threshold
        kept = torch.from_numpy(is_kept.view(np.uint8)).view(like.shape)
        return kept, 1 / (1 - self.share)
