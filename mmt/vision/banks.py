"""Feature banks: one row an image, read by the batch. Fusions cannot tell one kind from another."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mmt.errors import InputError
from mmt.support.randomness import stream

BLOCK_VALUES = 2**22
KEPT_VALUES = 2**28  # of noise: a test set, which the audit reads many times
# Each float16 as a float32. On features with many zeros, a cast is slower than looking it up.
_WIDENED = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True)
class Bank:
    """Where images have different numbers of regions, the features are padded with zeros.

    `parts` then holds "mask", (N, R) and true at real regions, and whatever else describes a
    region, such as "boxes" and "labels". They go wherever their row goes. `own` has what links
    words to objects: each object's likeliest class as "labels", or a graph file's "links". Only
    the links stay when a control or the audit changes the image.
    """

    shape: tuple[int, ...]  # (N, F) pooled, or (N, R, F)
    read: Callable[[np.ndarray], np.ndarray]
    parts: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    own: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    classes: tuple[str, ...] = ()  # the words for each of the "labels"

    def __post_init__(self) -> None:
        mask, labels = self.parts.get("mask"), self.parts.get("labels")
        if mask is not None and labels is not None and labels.shape[:-1] == mask.shape:
            likeliest = np.where(mask, labels[..., 0], -1)
            object.__setattr__(self, "own", self.own | {"labels": likeliest})

    @classmethod
    def of(cls, array: np.ndarray, **parts: np.ndarray) -> "Bank":
        return cls(array.shape, array.__getitem__, parts)

    @classmethod
    def end_to_end(cls, banks: list["Bank"]) -> "Bank":
        """Return a bank with the rows of the first of these, then of the second, and so on."""
        if len(banks) == 1:
            return banks[0]
        first, starts = banks[0], np.cumsum([0, *map(len, banks)])

        def read(rows: np.ndarray) -> np.ndarray:
            values = np.empty((len(rows), *first.shape[1:]), np.float32)
            for bank, start in zip(banks, starts, strict=False):
                is_its_row = (start <= rows) & (rows < start + len(bank))
                if is_its_row.any():
                    values[is_its_row] = bank[rows[is_its_row] - start]
            return values

        parts = {name: np.concatenate([bank.parts[name] for bank in banks]) for name in first.parts}
        return cls((int(starts[-1]), *first.shape[1:]), read, parts, classes=first.classes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = self.read(rows)
        if getattr(values, "dtype", None) == np.float16:
            values = _WIDENED[np.ascontiguousarray(values).view(np.uint16)]
        if "mask" in self.parts:
            values = np.where(self.parts["mask"][rows][..., None], values, 0)
        return np.ascontiguousarray(values, dtype=np.float32)

    def blocks(self) -> Iterator[np.ndarray]:
        """Every row in order, a few megabytes at a time."""
        step = max(1, BLOCK_VALUES // int(np.prod(self.shape[1:])))
        for start in range(0, len(self), step):
            yield self[np.arange(start, min(start + step, len(self)))]

    def whole(self) -> np.ndarray:
        return self[np.arange(len(self))]

    def row_hashes(self) -> list[str]:
        return [row_hash(row) for block in self.blocks() for row in block]

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Bank":
        return replace(self, read=lambda rows: change(self[rows]))

    def taken(self, index: np.ndarray) -> "Bank":
        """Row i is this bank's row, or rows, `index[i]`."""

        def read(rows: np.ndarray) -> np.ndarray:
            return self[index[rows].ravel()].reshape(*index[rows].shape, *self.shape[1:])

        parts, own = ({k: v[index] for k, v in arrays.items()} for arrays in (self.parts, self.own))
        return Bank((*index.shape, *self.shape[1:]), read, parts, own, self.classes)

    def swapped(self, index: np.ndarray) -> "Bank":
        """Sentence i is given the image of sentence `index[i]`."""
        return replace(self.taken(index), own=self.own)

    def loaded(self) -> "Bank":
        return replace(self, read=self.whole().__getitem__)

    def averaged(self) -> "Bank":
        """Every row is the mean image. Its mask and boxes are those of one of middling size."""
        total = sum(block.sum(0, keepdims=True) for block in self.blocks())
        mask = self.parts.get("mask")
        count = len(self) if mask is None else np.maximum(mask.sum(0), 1)[:, None]
        mean = np.asarray(total / count)
        typical = 0 if mask is None else np.argsort(mask.sum(1), kind="stable")[len(self) // 2]
        parts = self.parts | (_mean_classes(self.parts) if "probabilities" in self.parts else {})
        parts = {name: part[np.full(len(self), typical)] for name, part in parts.items()}
        return replace(self, read=lambda rows: mean[np.zeros(len(rows), int)], parts=parts)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of each feature dimension."""
        total, squares = np.zeros((2, self.shape[-1]))
        for block in self.blocks():
            values = block.reshape(-1, self.shape[-1]).astype(np.float64)
            total += values.sum(0)
            squares += np.square(values).sum(0)
        count = self.parts["mask"].sum() if "mask" in self.parts else np.prod(self.shape[:-1])
        variance = np.maximum(squares / count - np.square(total / count), 0)
        return (total / count).astype(np.float32), np.sqrt(variance).astype(np.float32)


def row_hash(row: np.ndarray) -> str:
    return hashlib.sha1(row.data, usedforsecurity=False).hexdigest()[:16]


def _mean_classes(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every object has the commonest classes, with their mean probabilities."""
    labels, probabilities = parts["labels"], parts["probabilities"]
    real, count = probabilities[..., :1] > 0, labels.shape[-1]
    means = np.bincount(labels.ravel(), probabilities.ravel(), count) / real.sum()
    commonest = np.argsort(-means, kind="stable")[:count]
    return {"labels": commonest * real, "probabilities": np.float32(means[commonest]) * real}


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
    if len(shape) == 1:
        return bank.loaded()
    return _kept(bank) if np.prod(bank.shape) <= KEPT_VALUES else bank


def _kept(bank: Bank) -> Bank:
    """Each row is read once, when it is first asked for."""
    values, known = np.empty(bank.shape, np.float32), np.zeros(len(bank), bool)

    def read(rows: np.ndarray) -> np.ndarray:
        new = np.unique(np.asarray(rows)[~known[rows]])
        values[new] = bank[new]
        known[new] = True
        return values[rows]

    return replace(bank, read=read)


def derangement(images: list[str], random: np.random.Generator) -> np.ndarray:
    """For each row, a row with another image. Rows that share an image are given the same one."""
    _, first_rows, image_of_row = np.unique(images, return_index=True, return_inverse=True)
    if len(first_rows) < 2:
        raise InputError("Shuffling needs at least two different images in every split.")
    while True:
        order = random.permutation(len(first_rows))
        if (order != np.arange(len(order))).all():
            return first_rows[order[image_of_row]]
