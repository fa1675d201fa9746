"""Wu et al.'s balanced fusion: it adds the image to every encoder state, with no gate.

A *fusion* brings the image into a translation model, and `Fusion` in `base.py` explains its
methods. B is the number of sentences, and D the width of a state.
"""

from torch import nn

from mmt.backbones.base import Memory
from mmt.config import Options
from mmt.fusions.base import Fused, Fusion, Inputs, silence


class Balanced(Fusion):
    """Returns text + v, where v is a linear map of the image's features."""

    def __init__(self, options: Options, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)

    def start_unchanged(self) -> None:
        """Zero the projection, so that a pretrained translator starts as it was released."""
        silence(self.project)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Add the projected image to each of the encoder's states, for the decoder to read."""
        visual = self.project(inputs["image"])[:, None]  # (B, 1, D)
        return Fused([Memory(text.states + visual, text.mask)])
