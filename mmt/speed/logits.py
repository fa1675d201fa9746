"""The output layer's forward product, by whichever route is faster on the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.speed import kernels
from mmt.speed.kernels import LANES
from mmt.speed.linear import linear
from mmt.speed.products import multiply

# With a narrow state and a wide result, MKL waits on memory, and our kernel is a fifth faster.
OWN_KERNEL = torch.backends.cpu.get_cpu_capability() == "AVX2"
MOST_WIDTH = 256


class OutputLayer(NamedTuple):
    weight: Tensor  # (V, D)
    bias: Tensor | None


class Logits:
    """Make one for many calls, since it may rearrange the matrix. It has no gradient."""

    def __init__(self, layer: OutputLayer) -> None:
        self.layer, self._packed = layer, None
        matrix = layer.weight.detach()
        suits = matrix.dtype == torch.float32 and matrix.size(1) <= MOST_WIDTH
        if OWN_KERNEL and suits and kernels.serve(matrix):
            whole = (
                F.pad(matrix, (0, 0, 0, -len(matrix) % LANES)) if len(matrix) % LANES else matrix
            )
            self._packed = whole.unflatten(0, (-1, LANES)).mT.contiguous()  # (V / LANES, D, LANES)

    def __call__(self, states: Tensor) -> Tensor:
        if self._packed is None:
            return linear(states, *self.layer)
        logits = self.unbiased(states, states.new_empty(len(states), len(self.layer.weight)))
        return logits if self.layer.bias is None else logits.add_(self.layer.bias.detach())

    def unbiased(self, states: Tensor, room: Tensor) -> Tensor:
        if self._packed is None:
            return multiply(states, self.layer.weight.T, out=room)
        assert states.dtype == room.dtype == torch.float32 and states.size(1) == self._packed.size(
            1
        )
        sizes = *room.shape, states.size(1)
        kernels.call("logits", room.dtype, *sizes, states.contiguous(), self._packed, room)
        return room
