"""What takes part in a lower-precision pass besides the trained weights, and what stays out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def normalizes_batches(module: nn.Module) -> bool:
    return hasattr(module, "track_running_stats")


@contextmanager
def running_statistics(network: nn.Module) -> Iterator[None]:
    """Inside, BatchNorm uses what it has gathered. One sentence has no spread of its own."""
    norms = [
        module for module in network.modules() if normalizes_batches(module) and module.training
    ]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()


def kept_in_float32(network: nn.Module) -> set[Tensor]:
    """Running statistics would lose their small steps in bf16. Any module may ask for the same."""
    kept: set[Tensor] = set()
    for module in network.modules():
        if normalizes_batches(module) or getattr(module, "needs_float32", bool)():
            kept.update(module.parameters(), module.buffers())
        names = getattr(module, "float32_buffers", ())
        kept.update(buffer for name, buffer in module.named_buffers() if name in names)
    return kept


class UntrainedCopies:
    """Frozen parameters and buffers. Each copy is made once, since CUDA graphs point into it."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        kept = kept_in_float32(network)
        self._copies = [
            (module, name, tensor.data, tensor.data.to(dtype))
            for module in network.modules()
            for name, tensor in [
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            ]
            if tensor.is_floating_point() and tensor.dtype != dtype
            if not tensor.requires_grad and tensor not in kept
        ]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        for module, name, exact, working in self._copies:
            getattr(module, name).data = working.copy_(exact)
        try:
            yield
        finally:
            for module, name, exact, working in self._copies:
                tensor = getattr(module, name)
                # Values that the passes have changed are kept, and the rest lose no digits.
                unchanged = tensor.data == exact.to(working.dtype)
                tensor.data = exact.copy_(exact.where(unchanged, tensor.data))


def lower_for_good(network: nn.Module, dtype: torch.dtype) -> None:
    """For a network that only translates."""
    kept = kept_in_float32(network)
    for tensor in (*network.parameters(), *network.buffers()):
        if tensor.is_floating_point() and tensor not in kept:
            tensor.data = tensor.data.to(dtype)
