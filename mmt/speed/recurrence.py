"""The layers of a recurrent decoder, with one gradient product for all the steps of a sentence.

A recurrent decoder multiplies by the same matrix at every step. Autograd would compute and add up
one full-sized gradient for each step. Within `repeating`, these layers only collect each step's
inputs and incoming gradients, and get the matrix's gradient from one large product at the end.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mmt.speed.linear import linear
from mmt.speed.matmul import multiply

Steps = list[tuple[Tensor, Tensor]]  # each step's inputs, and the gradient at its outputs


class Repeated:
    """Computes `values @ weight.T` at any number of steps that share one backward pass."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight.detach()
        self._steps: Steps = []
        # A dummy scalar, through which alone the steps depend on the real weight.
        self._link = _AllSteps.apply(weight, self._steps)

    def __call__(self, values: Tensor) -> Tensor:
        """Multiply one step's (sentences, inputs) values by the weight."""
        return _OneStep.apply(values, self._link, self._weight, self._steps)


class _AllSteps(torch.autograd.Function):
    """Computes the weight's gradient from what all the steps have collected.

    Every step depends on its dummy output, so autograd runs its backward pass after all of theirs.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, steps: Steps) -> Tensor:
        """Keep the list that the steps will fill, and return the dummy scalar."""
        ctx.steps = steps
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        """Return the weight's gradient, as one product over all the steps."""
        # An earlier backward pass that did not ask for this weight has left its entries behind, so
        # only the last entry of each step counts.
        latest = {}
        for values, upstream in ctx.steps:
            latest[id(values)] = (values, upstream)
        ctx.steps.clear()

        values_by_step, upstream_by_step = zip(*latest.values(), strict=True)
        all_values = torch.cat(values_by_step)
        all_upstream = torch.cat(upstream_by_step)
        return multiply(all_upstream.T, all_values), None


class _OneStep(torch.autograd.Function):
    """Multiplies one step's values by the weight. `_AllSteps` computes the weight's gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, link: Tensor, weight: Tensor, steps: Steps) -> Tensor:
        """Return the product. `link` is not read, and only ties this step to `_AllSteps`."""
        ctx.values = values.detach()
        ctx.weight = weight
        ctx.steps = steps
        return multiply(values, weight.T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        """Return the gradient for the values, and collect what the weight's gradient needs."""
        ctx.steps.append((ctx.values, upstream))
        values_gradient = multiply(upstream, ctx.weight)
        link_gradient = upstream.new_zeros(())
        return values_gradient, link_gradient, None, None


class FastLstmCell(nn.LSTMCell):
    """An LSTM cell that uses our faster products on a CPU, and torch's fused cell on a GPU."""

    repeated: Repeated | None = None  # set within `repeating`

    def repeated_weight(self) -> Tensor:
        """Return one matrix for the input and the hidden state, so a step needs one product."""
        return torch.cat([self.weight_ih, self.weight_hh], dim=1)

    def forward(self, values: Tensor, state: Any = None) -> tuple[Tensor, Tensor]:
        """Take one step, and return the new hidden state and cell state."""
        if state is None or not values.is_cpu:
            return super().forward(values, state)

        hidden, cell = state
        if self.repeated:
            gates = self.repeated(torch.cat([values, hidden], 1))
            gates = gates + (self.bias_ih + self.bias_hh)
        else:
            gates = linear(values, self.weight_ih, self.bias_ih)
            gates = gates + linear(hidden, self.weight_hh, self.bias_hh)

        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
        remembered = forget_gate.sigmoid() * cell
        cell = torch.addcmul(remembered, input_gate.sigmoid(), candidate.tanh())
        hidden = output_gate.sigmoid() * cell.tanh()
        return hidden, cell


class UnbiasedLinear(nn.Linear):
    """A linear layer with no bias, for use at every step of a recurrent decoder."""

    repeated: Repeated | None = None  # set within `repeating`

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def repeated_weight(self) -> Tensor:
        """Return the matrix that every step multiplies by."""
        return self.weight

    def forward(self, values: Tensor) -> Tensor:
        """Multiply by the weight, with one shared gradient product if within `repeating`."""
        if self.repeated:
            return self.repeated(values)
        return linear(values, self.weight, None)


@contextmanager
def repeating(*modules: nn.Module) -> Iterator[None]:
    """Give each of these layers one gradient product for all its calls within the context.

    Put it around the loop over a sentence's steps. It changes nothing for other kinds of layer,
    for frozen ones, outside training, or on a GPU.
    """
    layers = [module for module in modules if isinstance(module, FastLstmCell | UnbiasedLinear)]
    for layer in layers:
        if torch.is_grad_enabled() and _is_trainable_on_cpu(layer):
            layer.repeated = Repeated(layer.repeated_weight())
    try:
        yield
    finally:
        for layer in layers:
            layer.repeated = None


def _is_trainable_on_cpu(layer: nn.Module) -> bool:
    """Say whether all the layer's parameters are on the CPU, and none of them is frozen."""
    return all(parameter.is_cpu and parameter.requires_grad for parameter in layer.parameters())
