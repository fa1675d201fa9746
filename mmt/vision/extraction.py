"""Photos to feature files in Multi30k's layout, resumably."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmt.errors import InputError
from mmt.support.console import track
from mmt.support.files import digest, file_digest, read_versioned, write_json
from mmt.vision.networks import Extractor
from mmt.vision.photos import BATCH_PHOTOS, features_of
from mmt.vision.stored import feature_folder, feature_path

FORMAT = 1
RECORD = "extraction.json"


def recorded_origin(root: Path, name: str) -> dict[str, str] | None:
    """The network, weights and preprocessing of a set, if `mmt features` made it."""
    path = feature_folder(root, name) / RECORD
    return read_versioned(path, FORMAT)["origin"] if path.exists() else None


def describe_origin(network: str, weights: str) -> dict[str, str]:
    if not Path(weights).exists():
        return {"network": network, "weights": weights}
    content = {"content": file_digest(Path(weights))} if Path(weights).is_file() else {}
    return {"network": network, "weights": str(Path(weights).resolve())} | content


@dataclass(frozen=True)
class Extraction:
    root: Path
    name: str
    origin: dict[str, str]
    layers: list[str]

    @property
    def folder(self) -> Path:
        return feature_folder(self.root, self.name)

    def record(self) -> dict[str, Any]:
        """Features of another origin are never mixed with these, nor written over."""
        record: dict[str, Any] = {"format": FORMAT, "origin": self.origin, "files": {}}
        if (self.folder / RECORD).exists():
            record = read_versioned(self.folder / RECORD, FORMAT)
        elif any(self.folder.glob("*.npy")):
            record["origin"] = {}
        keys = ("network", "content" if "content" in self.origin else "weights")
        if any(record["origin"].get(key) != self.origin[key] for key in keys):
            raise InputError(
                f"{self.folder} holds features from {record['origin'].get('weights', 'elsewhere')}."
                " Choose another --name, or move that folder away."
            )
        return record

    def rows_done(self, split: str, photos: list[Path]) -> dict[str, int]:
        """Of each layer. A file that is gone, or whose image list has changed, has none."""
        done, files = {}, self.record()["files"]
        for layer in self.layers:
            path = feature_path(self.root, self.name, split, layer)
            entry = files.get(path.name, {})
            rows = entry["rows"] if entry.get("images") == _names(photos) else 0
            done[layer] = rows * (path if rows == len(photos) else _partial(path)).exists()
        return done

    def run(self, split: str, photos: list[Path], extractor: Extractor) -> None:
        done, record = self.rows_done(split, photos), self.record()
        record["origin"] = self.origin | {"preprocessing": extractor.preprocessing}
        left = {layer: rows for layer, rows in done.items() if rows < len(photos)}
        starts = range(min(left.values(), default=len(photos)), len(photos), BATCH_PHOTOS)
        for start in track(starts, f"Batches of {split}"):
            batch = features_of(photos[start : start + BATCH_PHOTOS], extractor)
            for layer in left:
                path, values = feature_path(self.root, self.name, split, layer), batch[layer]
                if start == 0:
                    _allocate(_partial(path), len(photos), values)
                stored = np.lib.format.open_memmap(_partial(path), "r+")
                stored[start : start + len(values)] = values
                stored.flush()
                if start + len(values) == len(photos):
                    _partial(path).replace(path)
                record["files"][path.name] = {"images": _names(photos), "rows": start + len(values)}
            write_json(self.folder / RECORD, record)


def _names(photos: list[Path]) -> str:
    return digest([photo.name for photo in photos])


def _partial(path: Path) -> Path:
    return path.with_suffix(".partial")


def _allocate(path: Path, rows: int, like: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    dtype = np.float32 if like.ndim == 2 else np.float16  # regions fill gigabytes
    np.lib.format.open_memmap(path, "w+", dtype, (rows, *like.shape[1:]))
