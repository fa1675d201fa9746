"""Linear layers, computed in whichever way is fastest on the device.

There are three ways: our C kernel, oneDNN, and torch's default. With our kernel, a weight's
gradient is also added straight into its *sink*, which is its part of the optimiser's buffer.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.speed import kernels
from mmt.speed.matmul import add_product, add_rows, multiply
from mmt.speed.sinks import sink_of
from mmt.support.torch_private import onednn_linear

# Whether to decode with oneDNN where our kernel is missing. On AMD's processors with AVX-512, it
# is twice as fast as MKL, which torch uses by default.
ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# With fewer multiplications than this, leaving torch's default costs more than it saves.
FEWEST_PRODUCTS = 2**21


def linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `values @ weight.T + bias`, as `F.linear` does, but faster on a CPU."""
    is_large = values.numel() * len(weight) >= FEWEST_PRODUCTS
    has_several_rows = values.numel() > weight.size(1)
    # torch is as good at a single row or a small product, unless that is in bf16.
    kernel_is_faster = values.dtype == torch.bfloat16 or (is_large and has_several_rows)
    if kernel_is_faster and values.dtype == weight.dtype and kernels.can_multiply(values):
        return _Linear.apply(values, weight, bias)

    onednn_fits = values.is_cpu and values.dtype == torch.float32 and not torch.is_grad_enabled()
    if ONEDNN and onednn_fits and is_large:
        return onednn_linear(values, weight, bias)
    return F.linear(values, weight, bias)


class Linear(nn.Linear):
    """An `nn.Linear` that computes its output with the faster `linear`."""

    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)


def adopt_linears(network: nn.Module) -> None:
    """Make the plain linear layers of another library's network ours, with the same weights.

    A pretrained model then gets the faster `linear` too.
    """
    for module in network.modules():
        if type(module) is nn.Linear:  # A subclass may compute something else.
            module.__class__ = Linear


class _Linear(torch.autograd.Function):
    """Connects our kernel for matrix products to autograd, as a linear layer."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return the layer's output, and note which parameters its gradients belong to."""
        ctx.save_for_backward(values, weight)
        ctx.weight_id = id(weight)
        ctx.bias_id = id(bias)
        out = values.new_empty(*values.shape[:-1], len(weight))
        multiply(_as_matrix(values), weight.T, bias, _as_matrix(out))
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients for the values, the weight and the bias.

        A parameter that has a sink gets its gradient added there, and None is returned for it.
        """
        values, weight = ctx.saved_tensors
        values_need_it, weight_needs_it, bias_needs_it = ctx.needs_input_grad
        rows = _as_matrix(values)  # (N, inputs)
        upstream = _as_matrix(upstream)  # (N, outputs)

        weight_sink = sink_of(ctx.weight_id)
        bias_sink = sink_of(ctx.bias_id)
        if weight_sink is not None:
            add_product(weight_sink, upstream.T, rows)
        if bias_sink is not None:
            add_rows(bias_sink, upstream)

        # Gradients are enabled here if a gradient's own gradient is wanted. Our kernel has none.
        product = torch.mm if torch.is_grad_enabled() else multiply
        values_gradient = weight_gradient = bias_gradient = None
        if values_need_it:
            values_gradient = product(upstream, weight).view(values.shape)
        if weight_needs_it and weight_sink is None:
            weight_gradient = product(upstream.T, rows)
        if bias_needs_it and bias_sink is None:
            bias_gradient = upstream.sum(0)
        return values_gradient, weight_gradient, bias_gradient


def _as_matrix(values: Tensor) -> Tensor:
    """Reshape (..., width) values to (rows, width), since the kernel takes only matrices."""
    return values.flatten(0, -2) if values.ndim > 1 else values[None]
