"""Running a training step on a GPU from a CUDA graph, which is a recording of its kernels.

A small model spends most of a step waiting for Python to launch kernels. A graph launches them all
at once. It is bound to the shapes and the memory that it was recorded with, so each shape of batch
is recorded once, and later batches are copied into the recording's input tensors.

A graph cannot hold a step that waits for the GPU, or one that depends on a changing Python value.
`CudaGraphed` notices both, says so, and goes on without graphs.
"""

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

WIDTH_MULTIPLE = 4  # tokens
UNTRACED_OPERATIONS = {"__get__", "clone", "detach"}  # they change no value
CHECK_EVERY = 128  # calls; it must be a power of two

Shapes = tuple[tuple[torch.Size, torch.dtype], ...]  # of each tensor that a step is given
TracedCall = tuple[str | int | float, ...]  # an operation's name, and the numbers passed to it


def width_multiple(device: torch.device) -> int:
    """Return the number that a batch's length in tokens is rounded up to a multiple of.

    On a GPU, rounding makes fewer shapes occur, and so fewer graphs are recorded.
    """
    return WIDTH_MULTIPLE if device.type == "cuda" else 1


def _tensors_in(value: Any) -> list[Tensor]:
    """List the tensors in nested tuples, lists and dicts, in order.

    A batch is such a nest, and a graph needs each of its tensors copied into a fixed *slot*.
    """
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    tensors = []
    for part in parts:
        tensors += _tensors_in(part)
    return tensors


def _with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """Rebuild nested tuples, lists and dicts, with the next of `tensors` in each tensor's place.

    This gives the step its usual arguments, but made of the slots that a graph reads.
    """
    if isinstance(value, Tensor):
        return next(tensors)
    if isinstance(value, dict):
        return {name: _with_tensors(part, tensors) for name, part in value.items()}
    parts = [_with_tensors(part, tensors) for part in value]
    is_named_tuple = hasattr(value, "_make")
    return value._make(parts) if is_named_tuple else type(value)(parts)


@cache
def _side_stream() -> torch.cuda.Stream:
    """Return the stream to record on, since CUDA cannot record on its default stream.

    The process has only one, because each stream keeps memory and workspaces of its own.
    """
    return torch.cuda.Stream()


class _Trace(TorchFunctionMode):
    """A context that lists the torch operations run in it, with the Python numbers given to them.

    A graph freezes those numbers. So if two traces of a step differ, its graph is no longer right.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[TracedCall] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        """Run one operation, and note it if it computes a tensor."""
        keywords = keywords or {}
        result = function(*arguments, **keywords)
        name = getattr(function, "__name__", "")
        if isinstance(result, Tensor) and name not in UNTRACED_OPERATIONS:
            all_arguments = [*arguments, *keywords.values()]
            numbers = [value for value in all_arguments if isinstance(value, int | float)]
            self.calls.append((name, *numbers))
        return result


class _Recording(NamedTuple):
    """The graph of a step, for one shape of batch."""

    graph: torch.cuda.CUDAGraph
    slots: list[Tensor]  # the graph reads its inputs from these
    result: Tensor  # and writes its result here
    calls: list[TracedCall]  # what the step did while it was recorded


class CudaGraphed:
    """Wraps a training step, so that on a GPU it is replayed from a graph wherever it can be.

    The step takes tensors, or tuples and dicts of them, and returns one tensor. On a CPU it is
    simply called.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._recordable = True
        self._repeats = 0  # the calls so far whose shapes had a recording
        self._recordings: dict[Shapes, _Recording] = {}
        # The memory behind the slots, by a tensor's position among the arguments and its type.
        self._buffers: dict[tuple[int, torch.dtype], Tensor] = {}
        self._pool: Any = None  # the working memory that all the graphs share

    def __call__(self, batches: list[tuple[Any, ...]]) -> Tensor:
        """Run the step on each tuple of arguments, and return the sum of the results."""
        results = [self._run(arguments) for arguments in batches]
        return torch.stack(results).sum(0)

    def _run(self, arguments: tuple[Any, ...]) -> Tensor:
        """Run the step once: directly, or by recording a graph, or by replaying one."""
        tensors = _tensors_in(arguments)
        if not (tensors[0].is_cuda and self._recordable):
            return self._step(*arguments)

        shapes = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if shapes not in self._recordings:
            return self._run_and_record(arguments, shapes)

        recording = self._recordings[shapes]
        for slot, tensor in zip(recording.slots, tensors, strict=True):
            slot.copy_(tensor)
        self._repeats += 1
        if self._is_check_due():
            slot_arguments = _with_tensors(arguments, iter(recording.slots))
            return self._run_and_compare(slot_arguments, recording)
        recording.graph.replay()
        return recording.result.clone()  # The next replay may write over the original.

    def _is_check_due(self) -> bool:
        """Say whether to compare this call with its recording: often at first, and then rarely."""
        is_power_of_two = self._repeats.bit_count() == 1
        return is_power_of_two or self._repeats % CHECK_EVERY == 0

    def _run_and_record(self, arguments: tuple[Any, ...], shapes: Shapes) -> Tensor:
        """Run the step on a batch of new shapes, and then record a graph for the next such batch.

        Recording computes nothing, so the result comes from the ordinary run.
        """
        tensors = _tensors_in(arguments)
        slots = [self._filled_slot(position, tensor) for position, tensor in enumerate(tensors)]

        stream = _side_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self._run_and_watch_for_waits(arguments)
            if self._recordable:
                try:
                    self._recordings[shapes] = self._record(arguments, slots)
                except RuntimeError as error:
                    self._give_up(f"a step could not be recorded ({describe(error)})")
                    release_failed_capture(self._pool)
                    _reset_after_failed_capture()
        torch.cuda.current_stream().wait_stream(stream)
        return result

    def _filled_slot(self, position: int, tensor: Tensor) -> Tensor:
        """Copy one of the step's inputs into memory that a graph can read, and return the copy.

        To save memory, all graphs use the start of one buffer for the input at this position. When
        that is too small, a new one of at least twice the size is made. Older graphs keep theirs.
        """
        key = (position, tensor.dtype)
        size = tensor.numel()
        if key not in self._buffers:
            self._buffers[key] = tensor.new_empty(size)
        elif len(self._buffers[key]) < size:
            doubled = 2 * len(self._buffers[key])
            self._buffers[key] = tensor.new_empty(max(size, doubled))
        slot = self._buffers[key][:size].view(tensor.shape)
        return slot.copy_(tensor)

    def _record(self, arguments: tuple[Any, ...], slots: list[Tensor]) -> _Recording:
        """Record the step as a graph that reads its inputs from `slots`."""
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        # During a capture, an allocation that fails does not free the cache and try again.
        torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        # Other threads must be free to go on gathering features and writing checkpoints.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            with _Trace() as trace:
                slot_arguments = _with_tensors(arguments, iter(slots))
                result = self._step(*slot_arguments)
        finally:
            graph.capture_end()
        return _Recording(graph, slots, result, trace.calls)

    def _run_and_watch_for_waits(self, arguments: tuple[Any, ...]) -> Tensor:
        """Run the step directly, and give up graphs if it waits for the GPU, as no graph can."""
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

    def _run_and_compare(self, arguments: tuple[Any, ...], recording: _Recording) -> Tensor:
        """Run the step directly, and give up graphs if it no longer does what was recorded."""
        with _Trace() as trace:
            result = self._step(*arguments)
        if trace.calls != recording.calls:
            self._give_up("the step depends on a Python value that changes, which a graph freezes")
        return result

    def _give_up(self, cause: str) -> None:
        """Drop all graphs, so that the step runs directly from now on, and tell the user why."""
        self._recordable = False
        self._recordings.clear()
        self._buffers.clear()
        say(f"Training without CUDA graphs, because {cause}.")


def _reset_after_failed_capture() -> None:
    """Capture an empty graph, to make the GPU's random generator usable again.

    A capture that broke off may leave the generator in capture mode. A complete one ends that.
    """
    with suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that the graph is empty
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        graph.capture_end()
