"""Linear layers, by whichever route is faster on the device."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.speed import kernels
from mmt.speed.products import add_product, multiply
from mmt.speed.sinks import sink_of
from mmt.support.torch_private import onednn_linear

# For decoding in float32. On AMD's AVX-512, oneDNN is twice as fast as torch's default, MKL.
ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
FEWEST_PRODUCTS = 2**21  # below this, generating code for a new shape costs more than it saves


def linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if values.dtype == weight.dtype and kernels.can_multiply(values):
        return _Linear.apply(values, weight, bias)
    suits = values.is_cpu and values.dtype == torch.float32 and not torch.is_grad_enabled()
    if ONEDNN and suits and values.numel() * len(weight) >= FEWEST_PRODUCTS:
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
        rows = values.reshape(-1, values.size(-1))
        ctx.save_for_backward(rows, weight)
        ctx.parameter, ctx.shape = id(weight), values.shape
        out = values.new_empty(*values.shape[:-1], len(weight))
        multiply(rows, weight.T, bias, out.view(-1, len(weight)))
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        upstream, sink = upstream.reshape(-1, len(weight)), sink_of(ctx.parameter)
        if sink is not None:
            add_product(sink, upstream.T, rows)
        return (
            multiply(upstream, weight).view(ctx.shape) if needs[0] else None,
            multiply(upstream.T, rows) if needs[1] and sink is None else None,
            upstream.sum(0) if needs[2] else None,
        )
