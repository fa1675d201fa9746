"""Names and reads the photos that lie inside a corpus's Parquet files.

Data sets on the Hugging Face hub hold each row's photo as bytes, with a name that may be missing,
or may be the same for different photos. The rest of the code knows an image by its name, so such a
photo is named after the hash of its content.

`table_corpus` takes the names for its image lists from here, and `vision.archives` the bytes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mmt.data.cache import remembered, stamp
from mmt.data.names import image_name
from mmt.data.readers.table_files import TableFile, parquet_values
from mmt.support.console import track

BATCH_PHOTOS = 16  # this many photos are read into memory at a time


def content_hash(data: bytes) -> str:
    """Return a short hash of a photo's bytes, by which equal photos are recognised."""
    return hashlib.sha256(data).hexdigest()[:16]


class _RowPhoto(NamedTuple):
    """What one row of a table says of its photo. Either part is empty if the row lacks it."""

    name: str
    content_hash: str


class EmbeddedPhotos:
    """The photos in all of a corpus's tables.

    A photo keeps its own name, unless a different photo has that name too.
    """

    def __init__(self) -> None:
        self.columns: dict[Path, str] = {}  # the column of photos in each file that has any
        self._rows: dict[Path, list[_RowPhoto]] = {}

    def add(self, table: TableFile, column: str, names: list[str]) -> None:
        """Take in a table's column of photos, with the name that each row gives its photo.

        Every photo is hashed, so that `names` can tell different photos of one name apart.
        """

        def hash_photos() -> list[str]:
            progress = track(names, f"Reading the photos of {table.path.name}")
            photos = parquet_values(table.path, column, BATCH_PHOTOS)
            hashes = []
            for _, data in zip(progress, photos, strict=False):
                hashes.append(content_hash(data) if data else "")
            return hashes

        hashes = remembered("embedded", [stamp(table.path), column], hash_photos)
        rows = []
        for row, name in enumerate(names):
            photo_hash = hashes[row] if row < len(hashes) else ""  # a damaged column may be short
            rows.append(_RowPhoto(name, photo_hash))
        self._rows[table.path] = rows
        if any(hashes):
            self.columns[table.path] = column

    @cached_property
    def _unusable_names(self) -> set[str]:
        """Return the names that identify no photo: the empty one, and any that several share."""
        hashes_by_name = defaultdict(set)
        for rows in self._rows.values():
            for photo in rows:
                if photo.content_hash:
                    hashes_by_name[image_name(photo.name)].add(photo.content_hash)
        shared_names = {name for name, hashes in hashes_by_name.items() if len(hashes) > 1}
        return shared_names | {""}

    def names(self, path: Path) -> list[str]:
        """Return the name of each row's photo in one file, or its hash if that name is unusable.

        Call `add` for every file first, since a name may clash with a name in another file.
        """
        names = []
        for photo in self._rows[path]:
            if photo.content_hash and image_name(photo.name) in self._unusable_names:
                names.append(photo.content_hash)
            else:
                names.append(photo.name)
        return names

    def distinct(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the bytes of each photo, once however many rows have it."""
        seen_names = set()
        for path, column in self.columns.items():
            names = [image_name(name) for name in self.names(path)]
            photos = parquet_values(path, column, BATCH_PHOTOS)
            for name, data in zip(names, photos, strict=False):
                if data and name not in seen_names:
                    seen_names.add(name)
                    yield name, data
