"""Wu et al.'s gated fusion: each token and dimension decides how much of the image to take.

A *fusion* brings the image into a translation model, and `Fusion` in `base.py` explains its
methods. B is the number of sentences, and D the width of a state.
"""

from mmt.backbones.base import Memory
from mmt.config import Options
from mmt.fusions.base import Fused, Fusion, Inputs, silence
from mmt.gate import Gate
from mmt.speed.linear import Linear


class Gated(Fusion):
    """Returns text + g * v, where v is a linear map of the image's features and g is the gate."""

    def __init__(self, options: Options, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = Linear(feature_width, width)
        self.gate = Gate(width, convex=False)

    def start_unchanged(self) -> None:
        """Zero the projection, so that a pretrained translator starts as it was released."""
        silence(self.project)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Gate the projected image into each of the encoder's states, for the decoder to read."""
        visual = self.project(inputs["image"])[:, None]  # (B, 1, D)
        return Fused([Memory(self.gate(text.states, visual), text.mask)])
