"""Reads the objects that a detector found in each image, from the arrays that hold them.

`NAME-objects.npy` has a vector for each object, as (N images, R slots, F). Images have different
numbers of objects, so some slots are padding. Files beside it give the parts that describe each
slot: whether it is real (the mask), its box, and its classes.

F is the width of a vector. A label is the number of a class. `feature_layouts` reads a corpus's
objects through here, and `mmt translate` reads the file that it is given.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mmt.errors import InputError
from mmt.support.files import digest, file_digest
from mmt.vision.classes import FILE_NAMES, check_count, read_classes
from mmt.vision.objects import described, likeliest
from mmt.vision.row_order import by_name
from mmt.vision.stored import FeatureFile, from_map, from_npy, map_npy

SUFFIX = "objects.npy"
PART_DIMENSIONS = {"mask": 2, "boxes": 3, "classes": 3}  # of the array in each part's file


def read_objects(path: Path, images: list[str] | None) -> FeatureFile:
    """Read `NAME-objects.npy`, with whichever of its mask, boxes and classes lie beside it.

    `images` names the image of each sentence. If the file has a record of its own images, its rows
    are put into that order.
    """
    file = by_name(from_npy(path), images)
    if len(file.shape) != 3:
        raise InputError(f"{path} has shape {file.stored_shape}; objects need (N, R, F).")

    parts: dict[str, np.ndarray] = {}
    hashes = [file.part]  # a change in any part's file must change the features' hash
    for name, part_path in _part_paths(path).items():
        part_file = by_name(from_map(part_path, partial(_map_as_numbers, part_path)), images)
        has_same_slots = part_file.shape[:2] == file.shape[:2]
        if not has_same_slots or len(part_file.shape) != PART_DIMENSIONS[name]:
            raise InputError(
                f"{part_path} has shape {part_file.shape}, but {path} has {file.shape}."
            )
        if name == "classes":
            check_count(path.parent, part_file.shape[2], part_path)
            parts |= _likeliest_classes(part_file)
        else:
            parts[name] = np.concatenate(list(part_file.bank().blocks()))
        hashes.append(digest([file_digest(part_path), part_file.part]))

    if "mask" not in parts:  # a slot is then padding if its vector is all zero
        parts["mask"] = np.concatenate([block.any(-1) for block in file.bank().blocks()])
    return with_parts(replace(file, part=digest(hashes)), parts, path.parent)


def _part_paths(path: Path) -> dict[str, Path]:
    """Return the file of each part that lies beside a file of objects."""
    if not path.name.endswith(SUFFIX):
        return {}
    prefix = path.name.removesuffix(SUFFIX)
    paths = {name: path.with_name(f"{prefix}{name}.npy") for name in PART_DIMENSIONS}
    return {name: part_path for name, part_path in paths.items() if part_path.is_file()}


def _map_as_numbers(path: Path) -> np.ndarray:
    """Map an array, with booleans as 0 and 1, since a mask may be saved in either way."""
    array = map_npy(path)
    return array.view(np.uint8) if array.dtype == bool else array


def _likeliest_classes(file: FeatureFile) -> dict[str, np.ndarray]:
    """Return each object's few likeliest labels and probabilities, a block of images at a time.

    The file has a probability for every class, which would take much more memory to keep whole.
    """
    blocks = [likeliest(block) for block in file.bank().blocks()]
    return {
        "labels": np.concatenate([block["labels"] for block in blocks]),
        "probabilities": np.concatenate([block["probabilities"] for block in blocks]),
    }


def with_parts(file: FeatureFile, parts: dict[str, np.ndarray], folder: Path) -> FeatureFile:
    """Check the parts that describe a file's objects, and attach them and their classes' names.

    Refuse parts that are not finite, an image without any object, and a label that the list of
    classes in `folder` lacks. The reader of TSV files ends with this step too.
    """
    classes = read_classes(folder) if "labels" in parts else ()
    if not all(np.isfinite(array).all() for array in parts.values()):
        raise InputError(f"{file.path}: the boxes or classes of its objects are not all finite.")
    rows_without_objects = np.flatnonzero(~parts["mask"].any(1))
    if rows_without_objects.size:
        line = rows_without_objects[0] + 1
        raise InputError(f"{file.path} has no object for line {line}. Each needs one.")

    bank = described(file.bank(), parts, classes)
    if classes:
        highest_label = bank.parts["labels"].max()
        if highest_label >= len(classes):
            raise InputError(
                f"{file.path} has the class {highest_label}, counted from 0, but {FILE_NAMES[0]} "
                f"in {folder} names only {len(classes)}."
            )
    return replace(file, described=bank, part=digest([file.part, classes]))
