"""The image as one more token of the encoder's input, as in ZeroMMT (Futeral et al. 2025).

This is a *fusion*, which brings the image into a translation model. The model calls `before` ahead
of its encoder, and `forward` after it. B is the number of sentences, and D the width of a state.
"""

import torch
from torch import nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import Options
from mmt.fusions.base import Fused, Fusion, Inputs


class ImageToken(Fusion):
    """Lets the source words attend to the image in the encoder, as they do to each other."""

    unplaced_tokens = 1  # The image's token gets no position, so each word keeps its own.

    def __init__(self, options: Options, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)
        self.norm = nn.LayerNorm(width)
        self.marker = nn.Parameter(torch.zeros(width))  # tells this token from the words

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        """Put the image's token in front of the source's embeddings."""
        projected = self.project(inputs["image"]).relu()
        token = self.norm(projected) + self.marker  # (B, D)
        states = torch.cat([token[:, None], words.states], dim=1)
        mask = F.pad(words.mask, (1, 0), value=True)
        return Memory(states, mask)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Drop that token again, so that the image reaches the decoder only through the words."""
        states = text.states[:, 1:].contiguous()
        return Fused([Memory(states, text.mask[:, 1:])])
