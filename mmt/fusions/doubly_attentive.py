"""The decoder attends over image regions as well as source words (Calixto et al. 2017).

This is a *fusion*: it brings the image into the *backbone*, which is the encoder-decoder. `Fusion`
in `base.py` explains its methods. A *memory* is a sequence that the decoder attends over. B is the
number of sentences, R that of regions, and D the width of a state.
"""

from typing import Annotated, Literal

from torch import nn

from mmt.backbones.base import Backbone, Memory
from mmt.config import AnyCase, Options, key
from mmt.fusions.base import Fused, Fusion, Inputs, regions_mask


class DoublyAttentiveOptions(Options):
    image_attention: Annotated[Literal["parallel", "serial"], AnyCase] = key(
        "parallel",
        "`parallel` attends to the regions beside the words and gates the two, as Wu et al. ran "
        "it. `serial` attends to them after the words, as their paper describes it.",
    )


class DoublyAttentive(Fusion):
    """Hands the regions to the decoder as a second memory. The backbone does the attending."""

    options = DoublyAttentiveOptions
    reads = "regions"
    relative_cost = 2

    def __init__(self, options: DoublyAttentiveOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.serial = options.image_attention == "serial"
        self.project = nn.Linear(feature_width, width)

    @classmethod
    def unfit(cls, backbone: type[Backbone]) -> str | None:
        """Return why a backbone without its own `add_image_attention` is refused, or else None."""
        if backbone.add_image_attention is Backbone.add_image_attention:
            return "its decoder has no attention over images"
        return None

    def attach(self, backbone: Backbone) -> None:
        """Have the backbone build its second attention, when the model is put together."""
        backbone.add_image_attention(self.serial)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Leave the text alone, and add the projected regions as the decoder's second memory."""
        regions = self.project(inputs["image"])  # (B, R, D)
        return Fused([text, Memory(regions, regions_mask(inputs))])
