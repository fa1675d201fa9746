"""A split's features on disk, read by the row and never loaded whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmt.data.cache import BAD_ARRAY, remembered
from mmt.errors import InputError
from mmt.support.console import track
from mmt.support.files import digest, file_digest
from mmt.vision.banks import Bank, row_hash
from mmt.vision.image_records import ImageRecord

Kind = Literal["pooled", "regions", "objects"]
LAYERS: dict[Kind, list[str]] = {
    "pooled": ["avgpool"],
    "regions": ["res5crelu", "res4frelu", "res4f_relu", "patches"],
    "objects": ["objects"],
}


def network_of(name: str) -> str:
    return "resnet50" if name == "resnet" else name


def feature_folder(root: Path, name: str) -> Path:
    return root / f"features_{network_of(name)}"


def sets_in(root: Path) -> list[str]:
    """Return the names of the sets of features that a data folder may hold, the default first."""
    names = [path.name.removeprefix("features_") for path in sorted(root.glob("features_*"))]
    return ["resnet", *(name for name in names if name != "resnet50")]


def feature_path(root: Path, name: str, split: str, layer: str) -> Path:
    """As in Multi30k's download."""
    return feature_folder(root, name) / f"{split}-{network_of(name)}-{layer}.npy"


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    shape: tuple[int, ...]  # (N, F) or (N, R, F), however it is stored
    read: Callable[[np.ndarray], np.ndarray]
    part: str = ""  # of a file that holds several splits or kinds
    stored_shape: tuple[int, ...] = ()
    order: str = "rows taken to follow the lines"
    assumed: tuple[str, ...] = ()  # what the layout leaves open, as warnings
    record: ImageRecord | None = None
    described: Bank | None = None  # with its parts, if it has any
    chosen_rows: tuple[int, ...] = ()  # of the file, for each line, where `part` does not say

    def assuming(self, what: str) -> "FeatureFile":
        return replace(self, assumed=(*self.assumed, f"{self.path}: {what}"))

    def taken(self, rows: list[int]) -> "FeatureFile":
        bank = self.bank().taken(np.array(rows))
        part, described = digest([self.part, rows]), bank if self.described else None
        return replace(self, shape=bank.shape, read=bank.read, part=part, described=described)

    def pooled(self) -> "FeatureFile":
        """(N, F, 1, 1), as a pooling layer leaves it, is (N, F)."""
        if len(self.stored_shape) != 4 or self.shape[1] != 1:
            return self
        return replace(self, shape=self.shape[::2], read=lambda rows: self.read(rows)[:, 0])

    def bank(self) -> Bank:
        return self.described or Bank(self.shape, self.read)

    @cached_property
    def checked_digest(self) -> str:
        """The content hash, once the content is known to be usable."""
        if unusable := self._scanned["unusable"]:
            raise InputError(
                f"{self.path}: {len(unusable)} rows are all zero or not finite, the first "
                f"for line {unusable[0] + 1}. Extract those images again."
            )
        return self._digest

    @property
    def row_hashes(self) -> list[str]:
        """A hash of each row. An unusable row says nothing of its image, and has an empty one."""
        return self._scanned["hashes"]

    @cached_property
    def _digest(self) -> str:
        content = file_digest(self.path)
        return digest([content, self.part]) if self.part else content

    @cached_property
    def _scanned(self) -> dict[str, Any]:
        """What one pass over the rows finds. It is cached, since a file may hold many gigabytes."""
        key = [self._digest, self.shape, self.chosen_rows]
        return remembered("feature-rows", key, self._scan)

    def _scan(self) -> dict[str, Any]:
        hashes = []
        rows = (row for block in self.bank().blocks() for row in block)
        lines = track(range(self.shape[0]), f"Reading {self.path.name}")
        for _, row in zip(lines, rows, strict=True):
            is_usable = np.isfinite(row).all() and row.any()
            hashes.append(row_hash(row) if is_usable else "")
        unusable = [line for line, found in enumerate(hashes) if not found]
        return {"hashes": hashes, "unusable": unusable}


def rows_first(values: np.ndarray) -> np.ndarray:
    """A square grid, with its channels first or last, to (N, R, F). Others stay as they are."""
    if values.ndim != 4:
        return values
    last = values.shape[1] == values.shape[2] != values.shape[3]
    values = values if last else np.moveaxis(values, 1, 3)
    return values.reshape(len(values), -1, values.shape[-1])


def from_map(path: Path, open_map: Callable[[], Any], part: str = "") -> FeatureFile:
    """A map that stayed open would count every page it had read as this process's memory."""

    def read(rows: np.ndarray) -> np.ndarray:
        return rows_first(open_map()[rows])

    array = open_map()
    if array.dtype.kind not in "fiu" or array.ndim not in (2, 3, 4) or not array.size:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}. Features are numbers of shape "
            "(N, F), (N, R, F) or (N, F, height, width)."
        )
    file = FeatureFile(path, (len(array), *read(np.arange(1)).shape[1:]), read, part, array.shape)
    if array.ndim == 4 and file.shape[-1] < max(array.shape[1:]):
        return file.assuming(f"of its shape {array.shape}, {file.shape[-1]} is taken as the width.")
    return file


def map_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, *BAD_ARRAY) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from None


def from_npy(path: Path) -> FeatureFile:
    return from_map(path, lambda: map_npy(path))
