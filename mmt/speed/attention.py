"""Scaled dot-product attention, by whichever route is faster on the device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmt.data.batching import round_up
from mmt.speed import kernels
from mmt.speed.kernels import LANES, Heads

MOST_KERNEL_KEYS = (
    256  # outside training; the kernel keeps every weight, so its memory is quadratic
)


def padding_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """(B, S) true at real tokens, to a (B, 1, 1, S) term for the scores."""
    return mask.to(dtype).log()[:, None, None]


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """All of shape (B, H, length, D / H). `bias` is one from `padding_bias`."""
    scale = queries.size(-1) ** -0.5 if scale is None else float(scale)
    if kernels.serve(queries) and (queries.requires_grad or keys.size(2) <= MOST_KERNEL_KEYS):
        return _Attention.apply(queries, keys, values, bias, causal, scale)
    if queries.is_cuda or not (queries.requires_grad or queries.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(
            queries, keys, values, bias, is_causal=causal, scale=scale
        )
    # On a CPU the fused backward pass is many times slower than two plain float32 products.
    dtype = queries.dtype
    wide = torch.promote_types(dtype, torch.float32)
    queries, keys, values = (
        part.to(wide, memory_format=torch.contiguous_format) for part in (queries, keys, values)
    )
    if causal:
        bias = queries.new_full((1, 1, keys.size(2), keys.size(2)), -torch.inf).triu(1)
    # Keys by queries: a softmax over a short last axis is not vectorised.
    scores = (keys @ queries.mT).mul_(scale)
    if bias is not None:
        scores += bias.mT
    return (scores.softmax(-2).mT @ values).to(dtype)


def fastest_route(like: Tensor) -> AbstractContextManager[Any]:
    """For others' models, which call torch's attention. Its fused bf16 backward pass is slow."""
    is_slow = like.is_cpu and like.dtype == torch.bfloat16 and torch.is_grad_enabled()
    return sdpa_kernel(SDPBackend.MATH) if is_slow else nullcontext()


def _empty_heads(like: Tensor) -> Tensor:
    """Laid out position by position, as the layers on either side want it."""
    return like.new_empty(like.transpose(1, 2).shape).transpose(1, 2)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor | None,
        causal: bool,
        scale: float,
    ) -> Tensor:
        (b, h, t, d), s = queries.shape, keys.size(2)
        assert keys.shape == values.shape == (b, h, s, d)
        bias = torch.zeros(b, s) if bias is None else bias.float().reshape(b, s).contiguous()
        out, weights = (
            _empty_heads(queries),
            torch.empty(b, h, round_up(s, LANES), round_up(t, LANES)),
        )
        inputs = map(Heads.of, (queries, keys, values))
        ctx.sizes = b, h, t, s, d, scale
        kernels.call("attend", out.dtype, *ctx.sizes, causal, *inputs, bias, Heads.of(out), weights)
        ctx.save_for_backward(queries, keys, values, weights)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, weights = ctx.saved_tensors
        upstream = upstream.transpose(1, 2).contiguous().transpose(1, 2)
        gradients = list(map(_empty_heads, inputs))
        read, written = map(Heads.of, (upstream, *inputs)), map(Heads.of, gradients)
        kernels.call("attend_backward", upstream.dtype, *ctx.sizes, *read, weights, *written)
        return *gradients, None, None, None
