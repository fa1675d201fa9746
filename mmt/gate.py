"""The gate of every gated fusion. Gate statistics find it by its type."""

import torch
from torch import Tensor, nn

from mmt.speed.linear import linear


class Gate(nn.Module):
    """With g = sigmoid(W [text; visual] + b): text + g * visual, or (1 - g) * text + g * visual."""

    def __init__(self, width: int, convex: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width, width)
        self.convex = convex

    def nearly_shut(self) -> None:
        """At 2%. A convex gate scales the text, and one that was wholly shut could not learn."""
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, -4)

    def logits(self, text: Tensor, visual: Tensor) -> Tensor:
        # In halves, so that one image for a whole sentence is multiplied once.
        for_text, for_visual = self.linear.weight.chunk(2, dim=1)
        return linear(text, for_text, None) + linear(visual, for_visual, self.linear.bias)

    def forward(self, text: Tensor, visual: Tensor) -> Tensor:
        """`text` is (B, length, D); `visual` is the same or (B, 1, D)."""
        gate = self.logits(text, visual).sigmoid()
        return torch.addcmul(text, gate, visual - text if self.convex else visual)
