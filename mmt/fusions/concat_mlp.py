"""Qian et al.'s fusion: an MLP over each encoder state joined with the pooled image."""

from typing import Annotated, ClassVar, Literal

from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import AnyCase, AsBefore, Options, Positive, key
from mmt.fusions.base import Fused, Fusion, Inputs, silence

SHARE = 1 / 3  # of a state's length, for the change, or the text is drowned
# In states' lengths. At 12 the image moves the first layer about as much as the text does.
IMAGE_LENGTH = {"equal": 12, "added": 1 / 3}
FULL_RATE_WIDTH = 64  # Adam moves a layer's output in proportion to its number of inputs


class ConcatMlpOptions(Options):
    mlp_width: Positive = key(2048, "The size of the MLP's two hidden layers.")
    mlp_form: Annotated[Literal["literal", "added", "equal"], AnyCase, AsBefore("literal")] = key(
        "equal",
        "`literal` is the paper's, and barely learns. `equal` adds the MLP's output, from zero, to "
        "the text, and gives the image the text's weight. `added` is alike, with a faint image.",
    )


class ConcatMlp(Fusion):
    options = ConcatMlpOptions
    revision = 3
    former_keys: ClassVar = {"mlp_form": "literal"}
    former_defaults: ClassVar = {"mlp_form": "added"}
    relative_cost = 3

    def __init__(self, options: ConcatMlpOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        hidden, self.form = options.mlp_width, getattr(options, "mlp_form", "literal")
        self.halves = [width, feature_width]
        self.first = nn.Linear(width + feature_width, hidden)
        second, third = nn.Linear(hidden, hidden), nn.Linear(hidden, width)
        self.rest = nn.Sequential(nn.ReLU(), second, nn.ReLU(), third)
        # He's scale, with the text half on its own. By default little of the text gets through.
        for weight in (self.first.weight[:, :width], second.weight, third.weight):
            nn.init.kaiming_uniform_(weight, nonlinearity="relu")
        if self.form != "literal":
            silence(third)

    def rate_factors(self) -> dict[nn.Module | Tensor, float]:
        factor = min(1, FULL_RATE_WIDTH / self.first.out_features)
        return {} if self.form == "literal" else {self.first: factor, self.rest: factor}

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        # In halves, so that the image is multiplied once a sentence.
        for_text, for_image = self.first.weight.split(self.halves, dim=1)
        states, image = text.states, inputs["image"]
        if self.form == "literal":
            visual = F.linear(image, for_image, self.first.bias)[:, None]
            return Fused([Memory(self.rest(F.linear(states, for_text) + visual), text.mask)])
        length = states.norm(dim=2, keepdim=True).clamp_min(1e-6)
        if self.form == "equal":  # or the LSTM lengthens its states to let more through
            length = length.detach()
        visual = IMAGE_LENGTH[self.form] * length * F.linear(F.normalize(image), for_image)[:, None]
        change = self.rest(F.linear(states, for_text, self.first.bias) + visual)
        # With no bound, one constant vector grows until the LSTM's attention saturates.
        most = SHARE * length
        change = change * most / most.hypot(change.norm(dim=2, keepdim=True))
        return Fused([Memory(states + change, text.mask)])
