import torch
from torch import nn

from mmt.backbones.base import Memory
from mmt.config import Options, Positive
from mmt.fusions import Fused, Fusion


class ImageTokenOptions(Options):
    image_tokens: Positive = 1


class ImageToken(Fusion):
    options = ImageTokenOptions
    auxiliary_share = 0.1

    def __init__(self, options, width, feature_width):
        super().__init__(options, width, feature_width)
        self.count = options.image_tokens
        self.project = nn.Linear(feature_width, self.count * width)
        self.scale = nn.Parameter(torch.ones(3))

    def before(self, words, inputs):
        tokens = self.project(inputs["image"]).unflatten(1, (self.count, -1)) * self.scale.mean()
        real = words.mask.new_ones(tokens.shape[:2])
        return Memory(torch.cat([tokens, words.states], 1), torch.cat([real, words.mask], 1))

    def forward(self, text, inputs):
        return Fused([text], auxiliary=text.states[:, 0].square().mean(1).sum())
