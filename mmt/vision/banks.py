"""Feature banks: one row an image, read by the batch. Fusions cannot tell one kind from another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mmt.errors import InputError
from mmt.support.randomness import stream

BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Bank:
    shape: tuple[int, ...]  # (N, F) pooled, or (N, R, F)
    read: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> "Bank":
        return cls(array.shape, array.__getitem__)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.read(rows), dtype=np.float32)

    def blocks(self) -> Iterator[np.ndarray]:
        """Every row in order, a few megabytes at a time."""
        step = max(1, BLOCK_VALUES // int(np.prod(self.shape[1:])))
        for start in range(0, len(self), step):
            yield self[np.arange(start, min(start + step, len(self)))]

    def whole(self) -> np.ndarray:
        return self[np.arange(len(self))]

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Bank":
        return Bank(self.shape, lambda rows: change(self[rows]))

    def taken(self, index: np.ndarray) -> "Bank":
        """Row i is this bank's row, or rows, `index[i]`."""

        def read(rows: np.ndarray) -> np.ndarray:
            return self[index[rows].ravel()].reshape(*index[rows].shape, *self.shape[1:])

        return Bank((*index.shape, *self.shape[1:]), read)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of each feature dimension."""
        total, squares = np.zeros((2, self.shape[-1]))
        for block in self.blocks():
            values = block.reshape(-1, self.shape[-1]).astype(np.float64)
            total += values.sum(0)
            squares += np.square(values).sum(0)
        count = np.prod(self.shape[:-1])
        variance = np.maximum(squares / count - np.square(total / count), 0)
        return (total / count).astype(np.float32), np.sqrt(variance).astype(np.float32)


def noise(
    images: list[str],
    shape: tuple[int, ...],
    seed: int,
    mean: np.ndarray | float = 1.0,
    deviation: np.ndarray | float = 1.0,
) -> Bank:
    """Gaussian features that depend only on the image's name and the seed."""

    def read(rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *shape), dtype=np.float32)
        for row, out in zip(rows, values, strict=True):
            stream(seed, "noise", images[row]).standard_normal(dtype=np.float32, out=out)
        values *= deviation
        values += mean
        return values

    bank = Bank((len(images), *shape), read)
    return Bank.of(bank.whole()) if len(shape) == 1 else bank  # regions are too large to keep


def derangement(images: list[str], random: np.random.Generator) -> np.ndarray:
    """For each row, a row with another image. Rows that share an image are given the same one."""
    _, first_rows, image_of_row = np.unique(images, return_index=True, return_inverse=True)
    if len(first_rows) < 2:
        raise InputError("Shuffling needs at least two different images in every split.")
    while True:
        order = random.permutation(len(first_rows))
        if (order != np.arange(len(order))).all():
            return first_rows[order[image_of_row]]
