"""CUDA graphs. A small model waits on kernel launches, so each batch shape is recorded once."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from mmt.support.console import say

WIDTH_MULTIPLE = 4


def width_multiple(device: torch.device) -> int:
    """What to round sentence lengths up to, so that few shapes occur."""
    return WIDTH_MULTIPLE if device.type == "cuda" else 1


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [tensor for part in parts for tensor in _tensors_in(part)]


def _refilled(value: Any, tensors: Iterator[Tensor]) -> Any:
    """The same tuples, lists and dicts, around other tensors."""
    if isinstance(value, Tensor):
        return next(tensors)
    if isinstance(value, dict):
        return {name: _refilled(part, tensors) for name, part in value.items()}
    return getattr(value, "_make", type(value))([_refilled(part, tensors) for part in value])


class Replayed:
    """Calls `step` on tensors and tuples or dicts of them, from a recording where there is one."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._recordable = True
        self._recordings: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._shared: tuple[torch.cuda.Stream, Any] | None = None

    def __call__(self, batches: list[tuple[Any, ...]]) -> Tensor:
        """The sum of the results for each tuple of arguments."""
        return torch.stack([self._run(arguments) for arguments in batches]).sum(0)

    def _run(self, arguments: tuple[Any, ...]) -> Tensor:
        tensors = _tensors_in(arguments)
        if not (tensors[0].is_cuda and self._recordable):
            return self._step(*arguments)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes in self._recordings:
            graph, slots, result = self._recordings[shapes]
            for slot, tensor in zip(slots, tensors, strict=True):
                slot.copy_(tensor)
            graph.replay()
            return result.clone()  # the next replay may write over it

        self._shared = self._shared or (torch.cuda.Stream(), torch.cuda.graph_pool_handle())
        stream, pool = self._shared
        slots = [tensor.clone() for tensor in tensors]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            first_result = self._rehearse(arguments)  # recording runs nothing
            if self._recordable:
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(pool)
                result = self._step(*_refilled(arguments, iter(slots)))
                graph.capture_end()
                self._recordings[shapes] = graph, slots, result
        torch.cuda.current_stream().wait_stream(stream)
        return first_result

    def _rehearse(self, arguments: tuple[Any, ...]) -> Tensor:
        """Run the step for real, and notice if it waits for the card, which no graph can."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._step(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        for warning in caught:
            if self._recordable and "called a synchronizing" in str(warning.message):
                self._recordable = False
                place = f"{warning.filename}:{warning.lineno}"
                say(f"Training without CUDA graphs, because {place} waits for the GPU.")
        return result
