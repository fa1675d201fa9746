"""Opens one split's image features on disk, to be read by the row and never loaded whole.

A set of features has a name, such as `resnet` or `vit`, and lies in `features_NAME/`. Its kind is
`pooled` for one vector for each image, (N, F), or `regions` or `objects` for several, (N, R, F).
N counts the lines of the split, and F is the width of a feature.

R counts the regions or objects of an image, and a layer is the output of the network that a file
holds. A split is a training, validation or test set. `feature_layouts` makes a `FeatureFile` of
each file that it finds. A trial is one training run, whose id is a hash of its settings and its
data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from mmt.data.cache import BAD_ARRAY, remembered
from mmt.errors import InputError
from mmt.support.console import track
from mmt.support.files import digest, file_digest
from mmt.vision.banks import Bank, row_hash
from mmt.vision.image_records import ImageRecord

Kind = Literal["pooled", "regions", "objects"]
# The layers that a file of each kind may be named after, in the order that they are looked for.
LAYERS: dict[Kind, list[str]] = {
    "pooled": ["avgpool"],
    "regions": ["res5crelu", "res4frelu", "res4f_relu", "patches"],
    "objects": ["objects"],
}


def network_of(name: str) -> str:
    """Return how a set is spelt in the names of files, in which `resnet` is `resnet50`."""
    return "resnet50" if name == "resnet" else name


def feature_folder(root: Path, name: str) -> Path:
    """Return the folder, within the data folder `root`, that holds the set of this name."""
    return root / f"features_{network_of(name)}"


def sets_in(root: Path) -> list[str]:
    """Return the names of the sets of features that a data folder may hold, the default first.

    `resnet` is always listed, since its files may also lie outside a folder of their own.
    """
    names = [path.name.removeprefix("features_") for path in sorted(root.glob("features_*"))]
    other_names = [name for name in names if name != "resnet50"]
    return ["resnet", *other_names]


def feature_path(root: Path, name: str, split: str, layer: str) -> Path:
    """Return where `mmt features` writes one layer of a split, named as in Multi30k's download."""
    return feature_folder(root, name) / f"{split}-{network_of(name)}-{layer}.npy"


class _Scan(TypedDict):
    """What one pass over all the rows of a file finds."""

    hashes: list[str]  # of each row, and empty for an unusable one
    unusable: list[int]  # the rows that are all zero or not finite


@dataclass(frozen=True)
class FeatureFile:
    """The features of one split, with a row for each line, however the file itself is laid out."""

    path: Path
    shape: tuple[int, ...]  # (N, F) or (N, R, F)
    read: Callable[[np.ndarray], np.ndarray]  # returns the values of some rows
    # Which part of the file this is, if it holds several splits or kinds. It enters the hash.
    part: str = ""
    # The shape of the array in the file, for messages.
    stored_shape: tuple[int, ...] = ()
    # How the rows were matched to the lines, as `mmt check` says it.
    order: str = "rows taken to follow the lines"
    # Warnings about what the layout leaves open.
    assumed: tuple[str, ...] = ()
    # Which photo each row was made from, if `mmt features` made the file.
    record: ImageRecord | None = None
    # For objects, the bank with their mask, boxes and classes.
    described: Bank | None = None
    # The file's row for each line, where `part` does not say that.
    chosen_rows: tuple[int, ...] = ()

    def bank(self) -> Bank:
        """Return the features as a `Bank`, from which a model reads rows as float32."""
        return self.described or Bank(self.shape, self.read)

    def assuming(self, what: str) -> "FeatureFile":
        """Return a copy with one more warning for the user about what had to be assumed."""
        return replace(self, assumed=(*self.assumed, f"{self.path}: {what}"))

    def taken(self, rows: list[int]) -> "FeatureFile":
        """Return only these rows of the file, in this order.

        The rows enter `part`, so that another choice of rows gives the features another hash.
        """
        bank = self.bank().taken(np.array(rows))
        return replace(
            self,
            shape=bank.shape,
            read=bank.read,
            part=digest([self.part, rows]),
            described=bank if self.described else None,
        )

    def pooled(self) -> "FeatureFile":
        """Return features that were stored as (N, F, 1, 1) as (N, F), and others unchanged.

        A pooling layer leaves that shape, which would otherwise be read as a grid of one region.
        """
        is_grid_of_one = len(self.stored_shape) == 4 and self.shape[1] == 1
        if not is_grid_of_one:
            return self
        row_count, _, width = self.shape
        return replace(self, shape=(row_count, width), read=lambda rows: self.read(rows)[:, 0])

    def mean_of_regions(self) -> "FeatureFile":
        """Return regions, (N, R, F), pooled to (N, F) by their mean."""
        row_count, _, width = self.shape
        regions = self.bank()
        return replace(self, shape=(row_count, width), read=lambda rows: regions[rows].mean(1))

    @cached_property
    def checked_digest(self) -> str:
        """Return the hash of the features, for a trial's id. Refuse them if any row is unusable."""
        unusable_rows = self._scan["unusable"]
        if unusable_rows:
            raise InputError(
                f"{self.path}: {len(unusable_rows)} rows are all zero or not finite, the first "
                f"for line {unusable_rows[0] + 1}. Extract those images again."
            )
        return self._digest

    @property
    def row_hashes(self) -> list[str]:
        """Return a hash of each row. An unusable row says nothing of its image, and gets ""."""
        return self._scan["hashes"]

    @cached_property
    def _digest(self) -> str:
        """Return a hash of the file's content, which also covers `part` if that is set."""
        content_hash = file_digest(self.path)
        return digest([content_hash, self.part]) if self.part else content_hash

    @cached_property
    def _scan(self) -> _Scan:
        """Return the outcome of `_scan_rows`. It is cached, since a file may hold gigabytes."""
        cache_key = [self._digest, self.shape, self.chosen_rows]
        return remembered("feature-rows", cache_key, self._scan_rows)

    def _scan_rows(self) -> _Scan:
        """Read every row, hash it, and note those that a failed extraction would leave."""
        scan = _Scan(hashes=[], unusable=[])
        row_numbers = track(range(self.shape[0]), f"Reading {self.path.name}")
        rows = chain.from_iterable(self.bank().blocks())
        for row_number, values in zip(row_numbers, rows, strict=True):
            if np.isfinite(values).all() and values.any():
                scan["hashes"].append(row_hash(values))
            else:
                scan["hashes"].append("")
                scan["unusable"].append(row_number)
        return scan


def holds_numbers(array: Any) -> bool:
    """Say whether an array, or an HDF5 dataset, holds floats or integers."""
    return array.dtype.kind in "fiu"


def rows_first(values: np.ndarray) -> np.ndarray:
    """Flatten a batch of grids, with their channels first or last, to (N, R, F).

    A grid is a convolutional network's output for one image, and each of its cells becomes a
    region. An array that does not have four dimensions stays as it is.
    """
    if values.ndim != 4:
        return values
    has_channels_last = values.shape[1] == values.shape[2] != values.shape[3]
    if not has_channels_last:
        values = np.moveaxis(values, 1, 3)
    return values.reshape(len(values), -1, values.shape[-1])


def from_map(path: Path, open_map: Callable[[], Any], part: str = "") -> FeatureFile:
    """Return the features in the memory-mapped array that `open_map` gives.

    The map is opened anew for each read. One that stayed open would count every page that it had
    read as this process's memory.
    """

    def read(rows: np.ndarray) -> np.ndarray:
        return rows_first(open_map()[rows])

    array = open_map()
    if not holds_numbers(array) or array.ndim not in (2, 3, 4) or array.size == 0:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}. Features are numbers of shape "
            "(N, F), (N, R, F) or (N, F, height, width)."
        )
    row_shape = read(np.arange(1)).shape[1:]
    file = FeatureFile(path, (len(array), *row_shape), read, part, stored_shape=array.shape)

    # A grid's channels are nearly always its longest axis, so any other reading is doubtful.
    width = row_shape[-1]
    if array.ndim == 4 and width < max(array.shape[1:]):
        return file.assuming(f"of its shape {array.shape}, {width} is taken as the width.")
    return file


def map_npy(path: Path) -> np.ndarray:
    """Map a .npy file into memory for reading. Refuse one that is damaged or holds objects."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, *BAD_ARRAY) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from None


def from_npy(path: Path) -> FeatureFile:
    """Return the features in a .npy file, without loading it. Refuse any other content."""
    return from_map(path, lambda: map_npy(path))
