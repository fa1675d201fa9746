"""P2's fusion: an MLP over each encoder state joined with the pooled image."""

from torch import nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import Options, Positive, key
from mmt.fusions.base import Fused, Fusion, Inputs


class ConcatMlpOptions(Options):
    mlp_width: Positive = key(2048, "The size of the MLP's two hidden layers.")


class ConcatMlp(Fusion):
    options = ConcatMlpOptions
    relative_cost = 3

    def __init__(self, options: ConcatMlpOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        hidden = options.mlp_width
        self.halves = [width, feature_width]
        self.first = nn.Linear(width + feature_width, hidden)
        second, third = nn.Linear(hidden, hidden), nn.Linear(hidden, width)
        self.rest = nn.Sequential(nn.ReLU(), second, nn.ReLU(), third)
        # He's scale, with the text half on its own. By default little of the text gets through.
        for weight in (self.first.weight[:, :width], second.weight, third.weight):
            nn.init.kaiming_uniform_(weight, nonlinearity="relu")

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        # In halves, so that the image is multiplied once a sentence.
        for_text, for_image = self.first.weight.split(self.halves, dim=1)
        visual = F.linear(inputs["image"], for_image, self.first.bias)[:, None]
        return Fused([Memory(self.rest(F.linear(text.states, for_text) + visual), text.mask)])
