"""The gate with which a fusion lets a chosen amount of the image into the text's states.

A *fusion* is the part of a model that brings in the image. Every fusion with a gate uses this
class, because `mmt/translation/gates.py` finds the gates to measure by their type.
"""

import torch
from torch import Tensor, nn

from mmt.speed.linear import linear

NEARLY_SHUT_LOGIT = -4  # its sigmoid is 2%


class Gate(nn.Module):
    """Mixes visual states into text states, by a learned amount for each token and dimension.

    With g = sigmoid(W [text; visual] + b), the result is text + g * visual. A `convex` gate gives
    (1 - g) * text + g * visual instead.
    """

    def __init__(self, width: int, convex: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width, width)
        self.convex = convex

    def nearly_shut(self) -> None:
        """Set the gate to 2% everywhere, so that a pretrained model starts almost unchanged.

        A convex gate scales the text down, so it must start low. Wholly shut, it could not learn.
        """
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, NEARLY_SHUT_LOGIT)

    def logits(self, text: Tensor, visual: Tensor) -> Tensor:
        """Return W [text; visual] + b, which is the gate before its sigmoid.

        This is apart from `forward` so that the code that measures gates can call it too.
        """
        # W is applied in halves, so that one image for a whole sentence is multiplied only once.
        text_weight, visual_weight = self.linear.weight.chunk(2, dim=1)
        from_text = linear(text, text_weight, None)
        from_visual = linear(visual, visual_weight, self.linear.bias)
        return from_text + from_visual

    def forward(self, text: Tensor, visual: Tensor) -> Tensor:
        """Mix `visual` into the (sentences, length, width) text. Its own length may be 1."""
        gate = self.logits(text, visual).sigmoid()
        change = visual - text if self.convex else visual
        return torch.addcmul(text, gate, change)  # text + gate * change
