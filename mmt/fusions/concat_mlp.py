"""P2's fusion: an MLP over each encoder state joined with the pooled image."""

from typing import Annotated, ClassVar, Literal

from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import AnyCase, AsBefore, Options, Positive, key
from mmt.fusions.base import Fused, Fusion, Inputs, silence

IMAGE_LENGTH = 4  # below that of an encoder state, so that the text is not drowned at first
FULL_RATE_WIDTH = 200  # Adam moves a layer's output in proportion to its number of inputs


class ConcatMlpOptions(Options):
    mlp_width: Positive = key(2048, "The size of the MLP's two hidden layers.")
    mlp_form: Annotated[Literal["literal", "steady", "residual"], AnyCase, AsBefore("literal")] = (
        key(
            "residual",
            "`literal` is P2's text, and barely learns. `steady` gives the image a fixed length "
            "and a wide MLP a lower rate. `residual` also adds its output, from zero, to the text.",
        )
    )


class ConcatMlp(Fusion):
    options = ConcatMlpOptions
    recipes: ClassVar = {"lstm": {"mlp_form": "steady"}}
    revision = 2
    as_released: ClassVar = {"mlp_form": "literal"}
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
        if self.form == "residual":
            silence(third)

    def rate_factors(self) -> dict[nn.Module | Tensor, float]:
        factor = min(1, FULL_RATE_WIDTH / self.first.out_features)
        return {} if self.form == "literal" else {self.first: factor, self.rest: factor}

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        image = inputs["image"]
        image = image if self.form == "literal" else IMAGE_LENGTH * F.normalize(image)
        # In halves, so that the image is multiplied once a sentence.
        for_text, for_image = self.first.weight.split(self.halves, dim=1)
        visual = F.linear(image, for_image, self.first.bias)[:, None]
        states = self.rest(F.linear(text.states, for_text) + visual)
        states = text.states + states if self.form == "residual" else states
        return Fused([Memory(states, text.mask)])
