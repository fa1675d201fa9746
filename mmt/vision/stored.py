"""A split's features on disk, read by the row and never loaded whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmt.data.cache import BAD_ARRAY
from mmt.errors import InputError
from mmt.support.files import cache_folder, digest, file_digest, write_text
from mmt.vision.banks import Bank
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
        content = file_digest(self.path)
        content = digest([content, self.part]) if self.part else content
        passed = cache_folder() / "checked" / content
        if not passed.exists():
            blocks = (block.reshape(len(block), -1) for block in self.bank().blocks())
            usable = np.concatenate([np.isfinite(b).all(1) & b.any(1) for b in blocks])
            if not usable.all():
                raise InputError(
                    f"{self.path}: {(~usable).sum()} rows are all zero or not finite, the first "
                    f"for line {usable.argmin() + 1}. Extract those images again."
                )
            write_text(passed, "")
        return content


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
