"""Adding large gradients straight into the optimiser's buffer, on a CPU.

Autograd allocates a new tensor for each gradient, which the optimiser then adds to its total. For a
large matrix, that is slow. A parameter's *sink* is its part of that total. While the optimiser
offers sinks, our layers add their gradients to them, and hand autograd None.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The sinks on offer, by the `id` of their parameters. A context variable reaches the backward pass,
# because on a CPU that runs in the thread that asks for it.
_SINKS: ContextVar[dict[int, Tensor] | None] = ContextVar("sinks", default=None)


@contextmanager
def adding_into(sinks: dict[int, Tensor]) -> Iterator[None]:
    """Offer these sinks, by their parameters' `id`, to the backward passes within the context."""
    token = _SINKS.set(sinks)
    try:
        yield
    finally:
        _SINKS.reset(token)


def sink_of(parameter_id: int) -> Tensor | None:
    """Return the tensor to add a parameter's gradient to, or None if autograd should get it."""
    sinks = _SINKS.get()
    return sinks.get(parameter_id) if sinks else None


class Embedding(nn.Embedding):
    """An embedding whose gradient, on a CPU, is added only to the few rows that a batch uses."""

    def forward(self, ids: Tensor) -> Tensor:
        if ids.is_cpu and self.weight.requires_grad and torch.is_grad_enabled():
            return _LookUp.apply(ids, self.weight)
        return F.embedding(ids, self.weight)


class _LookUp(torch.autograd.Function):
    """Looks up rows of an embedding, with a backward pass that uses the embedding's sink."""

    @staticmethod
    def forward(ctx: Any, ids: Tensor, weight: Tensor) -> Tensor:
        """Return the rows, and note the weight's `id`, by which `backward` finds its sink."""
        ctx.save_for_backward(ids)
        ctx.weight_id = id(weight)
        ctx.weight_shape = weight.shape
        return F.embedding(ids, weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor | None]:
        """Add each token's gradient to its row of the sink, or of a new gradient if it has none."""
        (ids,) = ctx.saved_tensors
        token_gradients = upstream.reshape(-1, upstream.size(-1))
        sink = sink_of(ctx.weight_id)
        total = upstream.new_zeros(ctx.weight_shape) if sink is None else sink
        total.index_add_(0, ids.flatten(), token_gradients.to(total.dtype))
        if sink is not None:
            return None, None
        return None, total
