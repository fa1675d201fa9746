"""Leaving padding out of the output layer, which is a step's largest product."""

from torch import Tensor


class RealTokens:
    def __init__(self, mask: Tensor) -> None:
        self._mask = mask  # (B, T)
        # On a GPU all are kept: finding the real ones would stall it.
        self._rows = None if mask.is_cuda else mask.flatten().nonzero()[:, 0]

    def take(self, values: Tensor) -> Tensor:
        """(B, T, ...) to (N, ...)."""
        values = values.flatten(0, 1)
        return values if self._rows is None else values.index_select(0, self._rows)

    def put(self, values: Tensor) -> Tensor:
        """(N,) to (B, T), with zeros outside the mask."""
        if self._rows is not None:
            values = values.new_zeros(self._mask.numel()).index_copy(0, self._rows, values)
        return values.view_as(self._mask) * self._mask
