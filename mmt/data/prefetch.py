"""Chooses where a split's image features are kept, so that the GPU never waits for them.

Small features lie on the GPU as they are, and larger ones lie there in float16. Those that do not
fit stay on the host, where threads gather each batch before its turn. `batching.Examples` is the
only user.

A split is a training, validation or test set, and its features have a row for each sentence. The
host is the machine's main memory or disk, and "card" means the GPU. A trial is one training run,
and several trials may share a GPU.
"""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mmt.data.staging import staged
from mmt.support.console import say, track

EXACT_BYTES = 2**30  # up to this size, features lie on the GPU without rounding
FEATURES_SHARE = 1 / 3  # features may take this much of a trial's share of the GPU's memory
BLOCK_VALUES = 2**23  # this many values are converted to float16 at a time
THREADS = 4
BATCHES_AHEAD = 8
FLOAT32_BYTES = 4
FLOAT16_BYTES = 2
# float16 keeps the digits of features only if their largest magnitude lies between these.
FLOAT16_LOWER_LIMIT = 1e-3
FLOAT16_UPPER_LIMIT = 6e4


class Rows(Protocol):
    """Anything that has a row for each sentence, such as an array or a `vision.banks.Bank`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class _StartedBatch(NamedTuple):
    """A batch that a thread has been asked to gather."""

    rows: np.ndarray
    values: Future[Tensor]


class Prefetched:
    """Features that stay on the host. Threads gather the expected batches ahead of their turn."""

    def __init__(self, values: Rows, device: torch.device) -> None:
        self._values = values
        self._device = device
        self._waiting: deque[np.ndarray] = deque()
        self._started: deque[_StartedBatch] = deque()

    def expect(self, batches: Iterable[np.ndarray]) -> None:
        """Start to gather these batches in order, and forget any that were expected before."""
        self._waiting = deque(batches)
        self._started = deque()
        self._start_more()

    def take(self, rows: np.ndarray) -> Tensor:
        """Return these rows on the device. If they were not expected next, gather them now."""
        if self._started and np.array_equal(self._started[0].rows, rows):
            values = self._started.popleft().values.result()
            self._start_more()
        else:
            values = self._gather(rows)
        return values.to(self._device, non_blocking=True)

    def _start_more(self) -> None:
        """Hand waiting batches to the threads, until `BATCHES_AHEAD` are under way."""
        while self._waiting and len(self._started) < BATCHES_AHEAD:
            rows = self._waiting.popleft()
            values = _threads().submit(self._gather, rows)
            self._started.append(_StartedBatch(rows, values))

    def _gather(self, rows: np.ndarray) -> Tensor:
        """Read these rows into pinned memory, from which the GPU copies while training goes on."""
        values = torch.from_numpy(self._values[rows])
        try:
            return values.pin_memory()
        except RuntimeError:  # some containers allow no pinned memory
            return values


@cache
def _threads() -> ThreadPoolExecutor:
    """Return the one pool of threads that reads features for this process."""
    return ThreadPoolExecutor(THREADS, "features")


def place_for_batching(values: Rows, device: torch.device) -> Rows | Tensor | Prefetched:
    """Put the values where batches are quickest to take: on the GPU, if there is room for them.

    The result is the values themselves if the device is a CPU, a tensor if they are now on the GPU,
    and otherwise a `Prefetched`. Values that float16 would spoil are never rounded.
    """
    if device.type != "cuda":
        return values  # a CPU reads them where they are

    value_count = prod(values.shape)
    if FLOAT32_BYTES * value_count <= EXACT_BYTES:
        all_rows = values[np.arange(values.shape[0])]
        return torch.from_numpy(all_rows).to(device)

    first_row = values[np.arange(1)]
    if first_row.dtype.kind != "f":  # labels and masks cannot be rounded
        return Prefetched(values, device)

    if FLOAT16_BYTES * value_count <= room_on_card():
        on_device = torch.empty(values.shape, dtype=torch.float16, device=device)
        largest = _copy_as_float16(values, on_device)
        if _suits_float16(largest):
            return on_device
        return Prefetched(values, device)

    say("The features do not fit this trial's share of the GPU, so they are sent batch by batch.")
    return Prefetched(_ready_to_send(values), device)


def room_on_card() -> float:
    """Return the bytes of GPU memory that one split's features may take.

    Where several trials share a GPU, `mmt-grid` gives each its share in `MMT_CARD_SHARE`.
    """
    try:
        free_bytes, total_bytes = torch.cuda.mem_get_info()
    except RuntimeError:  # a virtual GPU may not tell
        return EXACT_BYTES
    trial_share = float(os.environ.get("MMT_CARD_SHARE", 1))
    return min(FEATURES_SHARE * total_bytes * trial_share, free_bytes / 2)


def _ready_to_send(values: Rows) -> Rows:
    """Return a float16 copy of the values that lies on this machine's disk.

    A batch then needs no conversion, and is half as large to send to the GPU. If the values are too
    large or too small for float16, they are returned as they are.
    """
    content_hash = hashlib.sha256(repr(values.shape).encode())
    largest = 0.0
    for block in _float16_blocks(values):
        content_hash.update(block.values.numpy().data)
        largest = max(largest, block.largest)
    if not _suits_float16(largest):
        return values

    def fill(array: np.ndarray) -> None:
        _copy_as_float16(values, torch.from_numpy(array))

    return staged(content_hash.hexdigest(), values.shape, fill)


def _copy_as_float16(values: Rows, destination: Tensor) -> float:
    """Fill `destination` with the values in float16, and return their largest magnitude."""
    largest = 0.0
    for block in _float16_blocks(values):
        destination[block.start : block.start + len(block.values)] = block.values
        largest = max(largest, block.largest)
    return largest


def _suits_float16(largest: float) -> bool:
    """Say whether features of this largest magnitude neither vanish nor overflow in float16."""
    return FLOAT16_LOWER_LIMIT < largest < FLOAT16_UPPER_LIMIT


class _Block(NamedTuple):
    """Some consecutive rows of features."""

    start: int  # the first row
    values: Tensor  # in float16
    largest: float  # the greatest magnitude, before rounding


def _float16_blocks(values: Rows) -> Iterator[_Block]:
    """Yield all the rows in order, a few megabytes at a time. Several threads read them."""
    row_count = values.shape[0]
    block_rows = max(1, BLOCK_VALUES // prod(values.shape[1:]))

    def read_block(start: int) -> _Block:
        end = min(start + block_rows, row_count)
        block = torch.from_numpy(values[np.arange(start, end)])
        return _Block(start, block.half().contiguous(), float(block.abs().max()))

    # Each round gives every thread one block, so that only a few are in memory at once.
    round_rows = THREADS * block_rows
    for round_start in track(range(0, row_count, round_rows), "Preparing features"):
        round_end = min(round_start + round_rows, row_count)
        yield from _threads().map(read_block, range(round_start, round_end, block_rows))
