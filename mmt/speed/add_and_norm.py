"""The end of a Transformer sublayer: dropout, the residual sum, and layer normalisation.

Done separately, these three steps each read and write all the states. On a CPU one C kernel does
them in a single pass over memory, which is faster.
"""

from typing import Any

import torch
from torch import Tensor, nn

from mmt.speed import kernels
from mmt.speed.dropout import Dropout


class AddAndNorm(nn.Module):
    """Computes `LayerNorm(states + dropout(change))`, where `change` is a sublayer's output."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, states: Tensor, change: Tensor) -> Tensor:
        """Compute the result with the C kernel if that can be used, and otherwise with torch."""
        norm = self.norm
        if not kernels.serve(states):
            return norm(states + self.dropout(change))

        kept = None  # The kernel then drops nothing.
        dropout_scale = 1.0
        if self.dropout.drops:
            kept, dropout_scale = self.dropout.draw(change)
        return _AddAndNorm.apply(
            states, change, norm.weight, norm.bias, kept, dropout_scale, norm.eps
        )


class _AddAndNorm(torch.autograd.Function):
    """Connects the two kernels of `c/norm.c` to autograd."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        change: Tensor,
        weight: Tensor,
        bias: Tensor,
        kept: Tensor | None,
        dropout_scale: float,
        epsilon: float,
    ) -> Tensor:
        """Return the normalised sum. Dropout keeps the values marked in `kept`, and scales them."""
        assert states.shape == change.shape
        assert states.dtype == change.dtype == weight.dtype
        out = states.new_empty(states.shape)

        # The kernel also fills these two, which the backward pass needs.
        normalized = states.new_empty(states.shape)  # the rows before the weight and the bias
        inverse_deviations = torch.empty(states.shape[:-1])

        sizes = (inverse_deviations.numel(), len(weight))  # rows, width
        inputs = (states.contiguous(), change.contiguous(), kept, weight, bias)
        outputs = (out, normalized, inverse_deviations)
        kernels.call("add_and_norm", out.dtype, *sizes, dropout_scale, epsilon, *inputs, *outputs)

        ctx.sizes = sizes
        ctx.dropout_scale = dropout_scale
        ctx.save_for_backward(normalized, inverse_deviations, kept, weight)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients for the states, the sublayer's output, the weight and the bias.

        Autograd cannot see into the C kernel of the forward pass, so a second kernel computes them.
        """
        upstream = upstream.contiguous()
        states_gradient = torch.empty_like(upstream)
        change_gradient = torch.empty_like(upstream)
        # Each thread adds up its own part of the weight's and the bias's gradients.
        sums_by_thread = torch.zeros(torch.get_num_threads(), 2, upstream.size(-1))

        normalized, inverse_deviations, kept, weight = ctx.saved_tensors
        inputs = (upstream, normalized, inverse_deviations, kept, weight)
        outputs = (states_gradient, change_gradient, sums_by_thread)
        kernels.call(
            "add_and_norm_backward",
            upstream.dtype,
            *ctx.sizes,
            ctx.dropout_scale,
            *inputs,
            *outputs,
        )

        weight_gradient, bias_gradient = sums_by_thread.sum(0)
        return states_gradient, change_gradient, weight_gradient, bias_gradient, None, None, None
