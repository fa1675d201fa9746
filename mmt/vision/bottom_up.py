"""Reads detected objects from the TSV files of bottom-up attention (Anderson et al. 2018).

Many papers' object features are distributed like that. Each line is one image, and holds its
objects' vectors and boxes in base64. Decoding those is slow, so it is done once, into arrays in the
user's cache. In shapes, R counts an image's objects, and F is the width of their vectors.

`feature_layouts` calls `from_tsv`. A split is a training, validation or test set, and its image
list names the image of each sentence. The details of an object are all that is known of it besides
its vector: that it is real and no padding, its box, and its class.
"""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mmt.data.cache import new_array, remembered, remembered_array, stamp
from mmt.data.names import image_name
from mmt.errors import InputError
from mmt.support.console import say
from mmt.support.files import digest, file_digest
from mmt.vision.object_files import with_parts
from mmt.vision.stored import FeatureFile, from_npy

# The fields of a line: in the authors' own files, and in LXMERT's, which add classes.
ORIGINAL_FIELDS = ("image", "width", "height", "count", "boxes", "vectors")
LXMERT_FIELDS = (
    "image",
    "height",
    "width",
    "labels",
    "probabilities",
    "attributes",
    "attribute probabilities",
    "count",
    "boxes",
    "vectors",
)

# All but an object's vector is cached as one row of details, with these columns.
IS_REAL = 0
BOX = slice(1, 5)
LABEL = slice(5, 6)
PROBABILITY = slice(6, 7)
DETAIL_COUNT = 7
NO_CLASS = -1  # the label and the probability of an object whose file gives no classes


class _ImageObjects(NamedTuple):
    """What one line of a TSV file holds."""

    image: str
    vectors: np.ndarray  # (R, F)
    details: np.ndarray  # (R, DETAIL_COUNT)


def from_tsv(folder: Path, images: list[str] | None, split: str) -> FeatureFile | None:
    """Return the objects of a split's images, found by name in all the TSV files of a folder.

    Return None if the folder has no such files, or they have none of these images.
    """
    paths = sorted(path for path in folder.glob("[!.]*") if re.search(r"\.tsv(\.\d+)?$", path.name))
    if not paths:
        return None
    if images is None:
        raise InputError(f"{paths[0]} names its images, so {split} needs an image list.")

    cache_key = [stamp(path) for path in paths]
    index = remembered("objects", cache_key, partial(_make_index, folder, paths))
    widths = {width for _, _, width in index}
    if len(widths) != 1:
        raise InputError(f"The TSV files in {folder} hold no vectors, or some of different widths.")
    rows = _rows_of(images, [name for name, _, _ in index], folder, split)
    if rows is None:
        return None

    most_objects = max(count for _, count, _ in index)
    vectors_shape = (len(index), most_objects, widths.pop())
    details_shape = (len(index), most_objects, DETAIL_COUNT)
    write_vectors = partial(_write_array, paths, vectors_shape, lambda line: line.vectors)
    write_details = partial(_write_array, paths, details_shape, lambda line: line.details)
    vectors_path = remembered_array("objects", [cache_key, "vectors"], write_vectors)
    details_path = remembered_array("objects", cache_key, write_details)

    file = from_npy(vectors_path).taken(rows)
    content_hashes = [file_digest(path) for path in paths]
    part = digest([file.part, content_hashes])
    file = replace(file, part=part, order="rows found by their images' names")
    return with_parts(file, _parts_in(np.load(details_path)[rows]), folder)


def _make_index(folder: Path, paths: list[Path]) -> list[list[Any]]:
    """Return for each line its image's name, its number of objects, and their width.

    This first pass gives the sizes of the cached arrays, and the row of each image in them.
    """
    say(f"Reading the objects in {folder} (once)")
    return [[line.image, *line.vectors.shape] for line in _read_lines(paths)]


def _write_array(
    paths: list[Path],
    shape: tuple[int, ...],
    values_of: Callable[[_ImageObjects], np.ndarray],
    destination: Path,
) -> None:
    """Write a .npy file with a row for each line of the TSV files, padded with zeros.

    `values_of` chooses what to store of a line: its vectors or its details.
    """
    array = new_array(destination, np.float32, shape)
    for row, line in enumerate(_read_lines(paths)):
        values = values_of(line)
        array[row, : len(values)] = values
    array.flush()


def _parts_in(details: np.ndarray) -> dict[str, np.ndarray]:
    """Take the cached details of some images apart into a mask, boxes and any classes."""
    parts = {"mask": details[..., IS_REAL], "boxes": details[..., BOX]}
    if (details[..., LABEL] >= 0).all():
        parts["labels"] = details[..., LABEL]
        parts["probabilities"] = details[..., PROBABILITY]
    return parts


def _read_lines(paths: list[Path]) -> Iterator[_ImageObjects]:
    """Yield the objects of each image in these files, and refuse a line that is not whole."""
    for path in paths:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                fields = line.strip().split(b"\t")
                is_header = number == 1 and not b"".join(fields[1:3]).isdigit()
                if not fields[0] or is_header:
                    continue
                try:
                    yield _parse_line(fields)
                except (ValueError, LookupError):
                    raise InputError(
                        f"{path}, line {number}: not a whole line of bottom-up attention, which "
                        "has 6 fields, or 10 or more with classes."
                    ) from None


def _parse_line(values: list[bytes]) -> _ImageObjects:
    """Decode the fields of one line. Boxes are scaled to run from 0 to 1."""
    has_classes = len(values) != len(ORIGINAL_FIELDS)
    field_names = LXMERT_FIELDS if has_classes else ORIGINAL_FIELDS
    fields = dict(zip(field_names, values, strict=False))
    count = int(fields["count"])

    def decode(name: str, dtype: DTypeLike = np.float32) -> np.ndarray:
        data = base64.b64decode(fields[name], validate=True)
        return np.frombuffer(data, dtype).reshape(count, -1)

    width = float(fields["width"])
    height = float(fields["height"])
    details = np.full((count, DETAIL_COUNT), NO_CLASS, np.float32)
    details[:, IS_REAL] = 1
    details[:, BOX] = decode("boxes") / [width, height, width, height]
    if has_classes:
        details[:, LABEL] = decode("labels", np.int64)
        details[:, PROBABILITY] = decode("probabilities")
    return _ImageObjects(fields["image"].decode("utf-8-sig"), decode("vectors"), details)


def _image_key(name: str) -> str:
    """Return what an image list's name and a TSV file's name for one image have in common.

    That is the name without its folder and extension. COCO's `COCO_val2014_000000000042.jpg` is 42.
    """
    file_name = PurePath(image_name(name)).name
    stem = re.sub(r"\.[A-Za-z]{3,4}$", "", file_name)
    coco_id = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)", stem)
    return coco_id[1] if coco_id else stem


def _rows_of(images: list[str], tsv_names: list[str], folder: Path, split: str) -> list[int] | None:
    """Return the row in the TSV files of each line's image, or None if they have none of them.

    Refuse TSV files that have only some of the images, or whose names cannot be told apart.
    """
    row_by_key: dict[str, int] = {}
    for row, name in enumerate(tsv_names):
        first_row = row_by_key.setdefault(_image_key(name), row)
        if tsv_names[first_row] != name:
            raise InputError(
                f"{folder}: the names '{name}' and '{tsv_names[first_row]}' clash, since an image "
                "list could mean either of them. Rename or remove one."
            )

    name_by_key = {_image_key(line): image_name(line) for line in images}
    distinct_names = {image_name(line) for line in images}
    if len(name_by_key) < len(distinct_names):
        raise InputError(f"The TSV files in {folder} cannot tell all the images of {split} apart.")

    missing = [name for key, name in name_by_key.items() if key not in row_by_key]
    if not missing:
        return [row_by_key[_image_key(line)] for line in images]
    if len(missing) == len(name_by_key):
        return None
    raise InputError(f"{folder} lacks {len(missing)} images of {split}, such as {missing[0]}.")
