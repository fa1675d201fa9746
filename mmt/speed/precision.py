"""Running a network in bf16: which tensors are converted, and which must stay in float32.

The optimiser converts the trained weights itself. This module deals with the rest: frozen
parameters, buffers, and BatchNorm.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn


def normalizes_batches(module: nn.Module) -> bool:
    """Say whether the module is BatchNorm, or another norm that can keep running statistics.

    Such a module must stay in float32, and makes a sentence's loss depend on its batch.
    """
    return hasattr(module, "track_running_stats")


@contextmanager
def running_statistics(network: nn.Module) -> Iterator[None]:
    """Have BatchNorm use its running statistics for a while, even in training mode.

    This is for a batch of one sentence, which has no variance of its own to normalise by.
    """
    norms = []
    for module in network.modules():
        if normalizes_batches(module) and module.training:
            norms.append(module)

    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()


def kept_in_float32(network: nn.Module) -> set[Tensor]:
    """Return the parameters and buffers that must never be converted to bf16.

    BatchNorm's running statistics would lose their small steps. Any other module can ask for the
    same: for all its tensors with a method `needs_float32`, or for some buffers by naming them in
    `float32_buffers`.
    """
    kept: set[Tensor] = set()
    for module in network.modules():
        needs_float32 = getattr(module, "needs_float32", None)
        if normalizes_batches(module) or (needs_float32 is not None and needs_float32()):
            kept.update(module.parameters(), module.buffers())

        kept_names = getattr(module, "float32_buffers", ())
        for name, buffer in module.named_buffers():
            if name in kept_names:
                kept.add(buffer)
    return kept


class _Copy(NamedTuple):
    """A module's tensor called `name`, in its own precision and in that of training."""

    module: nn.Module
    name: str
    exact: Tensor
    working: Tensor


class UntrainedCopies:
    """Copies in `dtype` of a network's frozen parameters and buffers, for training steps to read.

    Each copy is allocated only once, since CUDA graphs point into its memory.
    """

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        kept = kept_in_float32(network)
        self._copies: list[_Copy] = []
        for module in network.modules():
            parameters = module.named_parameters(recurse=False)
            buffers = module.named_buffers(recurse=False)
            for name, tensor in [*parameters, *buffers]:
                has_other_precision = tensor.is_floating_point() and tensor.dtype != dtype
                if has_other_precision and not tensor.requires_grad and tensor not in kept:
                    self._copies.append(_Copy(module, name, tensor.data, tensor.data.to(dtype)))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Switch the network to the copies, and back to the exact tensors afterwards."""
        for module, name, exact, working in self._copies:
            getattr(module, name).data = working.copy_(exact)
        try:
            yield
        finally:
            for module, name, exact, working in self._copies:
                tensor = getattr(module, name)
                # A module may change its buffer in training. Such values are kept, and all the
                # others get their exact digits back.
                is_unchanged = tensor.data == exact.to(working.dtype)
                tensor.data = exact.copy_(exact.where(is_unchanged, tensor.data))


def lower_for_good(network: nn.Module, dtype: torch.dtype) -> None:
    """Convert a network to `dtype` and keep no exact copy, for a network that only translates."""
    kept = kept_in_float32(network)
    for tensor in (*network.parameters(), *network.buffers()):
        if tensor.is_floating_point() and tensor not in kept:
            tensor.data = tensor.data.to(dtype)
