"""Scaled dot-product attention, by whichever route is faster on the device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def padding_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """(B, S) true at real tokens, to a (B, 1, 1, S) term for the scores."""
    bias = torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf)
    return bias[:, None, None]


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None, causal: bool = False
) -> Tensor:
    """All of shape (B, H, length, D / H)."""
    if queries.is_cuda or not (queries.requires_grad or queries.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(queries, keys, values, bias, is_causal=causal)
    # On a CPU the fused backward pass is many times slower than two plain float32 products.
    dtype = queries.dtype
    wide = torch.promote_types(dtype, torch.float32)
    queries, keys, values = (
        part.to(wide, memory_format=torch.contiguous_format) for part in (queries, keys, values)
    )
    if causal:
        bias = queries.new_full((1, 1, keys.size(2), keys.size(2)), -torch.inf).triu(1)
    # Keys by queries: a softmax over a short last axis is not vectorised.
    scores = (keys @ queries.mT).mul_(queries.size(-1) ** -0.5)
    if bias is not None:
        scores += bias.mT
    return (scores.softmax(-2).mT @ values).to(dtype)
