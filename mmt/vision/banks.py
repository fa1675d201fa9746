"""Feature banks, which hand a model the image features of any sentences that it asks for.

Features are the numbers that a vision network gives for a photo: one pooled vector, or a vector for
each region or detected object. A bank has a row of them for each sentence. It may read a file, draw
noise or look into another bank, and a model cannot tell which. That makes for fair controls, which
are models trained on noise or on other sentences' images, to compare with the model that is trained
on the right images.

In shapes, N counts rows, R the regions or objects of one image, and F the width of a feature.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mmt.errors import InputError
from mmt.support.randomness import stream

BLOCK_VALUES = 2**22  # this many values are read at a time in a pass over all rows
# Noise of up to this many values is kept in memory. That suits a test set, which is read often.
KEPT_VALUES = 2**28
NO_LABEL = -1  # the label of padding, where an image has fewer objects than R
# Each float16 as a float32, by its bits. On features with many zeros, a cast is slower than this.
_FLOAT32_BY_BITS = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True)
class Bank:
    """Features that are read by the row, as `bank[rows]`, and always come as float32.

    Attributes:
        shape: (N, F) for pooled features, or (N, R, F) for regions or objects.
        read: Returns the values of some rows, in whatever type they are stored in.
        parts: What describes each region, such as "boxes" and "labels". Where images have different
            numbers of regions, the features are padded with zeros, and "mask" is (N, R) and true at
            the real ones. Parts go wherever their row goes.
        own: What links a sentence's words to objects. That is each object's likeliest class as
            "labels", or the "links" of a graph file. Only the links stay with the sentence when a
            control or a test with wrong images changes its image.
        classes: The words for each of the labels.
    """

    shape: tuple[int, ...]
    read: Callable[[np.ndarray], np.ndarray]
    parts: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    own: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Derive the labels in `own` from `parts`, so that they are those of the present image."""
        mask = self.parts.get("mask")  # (N, R)
        labels = self.parts.get("labels")  # (N, R, a few), the likeliest first
        if mask is not None and labels is not None and labels.shape[:-1] == mask.shape:
            likeliest = np.where(mask, labels[..., 0], NO_LABEL)
            object.__setattr__(self, "own", self.own | {"labels": likeliest})

    @classmethod
    def of(cls, array: np.ndarray, **parts: np.ndarray) -> "Bank":
        """Return a bank whose rows are those of an array."""
        return cls(array.shape, array.__getitem__, parts)

    @classmethod
    def end_to_end(cls, banks: list["Bank"]) -> "Bank":
        """Return a bank with the rows of the first of these, then of the second, and so on.

        The shuffled control joins the splits like this, since a test sentence may get a training
        image. When several banks are joined, the links in their `own` are not carried over.
        """
        first = banks[0]
        if len(banks) == 1:
            return first
        lengths = [len(bank) for bank in banks]
        starts = np.cumsum([0, *lengths[:-1]])
        row_shape = first.shape[1:]

        def read(rows: np.ndarray) -> np.ndarray:
            values = np.empty((len(rows), *row_shape), np.float32)
            for bank, start in zip(banks, starts, strict=True):
                is_in_bank = (start <= rows) & (rows < start + len(bank))
                if is_in_bank.any():
                    values[is_in_bank] = bank[rows[is_in_bank] - start]
            return values

        parts = {}
        for name in first.parts:
            parts[name] = np.concatenate([bank.parts[name] for bank in banks])
        return cls((sum(lengths), *row_shape), read, parts, classes=first.classes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows as float32, with zeros in any padding."""
        values = self.read(rows)
        if getattr(values, "dtype", None) == np.float16:
            bits = np.ascontiguousarray(values).view(np.uint16)
            values = _FLOAT32_BY_BITS[bits]
        if "mask" in self.parts:
            is_real = self.parts["mask"][rows][..., None]  # (rows, R, 1)
            values = np.where(is_real, values, 0)
        return np.ascontiguousarray(values, dtype=np.float32)

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield every row in order, a few megabytes at a time.

        A pass over all rows uses this, since the features may not fit in memory at once.
        """
        values_per_row = int(np.prod(self.shape[1:]))
        block_rows = max(1, BLOCK_VALUES // values_per_row)
        for start in range(0, len(self), block_rows):
            end = min(start + block_rows, len(self))
            yield self[np.arange(start, end)]

    def whole(self) -> np.ndarray:
        """Return all the rows as one array."""
        return self[np.arange(len(self))]

    def row_hashes(self) -> list[str]:
        """Return a hash of each row, by which equal images can be found."""
        hashes = []
        for block in self.blocks():
            hashes += [row_hash(row) for row in block]
        return hashes

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Bank":
        """Return a bank that applies a change, such as normalising, to rows as they are read."""
        return replace(self, read=lambda rows: change(self[rows]))

    def taken(self, index: np.ndarray) -> "Bank":
        """Return a bank whose row i is this bank's row `index[i]`.

        An index of shape (N, K) gives each row K images, as retrieval does.
        """
        row_shape = self.shape[1:]

        def read(rows: np.ndarray) -> np.ndarray:
            chosen = index[rows]
            return self[chosen.ravel()].reshape(*chosen.shape, *row_shape)

        parts = {name: array[index] for name, array in self.parts.items()}
        own = {name: array[index] for name, array in self.own.items()}
        return Bank((*index.shape, *row_shape), read, parts, own, self.classes)

    def swapped(self, index: np.ndarray) -> "Bank":
        """Give sentence i the image of sentence `index[i]`, to test a model with wrong images.

        Unlike with `taken`, a sentence keeps its own links between words and objects.
        """
        return replace(self.taken(index), own=self.own)

    def loaded(self) -> "Bank":
        """Return this bank with all its rows read into memory now."""
        return replace(self, read=self.whole().__getitem__)

    def averaged(self) -> "Bank":
        """Return a bank in which every row is the mean image, which tells a model nothing.

        A trained model is tested with this, to see how much it depends on the particular image.
        Masks and boxes have no mean, so they come from an image with the median number of regions.
        """
        total = sum(block.sum(0, keepdims=True) for block in self.blocks())
        mask = self.parts.get("mask")
        if mask is None:
            mean = np.asarray(total / len(self))
            typical_row = 0
        else:
            images_with_region = np.maximum(mask.sum(0), 1)[:, None]  # (R, 1)
            mean = np.asarray(total / images_with_region)
            by_region_count = np.argsort(mask.sum(1), kind="stable")
            typical_row = by_region_count[len(self) // 2]

        parts = self.parts
        if "probabilities" in parts:
            parts = parts | _mean_classes(parts["labels"], parts["probabilities"])
        typical_rows = np.full(len(self), typical_row)
        parts = {name: array[typical_rows] for name, array in parts.items()}

        def read(rows: np.ndarray) -> np.ndarray:
            return mean[np.zeros(len(rows), int)]

        return replace(self, read=read, parts=parts)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each feature, over all real regions.

        They serve to standardise features, and to draw noise of the same scale.
        """
        width = self.shape[-1]
        total = np.zeros(width)
        total_of_squares = np.zeros(width)
        for block in self.blocks():
            vectors = block.reshape(-1, width).astype(np.float64)
            total += vectors.sum(0)
            total_of_squares += np.square(vectors).sum(0)

        # Padding is zero, so it has added nothing to either total.
        count = self.parts["mask"].sum() if "mask" in self.parts else np.prod(self.shape[:-1])
        mean = total / count
        variance = np.maximum(total_of_squares / count - np.square(mean), 0)
        return mean.astype(np.float32), np.sqrt(variance).astype(np.float32)


def row_hash(row: np.ndarray) -> str:
    """Return a short hash of one image's features, by which equal images are recognised."""
    return hashlib.sha1(row.data, usedforsecurity=False).hexdigest()[:16]


def _mean_classes(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Give every real object the commonest classes of all objects, with their mean probabilities.

    These are the classes of the mean image in `Bank.averaged`. Both arguments, and both results,
    are (N, R, classes kept for each object).
    """
    kept_count = labels.shape[-1]
    is_real = probabilities[..., :1] > 0  # (N, R, 1)
    totals = np.bincount(labels.ravel(), weights=probabilities.ravel(), minlength=kept_count)
    means = totals / is_real.sum()  # by class
    commonest = np.argsort(-means, kind="stable")[:kept_count]
    return {
        "labels": commonest * is_real,
        "probabilities": means[commonest].astype(np.float32) * is_real,
    }


def noise(
    images: list[str],
    shape: tuple[int, ...],
    seed: int,
    mean: np.ndarray | float = 1.0,
    deviation: np.ndarray | float = 1.0,
) -> Bank:
    """Return Gaussian features of this shape, as a control for the real ones of these images.

    `images` names the image of each row, and `shape` is that of one row. The values depend only on
    an image's name and the seed. So, like real features, they are the same in every epoch, and for
    every sentence of that image.
    """

    def read(rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *shape), dtype=np.float32)
        for row, row_values in zip(rows, values, strict=True):
            random = stream(seed, "noise", images[row])
            random.standard_normal(dtype=np.float32, out=row_values)
        values *= deviation
        values += mean
        return values

    bank = Bank((len(images), *shape), read)
    is_pooled = len(shape) == 1
    if is_pooled:
        return bank.loaded()
    if np.prod(bank.shape) <= KEPT_VALUES:
        return _keeping_rows(bank)
    return bank


def _keeping_rows(bank: Bank) -> Bank:
    """Return a bank that reads each row only once, when it is first asked for.

    `noise` uses this, so that it need not draw the same values again at every reading.
    """
    values = np.empty(bank.shape, np.float32)
    is_kept = np.zeros(len(bank), bool)

    def read(rows: np.ndarray) -> np.ndarray:
        new_rows = np.unique(np.asarray(rows)[~is_kept[rows]])
        values[new_rows] = bank[new_rows]
        is_kept[new_rows] = True
        return values[rows]

    return replace(bank, read=read)


def derangement(images: list[str], random: np.random.Generator) -> np.ndarray:
    """Return for each row a random row that has another image, to give sentences wrong images.

    The distinct images are permuted, so rows that share an image are given the same wrong one.
    """
    _, first_rows, image_of_row = np.unique(images, return_index=True, return_inverse=True)
    image_count = len(first_rows)
    if image_count < 2:
        raise InputError("Shuffling needs at least two different images in every split.")
    while True:  # about one permutation in three leaves no image in its place
        order = random.permutation(image_count)
        if (order != np.arange(image_count)).all():
            return first_rows[order[image_of_row]]
