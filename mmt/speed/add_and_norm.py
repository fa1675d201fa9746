"""The end of a post-norm sublayer, in one sweep of memory on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from mmt.speed import kernels
from mmt.speed.dropout import Dropout


class AddAndNorm(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, states: Tensor, change: Tensor) -> Tensor:
        norm = self.norm
        if not kernels.serve(states):
            return norm(states + self.dropout(change))
        drawn = self.dropout.draw(change) if self.dropout.drops else (None, 1.0)
        return _AddAndNorm.apply(states, change, norm.weight, norm.bias, *drawn, norm.eps)


class _AddAndNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        change: Tensor,
        weight: Tensor,
        bias: Tensor,
        kept: Tensor | None,
        boost: float,
        epsilon: float,
    ) -> Tensor:
        assert states.shape == change.shape and states.dtype == change.dtype == weight.dtype
        out, normal = states.new_empty(states.shape), states.new_empty(states.shape)
        scales = torch.empty(states.shape[:-1])
        ctx.sizes = scales.numel(), len(weight), boost
        read = states.contiguous(), change.contiguous(), kept, weight, bias
        kernels.call("add_and_norm", out.dtype, *ctx.sizes, epsilon, *read, out, normal, scales)
        ctx.save_for_backward(normal, scales, kept, weight)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        read = upstream.contiguous(), *ctx.saved_tensors
        states, change = torch.empty_like(read[0]), torch.empty_like(read[0])
        affine = torch.zeros(torch.get_num_threads(), 2, upstream.size(-1))
        kernels.call(
            "add_and_norm_backward", states.dtype, *ctx.sizes, *read, states, change, affine
        )
        return states, change, *affine.sum(0), None, None, None
