"""A recurrent decoder's products. Each matrix gets one gradient for all steps, not one a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mmt.speed.linear import linear
from mmt.speed.matmul import multiply


class Repeated:
    """values @ weight.T, for any number of (B, inputs) values in one backward pass."""

    def __init__(self, weight: Tensor) -> None:
        self._weight, self._steps = weight.detach(), list[tuple[Tensor, Tensor]]()
        self._tie = _AllSteps.apply(weight, self._steps)

    def __call__(self, values: Tensor) -> Tensor:
        return _OneStep.apply(values, self._tie, self._weight, self._steps)


class _AllSteps(torch.autograd.Function):
    """Every step depends on its result, so its backward pass runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.steps = steps
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        # A pass that did not ask for this weight has left its steps behind.
        latest = {id(values): (values, upstream) for values, upstream in ctx.steps}
        values, upstream = map(torch.cat, zip(*latest.values(), strict=True))
        ctx.steps.clear()
        return multiply(upstream.T, values), None


class _OneStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, tie: Tensor, weight: Tensor, steps: list[Any]) -> Tensor:
        ctx.values, ctx.weight, ctx.steps = values.detach(), weight, steps
        return multiply(values, weight.T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        ctx.steps.append((ctx.values, upstream))
        return multiply(upstream, ctx.weight), upstream.new_zeros(()), None, None


class Cell(nn.LSTMCell):
    repeated: Repeated | None = None

    def joined(self) -> Tensor:
        return torch.cat([self.weight_ih, self.weight_hh], dim=1)

    def forward(self, values: Tensor, state: Any = None) -> tuple[Tensor, Tensor]:
        if state is None or not values.is_cpu:
            return super().forward(values, state)
        if self.repeated:
            gates = self.repeated(torch.cat([values, state[0]], 1)) + (self.bias_ih + self.bias_hh)
        else:
            gates = linear(values, self.weight_ih, self.bias_ih)
            gates = gates + linear(state[0], self.weight_hh, self.bias_hh)
        enter, keep, new, leave = gates.chunk(4, dim=-1)
        cell = torch.addcmul(keep.sigmoid() * state[1], enter.sigmoid(), new.tanh())
        return leave.sigmoid() * cell.tanh(), cell


class UnbiasedLinear(nn.Linear):
    repeated: Repeated | None = None

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def joined(self) -> Tensor:
        return self.weight

    def forward(self, values: Tensor) -> Tensor:
        return self.repeated(values) if self.repeated else linear(values, self.weight, None)


@contextmanager
def repeating(*modules: nn.Module) -> Iterator[None]:
    """Around the loop over a sentence's steps. A card's own fused cell is left to it."""
    ours = [module for module in modules if isinstance(module, Cell | UnbiasedLinear)]
    for layer in ours:
        if torch.is_grad_enabled() and all(
            p.is_cpu and p.requires_grad for p in layer.parameters()
        ):
            layer.repeated = Repeated(layer.joined())
    try:
        yield
    finally:
        for layer in ours:
            layer.repeated = None
