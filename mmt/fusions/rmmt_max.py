"""RMMT as Wu et al. released it with their published paper: a gate on retrieved images.

RMMT is retrieval-augmented multimodal machine translation. A frozen retriever finds K training
images for each sentence, and the base class holds their features in `delivered`. `Fusion` in
`base.py` explains when each method is called. B is the number of sentences, and D the width of a
state.
"""

from typing import ClassVar

from torch import nn

from mmt.backbones.base import Memory
from mmt.fusions.base import Fused, Inputs, silence
from mmt.fusions.retrieving import WithFrozenRetriever
from mmt.gate import Gate
from mmt.retrieval.dense import DenseOptions


class RmmtMax(WithFrozenRetriever):
    """Pools the K retrieved images into one vector v, and returns text + gate * v.

    The decoder thus runs once for a sentence, where that of `rmmt.py` runs once for each image.
    """

    recipes: ClassVar = {"transformer": {"max_updates": 15_000}}

    def __init__(self, options: DenseOptions, width: int, feature_width: int) -> None:
        """Build the projection from features to states, and the gate that adds the result."""
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)
        self.gate = Gate(width, convex=False)

    def start_unchanged(self) -> None:
        """Zero the projection, so that a pretrained translator starts as it was released."""
        silence(self.project)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Gate in each dimension's largest value among the K retrieved images."""
        rows = inputs["retrieved"]  # (B, K)
        images = self.project(self.delivered[rows].to(text.states.dtype))  # (B, K, D)
        visual = images.amax(dim=1, keepdim=True)  # (B, 1, D)
        return Fused([Memory(self.gate(text.states, visual), text.mask)], retrieved=rows)
