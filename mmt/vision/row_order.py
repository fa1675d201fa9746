"""Which row of a feature file belongs to which line."""

from dataclasses import replace
from pathlib import Path

from mmt.data.cache import cache_file
from mmt.data.corpus import Split, image_lists
from mmt.data.manifest import read_manifest
from mmt.data.names import name_and_box
from mmt.data.text import read_lines
from mmt.errors import InputError, damaged
from mmt.store.migrations import current_order_note, first_release_features_are_stale
from mmt.support.files import digest, file_digest, read_json, write_json
from mmt.vision.image_records import (
    EXTRACT_AGAIN,
    EXTRACTION,
    ImageRecord,
    names_digest,
    read_extraction,
    record_path,
)
from mmt.vision.stored import FeatureFile

ORDER_FORMAT = 1


def by_name(file: FeatureFile, lines: list[str] | None) -> FeatureFile:
    """With a row for each line of an image list, if the file has a record of its images."""
    if lines is None:
        return file
    names, record = list(map(name_and_box, lines)), ImageRecord.beside(file.path)
    if record is None:
        _check_first_release(file.path, names)
        return file
    if record.features != file_digest(file.path):
        if record.images == names:
            return file
        raise InputError(
            f"Both {file.path} and its image list have changed since it was extracted. "
            f"{EXTRACT_AGAIN} If its rows follow the present list, remove "
            f"{record_path(file.path).name} instead."
        )
    if len(record.images) != file.shape[0]:
        raise damaged(record_path(file.path), EXTRACT_AGAIN)
    file = replace(file, record=record, order="rows found by their images' names")
    for warning in record.warnings:
        file = file.assuming(warning)
    if record.images == names:
        return file
    row_of = {name: row for row, name in enumerate(record.images)}
    if missing := [number for number, name in enumerate(names, 1) if name not in row_of]:
        raise InputError(
            f"{file.path} was not made from the images of {len(missing):,} lines, such as "
            f"'{names[missing[0] - 1]}' in line {missing[0]}. {EXTRACT_AGAIN}"
        )
    return file.taken([row_of[name] for name in names])


def _check_first_release(path: Path, names: list[str]) -> None:
    """Its record can tell that a list has changed, but not how."""
    entry = (read_extraction(path.parent) or {}).get("files", {}).get(path.name)
    if first_release_features_are_stale(entry, names_digest(names), len(names)):
        raise InputError(
            f"{path} was made from other images than its list now names, or in another order. "
            f"{EXTRACT_AGAIN} If its rows follow the present list, remove its entry from "
            f"{EXTRACTION} instead."
        )


def left_behind(features: Path) -> Path | None:
    """The image list of its corpus, if that has changed since the file was extracted."""
    record, root = ImageRecord.beside(features), features.resolve().parent.parent
    if record is None:
        return None
    lists = image_lists(root, read_manifest(root))
    own = [path for split, path in lists.items() if features.name.startswith(f"{split}-")]
    orders = (list(map(name_and_box, filter(None, read_lines(path)))) for path in own)
    return own[-1] if own and record.images not in orders else None


def check_order(split: Split, file: FeatureFile, kept_in: Path | None = None) -> None:
    """Refuse rows that have been used with the same lines in another order.

    The first order is noted in the cache, and in the folder `kept_in`, which outlasts that.
    """
    for kind, lines in {"image names": split.images, "sentences": split.source}.items():
        if not lines:
            continue
        cached = cache_file("orders", [file_digest(file.path), file.part, sorted(lines)])
        notes, order = [cached, *([kept_in / cached.name] if kept_in else [])], digest(lines)
        if others := [str(path) for path in notes if _noted(path) not in (None, order)]:
            raise InputError(
                f"{file.path.name} was used before with the {kind} of {split.name} in another "
                "order, and one of the two gives sentences the wrong images. Put the lines back "
                f"or, if the present order is right, remove {' and '.join(others)}."
            )
        for path in (path for path in notes if _noted(path) is None):
            write_json(path, {"format": ORDER_FORMAT, "order": order})


def _noted(path: Path) -> str | None:
    try:
        note = read_json(path)
    except (FileNotFoundError, ValueError):
        return None
    return current_order_note(note)["order"]
