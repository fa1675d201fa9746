"""Large gradients that go straight into the optimiser's buffer, with no array of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# By a parameter's `id`. A CPU's backward pass runs in the thread that asks for it.
_SINKS: ContextVar[dict[int, Tensor] | None] = ContextVar("sinks", default=None)


@contextmanager
def adding_into(sinks: dict[int, Tensor]) -> Iterator[None]:
    token = _SINKS.set(sinks)
    try:
        yield
    finally:
        _SINKS.reset(token)


def sink_of(parameter: int) -> Tensor | None:
    return (_SINKS.get() or {}).get(parameter)


class Embedding(nn.Embedding):
    """A batch touches few rows, so only those are added to."""

    def forward(self, ids: Tensor) -> Tensor:
        if ids.is_cpu and self.weight.requires_grad and torch.is_grad_enabled():
            return _LookUp.apply(ids, self.weight)
        return F.embedding(ids, self.weight)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.parameter, ctx.shape = id(weight), weight.shape
        return F.embedding(ids, weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor | None]:
        sink, rows = sink_of(ctx.parameter), upstream.reshape(-1, upstream.size(-1))
        total = upstream.new_zeros(ctx.shape) if sink is None else sink
        total.index_add_(0, ctx.saved_tensors[0].flatten(), rows.to(total.dtype))
        return None, total if sink is None else None
