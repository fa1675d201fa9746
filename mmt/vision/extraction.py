"""Photos to feature files in Multi30k's layout, resumably."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.cache import is_whole_array, new_array
from mmt.data.manifest import read_manifest
from mmt.errors import Damaged, InputError
from mmt.support.console import track
from mmt.support.files import file_digest, write_json, write_text
from mmt.vision import image_records
from mmt.vision.classes import FILE_NAMES, read_classes
from mmt.vision.detection import side_of
from mmt.vision.image_records import ImageRecord, names_digest, read_extraction, record_path
from mmt.vision.networks import REVISION, Extractor, network_of_weights, place_of
from mmt.vision.photo_sources import AnyPhoto, Photo, photo_hashes, shown_name
from mmt.vision.photos import BATCH_PHOTOS, features_of
from mmt.vision.stored import feature_folder, feature_path, network_of

FORMAT = image_records.FORMAT
RECORD = image_records.EXTRACTION


def recorded_origin(root: Path, name: str) -> dict[str, str] | None:
    """The network, weights and preprocessing of a set: from `mmt features`, or `corpus.yaml`."""
    if record := read_extraction(feature_folder(root, name)):
        return record["origin"]
    weights = named_weights(root, name)
    return describe_origin(network_of_weights(name, weights), weights) if weights else None


def named_weights(root: Path, name: str) -> str | None:
    """Those that `corpus.yaml` gives a set. A path there starts from the data folder."""
    named = {network_of(key.lower()): value for key, value in read_manifest(root).weights.items()}
    weights = named.get(network_of(name))
    path = root / Path(weights or "").expanduser()
    return str(path) if weights and path.exists() else weights


def describe_origin(network: str, weights: str) -> dict[str, str]:
    origin = {"network": network} | ({} if network == "resnet" else {"revision": str(REVISION)})
    if not Path(weights).exists():
        return origin | {"weights": weights}
    content = {"content": file_digest(Path(weights))} if Path(weights).is_file() else {}
    return origin | {"weights": str(Path(weights).resolve())} | content


def may_be_same_weights(first: dict[str, str] | None, second: dict[str, str] | None) -> bool:
    """False only if both origins are known, and differ. Weights in a file may have moved."""
    if not (first and second):
        return True
    if "content" in first and "content" in second:
        return first["content"] == second["content"]
    ours, theirs = (Path(place_of(origin["weights"])).name for origin in (first, second))
    return ours == theirs


def origin_beside(features: Path) -> dict[str, str] | None:
    """That of the set which a file of features lies in."""
    folder = features.resolve().parent
    if folder.name.startswith("features_"):
        return recorded_origin(folder.parent, folder.name.removeprefix("features_"))
    return (read_extraction(folder) or {}).get("origin")


@dataclass(frozen=True)
class Extraction:
    root: Path
    name: str
    origin: dict[str, str]
    layers: list[str]
    _records: dict[tuple[AnyPhoto, ...], ImageRecord] = field(default_factory=dict, compare=False)

    @property
    def folder(self) -> Path:
        return feature_folder(self.root, self.name)

    def record(self) -> dict[str, Any]:
        """Features of another origin are never mixed with these, nor written over."""
        origin = {} if any(self.folder.glob("*.npy")) else self.origin
        record = read_extraction(self.folder) or {"format": FORMAT, "origin": origin, "files": {}}
        keys = ("network", "content" if "content" in self.origin else "weights")
        theirs, ours = (
            origin | {"weights": place_of(origin.get("weights", ""))}
            for origin in (record["origin"], self.origin)
        )
        if any(theirs.get(key) != ours[key] for key in keys):
            raise InputError(
                f"{self.folder} holds features from {record['origin'].get('weights', 'elsewhere')}."
                " Choose another --name, or move that folder away."
            )
        if "side" in self.origin and side_of(record["origin"]) != side_of(self.origin):
            raise InputError(
                f"{self.folder} holds objects found at --side {side_of(record['origin'])}. "
                "Choose another --name, or move that folder away."
            )
        return record

    def _images(self, photos: Sequence[AnyPhoto]) -> ImageRecord:
        if (key := tuple(photos)) not in self._records:
            archives = photos[0].photo_source.archives if isinstance(photos[0], Photo) else []
            places = [str(archive.path) for archive in archives]
            self._records[key] = ImageRecord([*map(shown_name, key)], photo_hashes(key), places)
        return self._records[key]

    def rows_done(self, split: str, photos: Sequence[AnyPhoto]) -> dict[str, int]:
        """Of each layer. A file that is gone or cut, or whose images have changed, has none."""
        done, files, images = {}, self.record()["files"], self._images(photos)
        for layer in self.layers:
            path = feature_path(self.root, self.name, split, layer)
            entry = files.get(path.name, {})
            rows = entry["rows"] if entry.get("images") == names_digest(images.images) else 0
            path = path if rows == len(photos) else _partial(path)
            done[layer] = rows * (is_whole_array(path) and _is_from(path, images))
        return done

    def run(
        self,
        split: str,
        photos: Sequence[AnyPhoto],
        extractor: Extractor,
        warnings: Sequence[str] = (),
    ) -> None:
        """Extract what is left of a split. The `warnings` are kept for the trials that read it."""
        done, record = self.rows_done(split, photos), self.record()
        images = replace(self._images(photos), warnings=list(warnings))
        record["origin"] |= {"weights": self.origin["weights"]}
        record["origin"] |= {"preprocessing": extractor.preprocessing}
        write_json(self.folder / RECORD, record)  # first, so that a full disk leaves a known folder
        left = {layer: rows for layer, rows in done.items() if rows < len(photos)}
        starts = range(min(left.values(), default=len(photos)), len(photos), BATCH_PHOTOS)
        entry = {"images": names_digest(images.images)}
        if extractor.classes and not read_classes(self.folder):  # the user may have added words
            write_text(self.folder / FILE_NAMES[0], "\n".join(extractor.classes) + "\n")
        for start in track(starts, f"Batches of {split}"):
            batch = features_of(photos[start : start + BATCH_PHOTOS], extractor)
            for layer in left:
                path, values = feature_path(self.root, self.name, split, layer), batch[layer]
                if start == 0:
                    _allocate(_partial(path), len(photos), values)
                    images.write_beside(_partial(path))
                stored = np.lib.format.open_memmap(_partial(path), "r+")
                stored[start : start + len(values)] = values
                stored.flush()
                if start + len(values) == len(photos):
                    _finish(path, images)
                by_name = {"by_name": record_path(path).exists()}
                record["files"][path.name] = entry | by_name | {"rows": start + len(values)}
            write_json(self.folder / RECORD, record)


def _is_from(path: Path, images: ImageRecord) -> bool:
    """The first release kept no record of the photos, so its files are taken on trust."""
    try:
        record = ImageRecord.beside(path)
    except Damaged:
        return False
    return record is None or (record.images == images.images and not record.changed(images.photos))


def _finish(path: Path, images: ImageRecord) -> None:
    """In this order, no file ever lies beside the record of another."""
    finished = replace(images, features=file_digest(_partial(path)))
    path.unlink(missing_ok=True)
    finished.write_beside(path)
    _partial(path).replace(path)
    record_path(_partial(path)).unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    return path.with_suffix(".partial")


def _allocate(path: Path, rows: int, like: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    dtype = np.float32 if like.ndim == 2 else np.float16  # regions fill gigabytes
    new_array(path, dtype, (rows, *like.shape[1:]))
