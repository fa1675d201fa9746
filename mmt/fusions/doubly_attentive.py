"""The decoder attends over image regions as well as source words (Calixto et al. 2017)."""

from typing import Annotated, Literal

import torch
from torch import nn

from mmt.backbones.base import Backbone, Memory
from mmt.config import AnyCase, Options
from mmt.fusions.base import Fused, Fusion, Inputs


class DoublyAttentiveOptions(Options):
    # `parallel` is behind P1's numbers; `serial` is what its text describes.
    image_attention: Annotated[Literal["parallel", "serial"], AnyCase] = "parallel"


class DoublyAttentive(Fusion):
    options = DoublyAttentiveOptions
    reads = "regions"

    def __init__(self, options: DoublyAttentiveOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.serial = options.image_attention == "serial"
        self.project = nn.Linear(feature_width, width)

    def attach(self, backbone: Backbone) -> None:
        backbone.add_image_attention(self.serial)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        regions = self.project(inputs["image"])  # (B, R, D)
        return Fused([text, Memory(regions, torch.ones_like(regions[..., 0], dtype=torch.bool))])
