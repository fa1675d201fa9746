"""Writes the features of photos into files, in a way that can be stopped and resumed.

A set of features is a folder `features_NAME`, with a file for each split and layer of the network.
The set's origin is the network and the weights that made it. Its `extraction.json` records that
origin, so that features from other weights are never mixed in, and how many rows of each file are
done. A file ends in `.partial` until its last row is written.

`mmt features` writes through `FeatureExtraction`. Other code asks here for a set's origin, so that
a model is not given features of another network than it was trained on. A split is a training,
validation or test set, and a trial is one training run. `root` is always the data folder.
"""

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
from mmt.vision.classes import FILE_NAMES, read_classes
from mmt.vision.detection import side_of
from mmt.vision.image_records import (
    EXTRACTION,
    FORMAT,
    ImageRecord,
    names_digest,
    read_extraction,
    record_path,
)
from mmt.vision.networks import REVISION, Extractor, network_of_weights, place_of
from mmt.vision.photo_sources import AnyPhoto, Photo, photo_hashes, shown_name
from mmt.vision.photos import BATCH_PHOTOS, features_of
from mmt.vision.stored import feature_folder, feature_path, network_of


def recorded_origin(root: Path, name: str) -> dict[str, str] | None:
    """Return a set's origin as `mmt features` recorded it, or else as `corpus.yaml` gives it.

    Return None if neither says where the features came from.
    """
    record = read_extraction(feature_folder(root, name))
    if record:
        return record["origin"]
    weights = named_weights(root, name)
    if not weights:
        return None
    return describe_origin(network_of_weights(name, weights), weights)


def named_weights(root: Path, name: str) -> str | None:
    """Return the weights that the user names for a set in `corpus.yaml`, if any.

    A relative path is found from the data folder. Any other value, such as a name on the Hugging
    Face hub, is returned as it is.
    """
    weights_by_set = {}
    for set_name, value in read_manifest(root).weights.items():
        weights_by_set[network_of(set_name.lower())] = value
    weights = weights_by_set.get(network_of(name))
    if not weights:
        return weights
    path = root / Path(weights).expanduser()
    return str(path) if path.exists() else weights


def describe_origin(network: str, weights: str) -> dict[str, str]:
    """Return the origin of features that are extracted now with this network and these weights.

    Weights in a file are also known by their content, since the file may be moved or overwritten.
    """
    origin = {"network": network}
    if network != "resnet":  # ResNet's features have been the same in every revision
        origin["revision"] = str(REVISION)
    path = Path(weights)
    origin["weights"] = str(path.resolve()) if path.exists() else weights
    if path.is_file():
        origin["content"] = file_digest(path)
    return origin


def may_be_same_weights(first: dict[str, str] | None, second: dict[str, str] | None) -> bool:
    """Say whether two origins may have the same weights, so that their features can be mixed.

    The answer is False only if both origins are known, and their weights differ.
    """
    if not first or not second:
        return True
    if "content" in first and "content" in second:
        return first["content"] == second["content"]
    # Only the last part of a path is compared, since the weights may have been moved.
    first_name = Path(place_of(first["weights"])).name
    second_name = Path(place_of(second["weights"])).name
    return first_name == second_name


def origin_beside(features: Path) -> dict[str, str] | None:
    """Return the origin of the set that a file of features lies in, if it is known."""
    folder = features.resolve().parent
    if folder.name.startswith("features_"):
        return recorded_origin(folder.parent, folder.name.removeprefix("features_"))
    record = read_extraction(folder)
    return record.get("origin") if record else None


@dataclass(frozen=True)
class FeatureExtraction:
    """The making of one set of features in a data folder, a split at a time."""

    root: Path
    name: str
    origin: dict[str, str]
    layers: list[str]
    # Hashing a split's photos is slow, so the outcome is kept.
    _image_records: dict[tuple[AnyPhoto, ...], ImageRecord] = field(
        default_factory=dict, compare=False
    )

    @property
    def folder(self) -> Path:
        return feature_folder(self.root, self.name)

    def record(self) -> dict[str, Any]:
        """Return the set's `extraction.json`, or a new one. Refuse a folder of another origin.

        Arrays that lie there without a record are of unknown origin, and are refused too.
        """
        record = read_extraction(self.folder)
        if not record:
            has_foreign_files = any(self.folder.glob("*.npy"))
            origin = {} if has_foreign_files else self.origin
            record = {"format": FORMAT, "origin": origin, "files": {}}

        recorded = record["origin"]
        if not self._has_same_weights(recorded):
            raise InputError(
                f"{self.folder} holds features from {recorded.get('weights', 'elsewhere')}. "
                "Choose another --name, or move that folder away."
            )
        if "side" in self.origin and side_of(recorded) != side_of(self.origin):
            raise InputError(
                f"{self.folder} holds objects found at --side {side_of(recorded)}. "
                "Choose another --name, or move that folder away."
            )
        return record

    def _has_same_weights(self, recorded: dict[str, str]) -> bool:
        """Say whether a recorded origin certainly has this extraction's network and weights."""
        if recorded.get("network") != self.origin["network"]:
            return False
        if "content" in self.origin:
            return recorded.get("content") == self.origin["content"]
        return place_of(recorded.get("weights", "")) == place_of(self.origin["weights"])

    def _image_record(self, photos: Sequence[AnyPhoto]) -> ImageRecord:
        """Return the names and hashes of these photos, which are stored beside their features."""
        key = tuple(photos)
        if key not in self._image_records:
            archives = photos[0].photo_source.archives if isinstance(photos[0], Photo) else []
            self._image_records[key] = ImageRecord(
                images=[shown_name(photo) for photo in photos],
                photos=photo_hashes(photos),
                places=[str(archive.path) for archive in archives],
            )
        return self._image_records[key]

    def rows_done(self, split: str, photos: Sequence[AnyPhoto]) -> dict[str, int]:
        """Return how many rows of each layer are extracted already, so that `run` can resume.

        The count is 0 for a file that is gone or cut short, or whose photos have changed.
        """
        entries = self.record()["files"]
        image_record = self._image_record(photos)
        rows_by_layer = {}
        for layer in self.layers:
            path = feature_path(self.root, self.name, split, layer)
            entry = entries.get(path.name, {})
            is_of_this_list = entry.get("images") == names_digest(image_record.images)
            row_count = entry["rows"] if is_of_this_list else 0
            if row_count != len(photos):
                path = _partial_path(path)
            is_intact = is_whole_array(path) and _was_made_from(path, image_record)
            rows_by_layer[layer] = row_count if is_intact else 0
        return rows_by_layer

    def run(
        self,
        split: str,
        photos: Sequence[AnyPhoto],
        extractor: Extractor,
        warnings: Sequence[str] = (),
    ) -> None:
        """Extract what is left of a split. The `warnings` are kept for the trials that read it."""
        rows_done = self.rows_done(split, photos)
        image_record = replace(self._image_record(photos), warnings=list(warnings))
        record = self._start_record(extractor)
        unfinished_layers = [layer for layer, count in rows_done.items() if count < len(photos)]
        first_row = min((rows_done[layer] for layer in unfinished_layers), default=len(photos))
        list_digest = names_digest(image_record.images)

        for start in track(range(first_row, len(photos), BATCH_PHOTOS), f"Batches of {split}"):
            features = features_of(photos[start : start + BATCH_PHOTOS], extractor)
            for layer in unfinished_layers:
                path = feature_path(self.root, self.name, split, layer)
                _write_rows(path, start, features[layer], image_record)
                record["files"][path.name] = {
                    "images": list_digest,
                    # The first release wrote no `ImageRecord`, and its entries lack this mark.
                    "by_name": record_path(path).exists(),
                    "rows": start + len(features[layer]),
                }
            write_json(self.folder / EXTRACTION, record)

    def _start_record(self, extractor: Extractor) -> dict[str, Any]:
        """Write the set's origin, and a detector's classes, and return the record.

        This comes before any features, so that a full disk leaves a folder of known origin.
        """
        record = self.record()
        record["origin"]["weights"] = self.origin["weights"]
        record["origin"]["preprocessing"] = extractor.preprocessing
        write_json(self.folder / EXTRACTION, record)
        # A list of classes that is there already stays, since the user may have added words.
        if extractor.classes and not read_classes(self.folder):
            write_text(self.folder / FILE_NAMES[0], "\n".join(extractor.classes) + "\n")
        return record


def _was_made_from(path: Path, present_record: ImageRecord) -> bool:
    """Say whether a file of features was made from these very photos, in this order.

    The first release kept no record of the photos, so its files are taken on trust.
    """
    try:
        stored_record = ImageRecord.beside(path)
    except Damaged:
        return False
    if stored_record is None:
        return True
    has_same_names = stored_record.images == present_record.images
    return has_same_names and not stored_record.changed(present_record.photos)


def _partial_path(path: Path) -> Path:
    """Return where a file of features lies until its last row is written."""
    return path.with_suffix(".partial")


def _write_rows(path: Path, start: int, values: np.ndarray, image_record: ImageRecord) -> None:
    """Write one batch of features. The first batch creates the file, and the last finishes it."""
    partial_path = _partial_path(path)
    row_count = len(image_record.images)
    if start == 0:
        partial_path.parent.mkdir(exist_ok=True)
        dtype = np.float32 if values.ndim == 2 else np.float16  # regions fill gigabytes
        new_array(partial_path, dtype, (row_count, *values.shape[1:]))
        image_record.write_beside(partial_path)

    end = start + len(values)
    stored = np.lib.format.open_memmap(partial_path, "r+")
    stored[start:end] = values
    stored.flush()
    if end == row_count:
        _finish(path, image_record)


def _finish(path: Path, image_record: ImageRecord) -> None:
    """Give a complete file its final name and its record.

    With the steps in this order, a crash never leaves a file beside the record of another.
    """
    partial_path = _partial_path(path)
    final_record = replace(image_record, features=file_digest(partial_path))
    path.unlink(missing_ok=True)
    final_record.write_beside(path)
    partial_path.replace(path)
    record_path(partial_path).unlink(missing_ok=True)
