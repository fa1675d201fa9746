"""Feature files on disk, named as in Multi30k's download."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import InputError
from mmt.files import cache_folder, file_digest, write_text
from mmt.vision.banks import Bank

Kind = Literal["pooled", "regions"]
LAYERS: dict[Kind, list[str]] = {
    "pooled": ["avgpool"],
    "regions": ["res5crelu", "res4frelu", "res4f_relu", "patches"],
}


def feature_path(root: Path, name: str, split: str, layer: str) -> Path:
    network = "resnet50" if name == "resnet" else name
    return root / f"features_{network}" / f"{split}-{network}-{layer}.npy"


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    stored_shape: tuple[int, ...]  # (N, F), (N, R, F) or (N, F, height, width)

    @property
    def shape(self) -> tuple[int, ...]:
        if len(self.stored_shape) < 4:
            return self.stored_shape
        rows, width, *grid = self.stored_shape
        return rows, grid[0] * grid[1], width

    def bank(self) -> Bank:
        def read(rows: np.ndarray) -> np.ndarray:
            # A map that stayed open would count every page it had read as this process's memory.
            values = np.load(self.path, mmap_mode="r")[rows]
            if values.ndim == 4:
                return values.reshape(*values.shape[:2], -1).swapaxes(1, 2)
            return values

        return Bank(self.shape, read)

    @cached_property
    def checked_digest(self) -> str:
        """The content hash, once the content is known to be usable."""
        content = file_digest(self.path)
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


def find_features(
    root: Path, name: str, kind: Kind, splits: dict[str, Split]
) -> dict[str, FeatureFile]:
    """The files of one set, for those splits that have one."""
    counts = {split: len(lines) for split, lines in splits.items()}
    for layer in LAYERS[kind]:
        paths = {split: feature_path(root, name, split, layer) for split in counts}
        if paths["train"].exists():
            files = {s: _open(path, kind, counts[s]) for s, path in paths.items() if path.exists()}
            for file in files.values():
                if file.shape[1:] != files["train"].shape[1:]:
                    raise InputError(
                        f"{file.path} has shape {file.stored_shape}, but {paths['train']} has "
                        f"{files['train'].stored_shape}. Both must come from one network."
                    )
            return files
    return {}


def _open(path: Path, kind: Kind, lines: int) -> FeatureFile:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype}, not numbers.")
    if array.ndim not in ((2,) if kind == "pooled" else (3, 4)):
        wanted = "(N, F)" if kind == "pooled" else "(N, R, F) or (N, F, height, width)"
        raise InputError(f"{path} has shape {array.shape}; {kind} features need {wanted}.")
    if len(array) != lines:
        raise InputError(f"{path} has {len(array)} rows, but its split has {lines} lines of text.")
    return FeatureFile(path, array.shape)
