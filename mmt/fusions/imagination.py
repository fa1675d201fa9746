"""The encoder also learns to predict the image, and translates without it (Elliott, Kádár 2017)."""

import torch
from torch import nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import Amount, Options, Share, key
from mmt.fusions.base import Fused, Fusion, Inputs, mean_state


class ImaginationOptions(Options):
    imagination_share: Share = key(0.01, "The share of the loss that predicting the image has.")
    imagination_margin: Amount = key(
        0.1, "By how much the right image must be the nearest, in cosine."
    )


class Imagination(Fusion):
    options = ImaginationOptions
    own_image = "training"

    def __init__(self, options: ImaginationOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.auxiliary_share, self.margin = options.imagination_share, options.imagination_margin
        self.imagine = nn.Sequential(
            nn.Linear(width, feature_width), nn.Linear(feature_width, feature_width), nn.ReLU()
        )

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        if "image" not in inputs or not torch.is_grad_enabled():
            return Fused([text])
        imagined = self.imagine(mean_state(text))
        cosines = F.normalize(imagined) @ F.normalize(inputs["image"]).T  # sentences x images
        matched = cosines.diagonal()
        hinges = (self.margin + cosines - matched[:, None]).relu()
        hinges = hinges + (self.margin + cosines - matched[None]).relu()
        return Fused([text], auxiliary=hinges.triu(1).sum() + hinges.tril(-1).sum())
