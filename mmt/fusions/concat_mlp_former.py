"""The forms that `concat_mlp` had in earlier releases, which run its MLP at every source position.

`concat_mlp.py`, which brings the image into a translator through an MLP, calls these functions.
None of the forms is Qian et al.'s model. They are here so that stored models still translate, and
stored checkpoints go on training as they began. Do not change what they compute.

In the form `literal`, the MLP's output replaces each encoder state. In `added` and `equal` it is
added to the state, and those two differ mainly in how long they make the image's vector. `first`
is the MLP's first layer, which reads a state joined with the image, and `rest` is all that follows.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from mmt.fusions.base import silence

FORMS = ("literal", "added", "equal")
IMAGE_LENGTH = {"added": 1 / 3, "equal": 12}  # as a multiple of a state's length
LARGEST_CHANGE = 1 / 3  # of a state, as a multiple of its length
FULL_RATE_WIDTH = 64  # a wider MLP learns more slowly, in proportion
SHORTEST_STATE = 1e-6  # keeps a state of zeros from giving 0 / 0


def initialize(form: str, first: nn.Linear, rest: nn.Sequential) -> None:
    """Set the MLP's initial weights, as the releases with these forms did.

    The weights that carry the text get He's initialisation. In the forms that add the MLP's output
    to the text, the last layer then starts at zero.
    """
    second, third = [layer for layer in rest if isinstance(layer, nn.Linear)]
    text_width = third.out_features
    for weight in (first.weight[:, :text_width], second.weight, third.weight):
        nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    if form != "literal":
        silence(third)


def rate_factors(
    form: str, first: nn.Linear, rest: nn.Sequential
) -> dict[nn.Module | Tensor, float]:
    """Return the factors that slow the MLP's learning, in the forms that add to the text."""
    if form not in ("added", "equal"):
        return {}
    factor = min(1, FULL_RATE_WIDTH / first.out_features)
    return {first: factor, rest: factor}


def fuse(form: str, first: nn.Linear, rest: nn.Sequential, states: Tensor, image: Tensor) -> Tensor:
    """Join each of the (B, S, D) states with its (B, F) image, and return the new states."""
    # The first layer is applied in two halves, so that the image is multiplied once a sentence.
    for_text, for_image = first.weight.split([states.size(2), image.size(1)], dim=1)
    if form == "literal":
        visual = F.linear(image, for_image, first.bias)[:, None]
        return rest(F.linear(states, for_text) + visual)

    state_length = states.norm(dim=2, keepdim=True).clamp_min(SHORTEST_STATE)  # (B, S, 1)
    if form == "equal":
        state_length = state_length.detach()
    image_length = IMAGE_LENGTH[form] * state_length
    visual = image_length * F.linear(F.normalize(image), for_image)[:, None]
    change = rest(F.linear(states, for_text, first.bias) + visual)

    # A short change passes as it is, and a long one is shrunk smoothly towards `longest`.
    longest = LARGEST_CHANGE * state_length
    return states + change * longest / longest.hypot(change.norm(dim=2, keepdim=True))
