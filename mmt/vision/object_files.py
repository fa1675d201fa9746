"""Object features on disk: our arrays, or the TSV of bottom-up attention."""

import base64
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from mmt.data.cache import new_array, remembered, remembered_array, stamp
from mmt.data.corpus import Split
from mmt.data.marks import BPE, joined
from mmt.data.names import image_name
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.support.console import say
from mmt.support.files import digest, file_digest
from mmt.vision.classes import FILE_NAMES, as_links, check_count, read_classes
from mmt.vision.objects import described, likeliest
from mmt.vision.row_order import by_name
from mmt.vision.stored import FeatureFile, from_map, from_npy, map_npy

SUFFIX = "objects.npy"
TSV_NUMBERS = 7  # a line of its cached details: whether it is real, a box, a label, a probability


def read_objects(path: Path, images: list[str] | None) -> FeatureFile:
    """`NAME-objects.npy`, with whichever of its mask, boxes and classes lie beside it."""
    file = by_name(from_npy(path), images)
    if len(file.shape) != 3:
        raise InputError(f"{path} has shape {file.stored_shape}; objects need (N, R, F).")
    parts: dict[str, np.ndarray] = {}
    sources = [file.part]
    for name in ("mask", "boxes", "classes") if path.name.endswith(SUFFIX) else ():
        beside = path.with_name(f"{path.name.removesuffix(SUFFIX)}{name}.npy")
        if not beside.is_file():
            continue
        part = by_name(from_map(beside, partial(_as_numbers, beside)), images)
        if part.shape[:2] != file.shape[:2] or len(part.shape) != 3 - (name == "mask"):
            raise InputError(f"{beside} has shape {part.shape}, but {path} has {file.shape}.")
        if name == "classes":
            check_count(path.parent, part.shape[2], beside)
        blocks = [likeliest(b) if name == "classes" else {name: b} for b in part.bank().blocks()]
        parts |= {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
        sources.append(digest([file_digest(beside), part.part]))
    if "mask" not in parts:
        parts["mask"] = np.concatenate([block.any(-1) for block in file.bank().blocks()])
    return _described(replace(file, part=digest(sources)), parts, path.parent)


def _as_numbers(path: Path) -> np.ndarray:
    array = map_npy(path)
    return array.view(np.uint8) if array.dtype == bool else array


def _described(file: FeatureFile, parts: dict[str, np.ndarray], folder: Path) -> FeatureFile:
    classes = read_classes(folder) if "labels" in parts else ()
    if not all(np.isfinite(array).all() for array in parts.values()):
        raise InputError(f"{file.path}: the boxes or classes of its objects are not all finite.")
    if (empty := np.flatnonzero(~parts["mask"].any(1))).size:
        raise InputError(f"{file.path} has no object for line {empty[0] + 1}. Each needs one.")
    bank = described(file.bank(), parts, classes)
    if classes and (most := bank.parts["labels"].max()) >= len(classes):
        raise InputError(
            f"{file.path} has the class {most}, counted from 0, but {FILE_NAMES[0]} in {folder} "
            f"names only {len(classes)}."
        )
    return replace(file, described=bank, part=digest([file.part, classes]))


class _Line(NamedTuple):
    image: str
    vectors: np.ndarray  # (R, F)
    details: np.ndarray  # (R, TSV_NUMBERS)


def _lines(path: Path) -> Iterator[_Line]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            fields = line.strip().split(b"\t")
            if not fields[0] or (number == 1 and not b"".join(fields[1:3]).isdigit()):
                continue  # blank, or a header
            try:
                yield _line(fields)
            except (ValueError, IndexError):
                raise InputError(
                    f"{path}, line {number}: not a whole line of bottom-up attention, which has 6 "
                    "fields, or 10 or more with classes."
                ) from None


def _line(fields: list[bytes]) -> _Line:
    """The first release's fields, or LXMERT's, which give the height first and add classes."""

    def numbers(field: bytes, dtype: Any = np.float32) -> np.ndarray:
        return np.frombuffer(base64.b64decode(field, validate=True), dtype).reshape(count, -1)

    has_classes = len(fields) != 6
    size = [float(side) for side in fields[1:3]][:: -1 if has_classes else 1]
    first = 7 if has_classes else 3
    count = int(fields[first])
    details = np.full((count, TSV_NUMBERS), -1, np.float32)
    details[:, 0], details[:, 1:5] = 1, numbers(fields[first + 1]) / (size * 2)
    if has_classes:
        details[:, 5:6], details[:, 6:] = numbers(fields[3], np.int64), numbers(fields[4])
    return _Line(fields[0].decode("utf-8-sig"), numbers(fields[first + 2]), details)


def _image_key(name: str) -> str:
    """COCO's `COCO_val2014_000000000042.jpg` is also written as 42."""
    stem = re.sub(r"\.[A-Za-z]{3,4}$", "", PurePath(image_name(name)).name)
    coco = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)", stem)
    return coco[1] if coco else stem


def from_tsv(folder: Path, images: list[str] | None, split: str) -> FeatureFile | None:
    """Every such file in the folder, turned into arrays in the cache. Rows are found by name."""
    paths = sorted(path for path in folder.glob("[!.]*") if re.search(r"\.tsv(\.\d+)?$", path.name))
    if not paths:
        return None
    if images is None:
        raise InputError(f"{paths[0]} names its images, so {split} needs an image list.")
    key = list(map(stamp, paths))

    def index() -> list[Any]:
        say(f"Reading the objects in {folder} (once)")
        return [[line.image, *line.vectors.shape] for path in paths for line in _lines(path)]

    listed = remembered("objects", key, index)
    if len({width for *_, width in listed}) != 1:
        raise InputError(f"The TSV files in {folder} hold no vectors, or some of different widths.")
    rows = _rows_of(images, [name for name, *_ in listed], folder, split)
    if rows is None:
        return None

    def write(part: str, to: Path) -> None:
        width = listed[0][2] if part == "vectors" else TSV_NUMBERS
        shape = len(listed), max(count for _, count, _ in listed), width
        stored = new_array(to, np.float32, shape)
        for row, line in enumerate(entry for path in paths for entry in _lines(path)):
            stored[row, : len(line.details)] = getattr(line, part)
        stored.flush()

    vectors = remembered_array("objects", [key, "vectors"], lambda to: write("vectors", to))
    details = np.load(remembered_array("objects", key, lambda to: write("details", to)))[rows]
    parts = {"mask": details[..., 0], "boxes": details[..., 1:5]}
    if (details[..., 5] >= 0).all():
        parts |= {"labels": details[..., 5:6], "probabilities": details[..., 6:]}
    file = replace(from_npy(vectors).taken(rows), order="rows found by their images' names")
    file = replace(file, part=digest([file.part, list(map(file_digest, paths))]))
    return _described(file, parts, folder)


def _rows_of(images: list[str], listed: list[str], folder: Path, split: str) -> list[int] | None:
    row_of: dict[str, int] = {}
    for row, name in enumerate(listed):
        if listed[row_of.setdefault(_image_key(name), row)] != name:
            raise InputError(f"{folder}: '{name}' and '{listed[row_of[_image_key(name)]]}' clash.")
    names = {_image_key(name): image_name(name) for name in images}
    if len(names) < len(set(map(image_name, images))):
        raise InputError(f"The TSV files in {folder} cannot tell all the images of {split} apart.")
    missing = [name for key, name in names.items() if key not in row_of]
    if missing and len(missing) < len(names):
        raise InputError(f"{folder} lacks {len(missing)} images of {split}, such as {missing[0]}.")
    return None if missing else [row_of[_image_key(name)] for name in images]


def with_graph(file: FeatureFile, path: Path, split: Split) -> FeatureFile:
    """A line is `IMAGE t-p t-p ...`, for the subword t and the object p, each counted from 0."""
    lines, bank = read_lines(path), file.bank()
    if len(lines) != len(split):
        raise InputError(f"{path} has {len(lines)} lines, but {split.name} has {len(split)}.")
    edges: list[list[tuple[int, int]]] = []
    for row, (line, sentence) in enumerate(zip(lines, _subwords(path, split), strict=True)):
        (image, *pairs), place = line.split() or [""], f"{path}, line {row + 1}"
        if split.images and PurePath(image).stem != PurePath(split.image_names[row]).stem:
            raise InputError(f"{place}: its image is '{image}', not '{split.image_names[row]}'.")
        ends_word = [not token.endswith(BPE.sign) for token in sentence.split()]
        words = [*accumulate(ends_word, initial=0)][:-1]
        real = bank.parts["mask"][row].nonzero()[0]
        edges.append([])
        for pair in pairs:
            found = re.fullmatch(r"(\d{1,9})-(\d{1,9})", pair)
            if not found or int(found[1]) >= len(words) or int(found[2]) not in real:
                raise InputError(
                    f"{place}: '{pair[:40]}' does not join one of its {len(words)} subwords to "
                    f"one of its {len(real)} objects."
                )
            edges[-1].append((words[int(found[1])], int(found[2])))
    bank = replace(bank, own=bank.own | {"links": as_links(edges)})
    return replace(file, described=bank, part=digest([file.part, edges]))


def _subwords(graph: Path, split: Split) -> list[str]:
    """The text whose subwords the graph counts."""
    for path in sorted(graph.parent.iterdir()):
        is_text = path.stem == graph.stem and len(path.suffix) <= len(".eng")
        if is_text and joined(lines := read_lines(path), BPE) == split.source:
            return lines
    raise InputError(
        f"{graph} counts its authors' subwords, so their source text must lie beside it, as "
        f"{graph.stem}.en, with the same words as {split.name}."
    )
