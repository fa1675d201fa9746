"""Scaled dot-product attention, computed in whichever way is fastest on the device.

There are three ways: our C kernel on a CPU, torch's fused attention, and two plain matrix products.
In shapes, B is the number of sentences, H of heads, T of queries and S of keys, and D is the width
of all heads together.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmt.data.batching import round_up
from mmt.speed import kernels
from mmt.speed.kernels import LANES, Heads

# Our kernel keeps every attention weight, so its memory grows with the square of the length.
# Training needs those weights anyway. Outside training, longer inputs go to torch.
MOST_KERNEL_KEYS = 256


def padding_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a (B, S) mask of real tokens into a (B, 1, 1, S) term that hides padding from attention.

    The term is added to the scores. It is 0 at a real token, and minus infinity at padding.
    """
    return mask.to(dtype).log()[:, None, None]


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Return each query's weighted mean of the values. All are (B, H, length, D / H).

    `bias` comes from `padding_bias`. With `causal`, a query sees no key at a later position. No
    caller gives both, and none may, since the three ways would not treat that alike. Padding comes
    last in a sentence, so `causal` already hides it from every real token.

    Our layers all attend through this function, so that the fastest way is chosen in one place.
    """
    scale = queries.size(-1) ** -0.5 if scale is None else float(scale)
    is_training = queries.requires_grad
    if kernels.serve(queries) and (is_training or keys.size(2) <= MOST_KERNEL_KEYS):
        return _Attention.apply(queries, keys, values, bias, causal, scale)

    # On a CPU, torch's fused attention is slow in its backward pass, and in bf16.
    is_slow_on_cpu = is_training or queries.dtype == torch.bfloat16
    if is_slow_on_cpu and not queries.is_cuda:
        return _attend_by_products(queries, keys, values, bias, causal, scale)
    return F.scaled_dot_product_attention(
        queries, keys, values, bias, is_causal=causal, scale=scale
    )


def _attend_by_products(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """Compute attention as two matrix products in float32, for a CPU without our kernel."""
    given_dtype = queries.dtype
    wide_dtype = torch.promote_types(given_dtype, torch.float32)
    queries = queries.to(wide_dtype, memory_format=torch.contiguous_format)
    keys = keys.to(wide_dtype, memory_format=torch.contiguous_format)
    values = values.to(wide_dtype, memory_format=torch.contiguous_format)
    if causal:
        length = keys.size(2)
        bias = queries.new_full((1, 1, length, length), -torch.inf).triu(1)

    # The scores are laid out as (B, H, S, T), with the queries last, because torch does not
    # vectorise a softmax over a short last axis.
    scores = (keys @ queries.mT).mul_(scale)
    if bias is not None:
        scores += bias.mT
    weights = scores.softmax(-2).mT  # (B, H, T, S)
    return (weights @ values).to(given_dtype)


def fastest_route(like: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which torch's own attention is fastest for tensors such as `like`.

    Pretrained models call torch's attention, not ours. On a CPU, its fused backward pass is slow
    in bf16, so there the context chooses its plain version.
    """
    if like.is_cpu and like.dtype == torch.bfloat16 and torch.is_grad_enabled():
        return sdpa_kernel(SDPBackend.MATH)
    return nullcontext()


def _empty_heads(like: Tensor) -> Tensor:
    """Allocate a (B, H, length, D / H) tensor whose memory is ordered as (B, length, H, D / H).

    The linear layers on either side of attention use that order, so they need no copy.
    """
    by_position = like.new_empty(like.transpose(1, 2).shape)
    return by_position.transpose(1, 2)


class _Attention(torch.autograd.Function):
    """Connects the two kernels of `c/attention.c` to autograd."""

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
        """Return the attention's output, and keep its weights for the backward pass."""
        sentences, heads, query_count, head_width = queries.shape
        key_count = keys.size(2)
        assert keys.shape == values.shape == (sentences, heads, key_count, head_width)
        if bias is None:
            bias = torch.zeros(sentences, key_count)
        else:
            bias = bias.float().reshape(sentences, key_count).contiguous()

        out = _empty_heads(queries)
        # The kernel works on whole vectors of LANES values, so both lengths are rounded up.
        weights = torch.empty(
            sentences, heads, round_up(key_count, LANES), round_up(query_count, LANES)
        )
        sizes = (sentences, heads, query_count, key_count, head_width)
        inputs = (Heads.of(queries), Heads.of(keys), Heads.of(values), bias)
        kernels.call("attend", out.dtype, *sizes, scale, causal, *inputs, Heads.of(out), weights)

        ctx.sizes = sizes
        ctx.scale = scale
        ctx.save_for_backward(queries, keys, values, weights)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients for the queries, the keys and the values."""
        queries, keys, values, weights = ctx.saved_tensors
        # The kernel needs a contiguous last axis. In the usual layout, this copies nothing.
        upstream = upstream.transpose(1, 2).contiguous().transpose(1, 2)
        gradients = [_empty_heads(queries), _empty_heads(keys), _empty_heads(values)]

        inputs = (Heads.of(upstream), Heads.of(queries), Heads.of(keys), Heads.of(values), weights)
        outputs = [Heads.of(gradient) for gradient in gradients]
        kernels.call("attend_backward", upstream.dtype, *ctx.sizes, ctx.scale, *inputs, *outputs)
        return *gradients, None, None, None
