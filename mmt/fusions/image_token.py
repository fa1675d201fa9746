"""The image as one more token of the encoder's input, as in ZeroMMT (Futeral et al. 2025)."""

import torch
from torch import nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import Options
from mmt.fusions.base import Fused, Fusion, Inputs


class ImageToken(Fusion):
    unplaced_tokens = 1

    def __init__(self, options: Options, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)
        self.norm = nn.LayerNorm(width)
        self.marker = nn.Parameter(torch.zeros(width))

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        token = self.norm(self.project(inputs["image"]).relu()) + self.marker
        states = torch.cat([token[:, None], words.states], dim=1)
        return Memory(states, F.pad(words.mask, (1, 0), value=True))

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        return Fused([Memory(text.states[:, 1:].contiguous(), text.mask[:, 1:])])
