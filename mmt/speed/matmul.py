"""Matrix products, by our own kernel where the processor has one."""

import torch
from torch import Tensor

from mmt.speed import kernels
from mmt.speed.kernels import Lines

MOST_INNER = 2048  # longer sums in bf16 go block by block, through float32


def multiply(
    left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """left @ right + bias, with no gradient."""
    if not kernels.can_multiply(left):
        product = torch.mm(left, right, out=out)
        return product if bias is None else product.add_(bias)
    out = left.new_empty(len(left), right.size(1)) if out is None else out
    if len(right) and (len(right) <= MOST_INNER or left.dtype == torch.float32):
        _call(left, right, bias, out, None)
        return out
    total = add_product(torch.zeros(out.shape), left, right)
    return out.copy_(total if bias is None else total + bias)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """total += left @ right, where `total` has the `total_type` of the others."""
    if not kernels.can_multiply(left):
        return total.addmm_(left, right)
    _call(left, right, None, None, total)
    return total


def add_rows(total: Tensor, matrix: Tensor, weights: Tensor | None = None) -> Tensor:
    """total += weights @ matrix, or the plain sum of its rows. `total` is at least float32."""
    if not kernels.serve(matrix):
        if weights is None:
            return total.add_(matrix.sum(0, dtype=total.dtype))
        return total.add_((weights[None].to(matrix.dtype) @ matrix)[0])
    assert (total.shape, total.dtype) == (matrix.shape[1:], torch.float32)
    assert weights is None or (weights.shape, weights.dtype) == (matrix.shape[:1], torch.float32)
    kernels.call("add_rows", matrix.dtype, *matrix.shape, matrix.contiguous(), weights, total)
    return total


def total_type(like: Tensor) -> torch.dtype:
    return torch.float32 if kernels.can_multiply(like) else like.dtype


def _call(
    left: Tensor, right: Tensor, bias: Tensor | None, out: Tensor | None, total: Tensor | None
) -> None:
    (rows, inner), columns = left.shape, right.size(1)
    # The kernel trusts all of these.
    assert len(right) == inner and right.dtype == left.dtype
    assert bias is None or (bias.shape, bias.dtype) == ((columns,), left.dtype)
    assert out is None or (out.shape, out.dtype) == ((rows, columns), left.dtype)
    assert total is None or (total.shape, total.dtype) == ((rows, columns), torch.float32)
    sides = [
        matrix if 1 in matrix.stride() else matrix.clone(memory_format=torch.contiguous_format)
        for matrix in (left, right.T)
    ]
    lines = map(Lines.of, sides)
    kernels.call("multiply", left.dtype, rows, columns, inner, *lines, bias, out, total)
