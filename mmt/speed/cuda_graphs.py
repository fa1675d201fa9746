"""CUDA graphs. A small model waits on kernel launches, so each batch shape is recorded once."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mmt.errors import describe
from mmt.support.console import say
from mmt.support.torch_private import release_failed_capture

WIDTH_MULTIPLE = 4
KEEP_VALUES = {"__get__", "clone", "detach"}
CHECK_EVERY = 128  # calls, a power of two; until then, at each power of two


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


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for the process, since each stream keeps memory and workspaces of its own."""
    return torch.cuda.Stream()


class _Trace(TorchFunctionMode):
    """The operations of a step, with the Python numbers that a recording of it freezes."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, ...]] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result, name = function(*arguments, **keywords or {}), getattr(function, "__name__", "")
        if isinstance(result, Tensor) and name not in KEEP_VALUES:
            given = [*arguments, *(keywords or {}).values()]
            self.calls.append(
                (name, *(argument for argument in given if isinstance(argument, int | float)))
            )
        return result


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    slots: list[Tensor]
    result: Tensor
    calls: list[tuple[Any, ...]]


class CudaGraphed:
    """Calls `step` on tensors and tuples or dicts of them, from a recording where there is one."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._recordable, self._repeats = True, 0
        self._recordings: dict[Any, _Recording] = {}
        self._buffers: dict[tuple[int, torch.dtype], Tensor] = {}  # by place among the arguments
        self._pool: Any = None

    def __call__(self, batches: list[tuple[Any, ...]]) -> Tensor:
        """The sum of the results for each tuple of arguments."""
        return torch.stack([self._run(arguments) for arguments in batches]).sum(0)

    def _run(self, arguments: tuple[Any, ...]) -> Tensor:
        tensors = _tensors_in(arguments)
        if not (tensors[0].is_cuda and self._recordable):
            return self._step(*arguments)
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if shapes not in self._recordings:
            return self._first(arguments, shapes)
        recording = self._recordings[shapes]
        for slot, tensor in zip(recording.slots, tensors, strict=True):
            slot.copy_(tensor)
        self._repeats += 1
        if self._repeats.bit_count() == 1 or self._repeats % CHECK_EVERY == 0:
            return self._compared(_refilled(arguments, iter(recording.slots)), recording)
        recording.graph.replay()
        return recording.result.clone()  # the next replay may write over it

    def _first(self, arguments: tuple[Any, ...], shapes: Any) -> Tensor:
        slots = [self._slot(place, tensor) for place, tensor in enumerate(_tensors_in(arguments))]
        stream = _side_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self._rehearse(arguments)  # recording runs nothing
            if self._recordable:
                try:
                    self._recordings[shapes] = self._record(arguments, slots)
                except RuntimeError as error:
                    self._give_up(f"a step could not be recorded ({describe(error)})")
                    release_failed_capture(self._pool)
                    _leave_capture()
        torch.cuda.current_stream().wait_stream(stream)
        return result

    def _slot(self, place: int, like: Tensor) -> Tensor:
        """Graphs share their inputs' memory. A buffer that is outgrown is at least doubled."""
        buffer = self._buffers.get((place, like.dtype))
        if buffer is None or len(buffer) < like.numel():
            size = max(like.numel(), 0 if buffer is None else 2 * len(buffer))
            buffer = self._buffers[place, like.dtype] = like.new_empty(size)
        return buffer[: like.numel()].view(like.shape).copy_(like)

    def _record(self, arguments: tuple[Any, ...], slots: list[Tensor]) -> _Recording:
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()  # during a capture, the allocator does not free and try again
        graph = torch.cuda.CUDAGraph()
        # Other threads go on gathering features and writing checkpoints.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            with _Trace() as trace:
                result = self._step(*_refilled(arguments, iter(slots)))
        finally:
            graph.capture_end()
        return _Recording(graph, slots, result, trace.calls)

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
                self._give_up(f"{warning.filename}:{warning.lineno} waits for the GPU")
        return result

    def _compared(self, arguments: tuple[Any, ...], recording: _Recording) -> Tensor:
        """Run the step for real, and notice if it is no longer the one that was recorded."""
        with _Trace() as trace:
            result = self._step(*arguments)
        if trace.calls != recording.calls:
            self._give_up("the step depends on a Python value that changes, which a graph freezes")
        return result

    def _give_up(self, cause: str) -> None:
        self._recordable = False
        self._recordings.clear()
        self._buffers.clear()
        say(f"Training without CUDA graphs, because {cause}.")


def _leave_capture() -> None:
    """A capture that broke off may leave the random generator in it. A whole one ends that."""
    with suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the graph is empty
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        graph.capture_end()
