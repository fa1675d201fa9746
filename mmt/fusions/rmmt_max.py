"""RMMT as Wu et al. released it with their published paper: `gated`, on retrieved images."""

from typing import ClassVar

from torch import nn

from mmt.backbones.base import Memory
from mmt.fusions.base import Fused, Inputs, silence
from mmt.fusions.retrieving import WithFrozenRetriever
from mmt.gate import Gate
from mmt.retrieval.dense import DenseOptions


class RmmtMax(WithFrozenRetriever):
    """Pools the retrieved images into one vector, so that there is no mixture to search."""

    recipes: ClassVar = {"transformer": {"max_updates": 15_000}}

    def __init__(self, options: DenseOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)
        self.gate = Gate(width, convex=False)

    def start_unchanged(self) -> None:
        silence(self.project)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Gate in each dimension's largest value among the K retrieved images."""
        rows = inputs["retrieved"]  # (B, K)
        images = self.project(self.delivered[rows].to(text.states.dtype))  # (B, K, D)
        visual = images.amax(dim=1, keepdim=True)  # (B, 1, D)
        return Fused([Memory(self.gate(text.states, visual), text.mask)], retrieved=rows)
