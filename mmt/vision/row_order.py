"""Makes sure that each sentence gets its own image's row from a file of features.

Features in the wrong order would train without complaint, and look like an image that does not
help. A file from `mmt features` has a record of each row's image, so its rows are found by name.
Another toolkit's rows can only be taken to follow the lines. For those, the order of the lines is
noted when the file is first used, and any other order is refused later.

An image list is the file that names the image of each line of a split, which is a training,
validation or test set. `extraction.json` is what `mmt features` notes about a whole folder of
features.
"""

from dataclasses import replace
from pathlib import Path

from mmt.data.cache import cache_file
from mmt.data.corpus import image_lists
from mmt.data.manifest import read_manifest
from mmt.data.names import name_and_box
from mmt.data.split import Split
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
    """Return the file with a row for each line of an image list, found by the image's name.

    Without a list, or without a record of the file's images, the rows stay as they are. They also
    stay if the user has rewritten the file and the list is unchanged. Where the rows are known not
    to fit the list and cannot be found by name, the file is refused.
    """
    if lines is None:
        return file
    names = [name_and_box(line) for line in lines]
    record = ImageRecord.beside(file.path)
    if record is None:
        _check_list_is_unchanged(file.path, names)
        return file

    if record.features != file_digest(file.path):
        # The user has rewritten the file, so its record proves nothing about its rows.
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
    return file.taken(_rows_of(names, record, file.path))


def _rows_of(names: list[str], record: ImageRecord, path: Path) -> list[int]:
    """Return the row of each of these images. Refuse a file that was made without some of them."""
    row_by_name = {name: row for row, name in enumerate(record.images)}
    missing_lines = [number for number, name in enumerate(names, 1) if name not in row_by_name]
    if missing_lines:
        first_line = missing_lines[0]
        raise InputError(
            f"{path} was not made from the images of {len(missing_lines):,} lines, such as "
            f"'{names[first_line - 1]}' in line {first_line}. {EXTRACT_AGAIN}"
        )
    return [row_by_name[name] for name in names]


def _check_list_is_unchanged(path: Path, names: list[str]) -> None:
    """Refuse features from the first release if their image list has changed since.

    Those files have no record of each row's image, so their rows cannot be found by name.
    `extraction.json` has only a hash of the list that they were made from.
    """
    extraction = read_extraction(path.parent) or {}
    entry = extraction.get("files", {}).get(path.name)
    if first_release_features_are_stale(entry, names_digest(names), len(names)):
        raise InputError(
            f"{path} was made from other images than its list now names, or in another order. "
            f"{EXTRACT_AGAIN} If its rows follow the present list, remove its entry from "
            f"{EXTRACTION} instead."
        )


def left_behind(features: Path) -> Path | None:
    """Return the image list of a file of features, if that list has changed since the extraction.

    Return None if the list is unchanged, or if the file has no record or no list. `mmt translate`
    may be given the file without a list, and then takes its rows to follow the lines. It uses this
    to refuse a file whose rows no longer do.
    """
    record = ImageRecord.beside(features)
    if record is None:
        return None
    root = features.resolve().parent.parent
    changed_list = None
    for split, path in image_lists(root, read_manifest(root)).items():
        if features.name.startswith(f"{split}-"):
            names = [name_and_box(line) for line in read_lines(path) if line]
            if names == record.images:
                return None
            changed_list = path
    return changed_list


def check_order(split: Split, file: FeatureFile, kept_in: Path | None = None) -> None:
    """Refuse a file whose rows have been used before with the same lines in another order.

    The first order is noted in the cache, and in the folder `kept_in`, which outlasts the cache.
    """
    for noun, lines in (("image names", split.images), ("sentences", split.source)):
        if not lines:
            continue
        # The lines are sorted for the note's name, so that every order of them finds one note.
        cached_note = cache_file("orders", [file_digest(file.path), file.part, sorted(lines)])
        notes = [cached_note]
        if kept_in:
            notes.append(kept_in / cached_note.name)

        order = digest(lines)
        conflicting = [str(note) for note in notes if _noted_order(note) not in (None, order)]
        if conflicting:
            raise InputError(
                f"{file.path.name} was used before with the {noun} of {split.name} in another "
                "order, and one of the two gives sentences the wrong images. Put the lines back "
                f"or, if the present order is right, remove {' and '.join(conflicting)}."
            )
        for note in notes:
            if _noted_order(note) is None:
                write_json(note, {"format": ORDER_FORMAT, "order": order})


def _noted_order(path: Path) -> str | None:
    """Return the hash of the lines that a note holds, or None if it is absent or damaged."""
    try:
        note = read_json(path)
    except (FileNotFoundError, ValueError):
        return None
    return current_order_note(note)["order"]
