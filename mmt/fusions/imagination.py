"""Imagination (Elliott and Kádár 2017): the encoder also learns to predict the image's features.

The image is only a target in training, so the model translates without one. The model calls
`forward` on its encoder's output, and gives the `auxiliary` loss a share of the whole loss. B is
the number of sentences, and F the width of the features.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import Amount, Options, Share, key
from mmt.fusions.base import Fused, Fusion, Inputs, mean_state


class ImaginationOptions(Options):
    imagination_share: Share = key(0.01, "The share of the loss that predicting the image has.")
    imagination_margin: Amount = key(
        0.1, "The cosine by which the right image must be nearer to the prediction than any other."
    )


class Imagination(Fusion):
    """Predicts the image from the mean of the encoder's states, as a second loss."""

    options = ImaginationOptions
    own_image = "training"

    def __init__(self, options: ImaginationOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.auxiliary_share = options.imagination_share
        self.margin = options.imagination_margin
        self.imagine = nn.Sequential(
            nn.Linear(width, feature_width), nn.Linear(feature_width, feature_width), nn.ReLU()
        )

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Leave the text alone and, while training, add the loss of predicting the image."""
        if "image" not in inputs or not torch.is_grad_enabled():
            return Fused([text])
        imagined = self.imagine(mean_state(text))  # (B, F)
        return Fused([text], auxiliary=self._ranking_loss(imagined, inputs["image"]))

    def _ranking_loss(self, imagined: Tensor, images: Tensor) -> Tensor:
        """Sum how far each wrong pair of the batch comes within the margin of a right one."""
        cosines = F.normalize(imagined) @ F.normalize(images).T  # (sentences, images)
        right_pairs = cosines.diagonal()
        against_other_images = (self.margin + cosines - right_pairs[:, None]).relu()
        against_other_sentences = (self.margin + cosines - right_pairs[None]).relu()
        hinges = against_other_images + against_other_sentences
        # The diagonal holds the right pairs themselves, and is left out.
        return hinges.triu(1).sum() + hinges.tril(-1).sum()
