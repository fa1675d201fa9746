"""Linear layers, by whichever route is faster on the device."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.speed import kernels
from mmt.speed.matmul import add_product, add_rows, multiply
from mmt.speed.sinks import sink_of
from mmt.support.torch_private import onednn_linear

# For decoding without our kernel. On AMD's AVX-512, oneDNN is twice as fast as torch's MKL.
ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
FEWEST_PRODUCTS = 2**21  # below this, leaving torch's default costs more than it saves


def linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_large = values.numel() * len(weight) >= FEWEST_PRODUCTS
    # torch is as good at one row, or a small product, unless that is in bf16.
    pays = values.dtype == torch.bfloat16 or (is_large and values.numel() > weight.size(1))
    if pays and values.dtype == weight.dtype and kernels.can_multiply(values):
        return _Linear.apply(values, weight, bias)
    suits = values.is_cpu and values.dtype == torch.float32 and not torch.is_grad_enabled()
    if ONEDNN and suits and is_large:
        return onednn_linear(values, weight, bias)
    return F.linear(values, weight, bias)


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)


def adopt_linears(network: nn.Module) -> None:
    """Give another library's plain linear layers our routes. Their weights stay as they are."""
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(values, weight)
        ctx.parameters = id(weight), id(bias)
        out = values.new_empty(*values.shape[:-1], len(weight))
        multiply(_rows(values), weight.T, bias, _rows(out))
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        rows, upstream = _rows(values), _rows(upstream)
        weight_sink, bias_sink = map(sink_of, ctx.parameters)
        if weight_sink is not None:
            add_product(weight_sink, upstream.T, rows)
        if bias_sink is not None:
            add_rows(bias_sink, upstream)
        product = torch.mm if torch.is_grad_enabled() else multiply  # for a gradient's gradient
        return (
            product(upstream, weight).view(values.shape) if needs[0] else None,
            product(upstream.T, rows) if needs[1] and weight_sink is None else None,
            upstream.sum(0) if needs[2] and bias_sink is None else None,
        )


def _rows(values: Tensor) -> Tensor:
    return values.flatten(0, -2) if values.ndim > 1 else values[None]
