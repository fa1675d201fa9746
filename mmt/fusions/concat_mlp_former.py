"""The forms that `concat_mlp` had in earlier releases, which run its MLP at every source position.

None is Qian et al.'s model. They are here so that stored models still translate, and stored
checkpoints go on training as they began. Do not change them.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from mmt.fusions.base import silence

FORMS = ("literal", "added", "equal")
IMAGE_LENGTH = {"added": 1 / 3, "equal": 12}  # as a multiple of a state's length
LARGEST_CHANGE = 1 / 3  # likewise
FULL_RATE_WIDTH = 64  # a wider MLP learns more slowly, in proportion


def initialize(form: str, first: nn.Linear, rest: nn.Sequential) -> None:
    """Give the weights that carry the text He's scale. An output that is added starts at zero."""
    second, third = (layer for layer in rest if isinstance(layer, nn.Linear))
    for weight in (first.weight[:, : third.out_features], second.weight, third.weight):
        nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    if form != "literal":
        silence(third)


def rate_factors(
    form: str, first: nn.Linear, rest: nn.Sequential
) -> dict[nn.Module | Tensor, float]:
    """Slow the MLP's learning, in the forms that add its output to the text."""
    if form not in ("added", "equal"):
        return {}
    factor = min(1, FULL_RATE_WIDTH / first.out_features)
    return {first: factor, rest: factor}


def fuse(form: str, first: nn.Linear, rest: nn.Sequential, states: Tensor, image: Tensor) -> Tensor:
    """Join each of the (B, S, D) states with its (B, F) image, and return the new states."""
    for_text, for_image = first.weight.split([states.size(2), image.size(1)], dim=1)
    if form == "literal":
        visual = F.linear(image, for_image, first.bias)[:, None]
        return rest(F.linear(states, for_text) + visual)

    length = states.norm(dim=2, keepdim=True).clamp_min(1e-6)
    if form == "equal":
        length = length.detach()
    visual = IMAGE_LENGTH[form] * length * F.linear(F.normalize(image), for_image)[:, None]
    change = rest(F.linear(states, for_text, first.bias) + visual)
    most = LARGEST_CHANGE * length
    return states + change * most / most.hypot(change.norm(dim=2, keepdim=True))
