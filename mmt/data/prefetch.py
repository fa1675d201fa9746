"""Where a split's features wait for their batch, so that a card never waits for the host."""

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

EXACT_BYTES = 2**30  # up to this, features lie on a card as they are; beyond it, in 16 bits
FEATURES_SHARE = 1 / 3  # of a trial's share of the card
BLOCK_VALUES = 2**23
THREADS, BATCHES_AHEAD = 4, 8
HALF_RANGE = 1e-3, 6e4  # of the largest value, for float16 to keep its digits


class Rows(Protocol):
    """Anything with one row a sentence, such as an array or a feature bank."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Prefetched:
    """Rows on the host. Threads gather the batches that are expected, ahead of their turn."""

    def __init__(self, values: Rows, device: torch.device) -> None:
        self._values, self._device = values, device
        self._expected: deque[np.ndarray] = deque()
        self._begun: deque[tuple[np.ndarray, Future[Tensor]]] = deque()

    def expect(self, batches: Iterable[np.ndarray]) -> None:
        self._expected, self._begun = deque(batches), deque()
        self._begin()

    def take(self, rows: np.ndarray) -> Tensor:
        if self._begun and np.array_equal(self._begun[0][0], rows):
            values = self._begun.popleft()[1].result()
            self._begin()
        else:
            values = self._gather(rows)
        return values.to(self._device, non_blocking=True)

    def _begin(self) -> None:
        while self._expected and len(self._begun) < BATCHES_AHEAD:
            rows = self._expected.popleft()
            self._begun.append((rows, _threads().submit(self._gather, rows)))

    def _gather(self, rows: np.ndarray) -> Tensor:
        values = torch.from_numpy(self._values[rows])
        try:
            return values.pin_memory()  # or sending it would hold the training thread up
        except RuntimeError:  # some containers allow no pinned memory
            return values


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "features")


def place(values: Rows, device: torch.device) -> Rows | Tensor | Prefetched:
    """On the card if they fit. Else in a file, ready to send. A CPU reads them where they are."""
    if device.type != "cuda":
        return values
    if 4 * prod(values.shape) <= EXACT_BYTES:
        return torch.from_numpy(values[np.arange(values.shape[0])]).to(device)
    if values[np.arange(1)].dtype.kind != "f":
        return Prefetched(values, device)
    if 2 * prod(values.shape) <= room_on_card():
        resident = torch.empty(values.shape, dtype=torch.float16, device=device)
        return resident if _halved(values, resident) else Prefetched(values, device)
    say("The features do not fit this trial's share of the GPU, so they are sent batch by batch.")
    return Prefetched(_ready_to_send(values), device)


def _ready_to_send(values: Rows) -> Rows:
    """Return the values in 16 bits on this machine's disk, if their scale allows that."""
    content = hashlib.sha256(repr(values.shape).encode())
    largest = 0.0
    for block in _halved_blocks(values):
        content.update(block.values.numpy().data)
        largest = max(largest, block.largest)
    if not _keeps_its_digits(largest):
        return values

    def fill(array: np.ndarray) -> None:
        _halved(values, torch.from_numpy(array))

    return staged(content.hexdigest(), values.shape, fill)


def room_on_card() -> float:
    """The bytes that one split's features may take. The grid sets the share."""
    try:
        free, total = torch.cuda.mem_get_info()
    except RuntimeError:  # a virtual card may not tell
        return EXACT_BYTES
    return min(FEATURES_SHARE * total * float(os.environ.get("MMT_CARD_SHARE", 1)), free / 2)


def _halved(values: Rows, room: Tensor) -> bool:
    """Fill `room` with the values in 16 bits. Return False if their scale does not allow it."""
    largest = 0.0
    for block in _halved_blocks(values):
        room[block.start : block.start + len(block.values)] = block.values
        largest = max(largest, block.largest)
    return _keeps_its_digits(largest)


def _keeps_its_digits(largest: float) -> bool:
    return HALF_RANGE[0] < largest < HALF_RANGE[1]


class _Block(NamedTuple):
    start: int  # its first row
    values: Tensor  # in 16 bits
    largest: float  # the greatest magnitude, before rounding


def _halved_blocks(values: Rows) -> Iterator[_Block]:
    """Yield all the rows in order, a few megabytes at a time. Several threads read them."""
    count = values.shape[0]
    step = max(1, BLOCK_VALUES // prod(values.shape[1:]))

    def read(start: int) -> _Block:
        block = torch.from_numpy(values[np.arange(start, min(start + step, count))])
        return _Block(start, block.half().contiguous(), float(block.abs().max()))

    for first in track(range(0, count, THREADS * step), "Preparing features"):
        starts = range(first, min(first + THREADS * step, count), step)
        yield from _threads().map(read, starts)
