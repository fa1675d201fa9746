"""Matrix products without gradients, by our C kernel where it can be used, and else by torch.

The hand-written forward and backward passes of the linear layers and the loss are built on these.
`kernels.serve` says whether our C kernels can be used at all. `kernels.can_multiply` is narrower,
since the kernel for products is compiled only for processors on which it beats torch.
"""

import torch
from torch import Tensor

from mmt.speed import kernels
from mmt.speed.kernels import Lines

# The longest sum that the kernel writes straight to bf16. Longer ones are added up block by block
# in a float32 matrix, which is then converted.
MOST_INNER = 2048


def multiply(
    left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """Return `left @ right + bias`, written into `out` if that is given."""
    if not kernels.can_multiply(left):
        product = torch.mm(left, right, out=out)
        return product if bias is None else product.add_(bias)

    if out is None:
        out = left.new_empty(len(left), right.size(1))
    inner = len(right)
    fits_one_pass = inner <= MOST_INNER or left.dtype == torch.float32
    if inner > 0 and fits_one_pass:
        _call_kernel(left, right, bias=bias, out=out)
        return out

    total = add_product(torch.zeros(out.shape), left, right)
    if bias is not None:
        total = total + bias
    return out.copy_(total)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Add `left @ right` to `total` in place, and return `total`.

    Backward passes sum a weight's gradient with this, without a new matrix for each product.
    `total` must have the type that `total_type(left)` gives, since the kernel sums in float32.
    """
    if not kernels.can_multiply(left):
        return total.addmm_(left, right)
    _call_kernel(left, right, total=total)
    return total


def add_rows(total: Tensor, matrix: Tensor, weights: Tensor | None = None) -> Tensor:
    """Add the matrix's rows to the vector `total` in place, each times its weight if it has one.

    `total` is at least float32, since a long sum in bf16 would lose most of its digits.
    """
    if not kernels.serve(matrix):
        if weights is None:
            return total.add_(matrix.sum(0, dtype=total.dtype))
        weighted_sum = weights[None].to(matrix.dtype) @ matrix  # (1, columns)
        return total.add_(weighted_sum[0])

    rows, columns = matrix.shape
    assert _has_form(total, (columns,), torch.float32)
    assert weights is None or _has_form(weights, (rows,), torch.float32)
    kernels.call("add_rows", matrix.dtype, rows, columns, matrix.contiguous(), weights, total)
    return total


def total_type(like: Tensor) -> torch.dtype:
    """Return the type that `add_product` needs its total in, for factors such as `like`."""
    return torch.float32 if kernels.can_multiply(like) else like.dtype


def _call_kernel(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    total: Tensor | None = None,
) -> None:
    """Have the C kernel write `left @ right + bias` to `out`, or add `left @ right` to `total`."""
    rows, inner = left.shape
    columns = right.size(1)
    # The kernel checks nothing, and would read or write outside a tensor of another shape or type.
    assert _has_form(right, (inner, columns), left.dtype)
    assert bias is None or _has_form(bias, (columns,), left.dtype)
    assert out is None or _has_form(out, (rows, columns), left.dtype)
    assert total is None or _has_form(total, (rows, columns), torch.float32)

    # The kernel takes the right side transposed. The names keep any copies alive while it runs.
    right_transposed = right.T
    left = _with_contiguous_axis(left)
    right_transposed = _with_contiguous_axis(right_transposed)
    factors = (Lines.of(left), Lines.of(right_transposed))
    kernels.call("multiply", left.dtype, rows, columns, inner, *factors, bias, out, total)


def _has_form(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    return tensor.shape == shape and tensor.dtype == dtype


def _with_contiguous_axis(matrix: Tensor) -> Tensor:
    """Return the matrix if its rows or columns are contiguous, as the kernel needs, or a copy."""
    if 1 in matrix.stride():
        return matrix
    return matrix.clone(memory_format=torch.contiguous_format)
