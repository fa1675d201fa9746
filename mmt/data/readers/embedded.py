"""Photos that lie inside Parquet files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from mmt.data.cache import remembered, stamp
from mmt.data.names import image_name
from mmt.data.readers.table_files import Table, parquet_values
from mmt.support.console import track

BATCH_PHOTOS = 16


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class EmbeddedPhotos:
    """Those of a whole corpus. A photo keeps its own name, unless a different one has it too."""

    def __init__(self) -> None:
        self.columns: dict[Path, str] = {}
        self._given: dict[Path, list[tuple[str, str]]] = {}  # each row's name and content hash

    def add(self, table: Table, column: str, names: list[str]) -> None:
        def hashes() -> list[str]:
            photos = parquet_values(table.path, column, BATCH_PHOTOS)
            rows = zip(
                track(names, f"Reading the photos of {table.path.name}"), photos, strict=False
            )
            return [content_hash(data) if data else "" for _, data in rows]

        found = remembered("embedded", [stamp(table.path), column], hashes)
        self._given[table.path] = list(zip(names, [*found, *[""] * len(names)], strict=False))
        if any(found):
            self.columns[table.path] = column

    @cached_property
    def _shared_names(self) -> set[str]:
        contents = defaultdict(set)
        for rows in self._given.values():
            for name, content in rows:
                contents[image_name(name)].update([content] if content else [])
        return {name for name, hashes in contents.items() if len(hashes) > 1 or not name}

    def names(self, path: Path) -> list[str]:
        """Each row's. Ask only when every file has been added."""
        shared = self._shared_names
        return [
            content if content and image_name(name) in shared else name
            for name, content in self._given[path]
        ]

    def distinct(self) -> Iterator[tuple[str, bytes]]:
        """Each photo once, with its name."""
        seen = set()
        for path, column in self.columns.items():
            rows = parquet_values(path, column, BATCH_PHOTOS)
            for name, data in zip(map(image_name, self.names(path)), rows, strict=False):
                if data and name not in seen:
                    seen.add(name)
                    yield name, data
