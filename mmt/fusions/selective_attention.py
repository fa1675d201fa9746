"""Each source word attends over patches or regions, then a gate mixes them (Li et al. 2022)."""

from torch import nn

from mmt.backbones.base import Memory
from mmt.config import Options
from mmt.fusions.base import Fused, Fusion, Inputs, regions_mask, silence
from mmt.gate import Gate
from mmt.speed.attention import attend, padding_bias


class SelectiveAttention(Fusion):
    reads = "regions"
    relative_cost = 2

    def __init__(self, options: Options, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(feature_width, 2 * width)
        self.output = nn.Linear(width, width)
        self.gate = Gate(width, convex=True)

    def start_unchanged(self) -> None:
        silence(self.output)
        self.gate.nearly_shut()

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        keys, values = self.key_value(inputs["image"])[:, None].chunk(2, dim=3)  # one head
        bias = padding_bias(regions_mask(inputs), keys.dtype)
        visual = self.output(attend(self.query(text.states)[:, None], keys, values, bias)[:, 0])
        return Fused([Memory(self.gate(text.states, visual), text.mask)])
