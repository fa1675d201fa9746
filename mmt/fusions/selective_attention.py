"""Each source word attends over patches or regions, then a gate mixes them (Li et al. 2022).

This is a *fusion*, which brings the image into a translation model. `Fusion` in `base.py` explains
when each method is called. B is the number of sentences, S of source tokens and R of regions, and D
is the width of a state.
"""

from typing import Annotated, ClassVar

from torch import Tensor, nn

from mmt.backbones.base import Memory
from mmt.config import AsBefore, Options, Share, key
from mmt.fusions.base import Fused, Fusion, Inputs, regions_mask, silence
from mmt.gate import Gate
from mmt.speed.attention import attend, padding_bias
from mmt.speed.dropout import Dropout


class SelectiveAttentionOptions(Options):
    image_dropout: Annotated[Share, AsBefore(0)] = key(
        0.1, "The share of the image's features that training sets to zero."
    )
    attention_dropout: Annotated[Share, AsBefore(0)] = key(
        0.1, "The share of the attention's weights on the image that training sets to zero."
    )


class SelectiveAttention(Fusion):
    """Returns (1 - g) * text + g * v, where v is what each word gathers from the regions."""

    options = SelectiveAttentionOptions
    reads = "regions"
    former_forms: ClassVar = [{"image_dropout": "0", "attention_dropout": "0"}]
    relative_cost = 2

    def __init__(self, options: SelectiveAttentionOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(feature_width, 2 * width)
        self.output = nn.Linear(width, width)
        self.gate = Gate(width, convex=True)
        # A stored plug-in that extends this class may have options of its own, without these.
        self.image_dropout = Dropout(getattr(options, "image_dropout", 0))
        self.attention_dropout = Dropout(getattr(options, "attention_dropout", 0))

    def start_unchanged(self) -> None:
        """Shut the image out at first, so that a pretrained translator is hardly disturbed."""
        silence(self.output)
        self.gate.nearly_shut()

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Let each encoder state attend over the regions with one head, and gate the result in."""
        regions = self.image_dropout(inputs["image"])
        keys, values = self.key_value(regions)[:, None].chunk(2, dim=3)  # (B, one head, R, D)
        queries = self.query(text.states)[:, None]  # (B, one head, S, D)
        bias = padding_bias(regions_mask(inputs), keys.dtype)
        attended = self._attend(queries, keys, values, bias)[:, 0]  # (B, S, D)
        visual = self.output(attended)
        return Fused([Memory(self.gate(text.states, visual), text.mask)])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """Attend over the regions, with dropout on the attention's weights in training.

        The faster `attend` does not expose its weights, so it serves only when nothing is dropped.
        """
        if not self.attention_dropout.drops:
            return attend(queries, keys, values, bias)
        scores = queries @ keys.mT * queries.size(-1) ** -0.5 + bias
        weights = self.attention_dropout(scores.softmax(-1))  # (B, one head, S, R)
        return weights @ values
