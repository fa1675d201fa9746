"""The splits of a corpus that lies in tables."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from mmt.data.names import with_box
from mmt.data.readers import columns
from mmt.data.readers.columns import Roles
from mmt.data.readers.embedded import EmbeddedPhotos
from mmt.data.readers.file_names import SHARD
from mmt.data.readers.table_files import Rows, Table, parquet
from mmt.errors import InputError


class Column(NamedTuple):
    """One language of a split, as its file has it."""

    label: str
    lines: list[str]
    place: Callable[[int], str]  # of a row, for a message


class Tables:
    def __init__(
        self,
        files: dict[str, list[Path]],
        languages: list[str],
        named: dict[str, list[str]],
        warn: Callable[[str, str], None],
    ) -> None:
        self.files, self.languages, self.named, self.warn = files, languages, named, warn
        self.uses: dict[Path, str] = {}
        self._open = cache(self._opened)
        for path in files.get("train", [])[:1]:
            columns.check_training_roles(*self._open(path), languages, named)

    def check_some_has_pair(self) -> None:
        """Refuse test sets of which none has both languages, since nothing could be scored."""
        opened = [self._open(paths[0]) for paths in self.files.values()]
        if not any(roles.languages.keys() >= set(self.languages) for _, roles in opened):
            columns.check_training_roles(*opened[0], self.languages, self.named)

    def _opened(self, path: Path) -> tuple[Table, Roles]:
        other = next((language for language in self.languages if language != "en"), "other")
        table, warnings = columns.open_table(path, self.named, other)
        for warning in warnings:
            self.warn(path.name, warning)
        return table, self._roles(table)

    def _roles(self, table: Table) -> Roles:
        return columns.find_roles(table, self.languages, self.named)

    def _shards(self, split: str) -> list[tuple[Table, Roles]]:
        paths = self.files[split]
        numbered = [match for path in paths if (match := SHARD.search(path.name.split(".")[0]))]
        totals, numbers = {int(m[2]) for m in numbered if m[2]}, {m[1] for m in numbered}
        if totals and not totals == {len(paths)} == {len(numbers)}:
            raise InputError(
                f"{split} has {len(paths)} files such as {paths[0]}, whose names speak of "
                f"{' and '.join(map(str, sorted(totals)))}. Give each shard once."
            )
        return list(map(self._open, paths))

    def sentences(self, split: str, language: str, optional: bool = False) -> list[Column]:
        """One column or, with several references, more. None at all if `optional` and blank."""
        shards, cells = self._shards(split), list[list[str]]()
        for table, roles in shards:
            if language not in roles.languages and not optional:
                raise columns.no_column(table, language, self.languages, self.named)
            parts = [columns.texts(table, place) for place in roles.languages.get(language, [])]
            cells += [[t for part in parts for t in part[n]] for n in range(len(table.numbers))]
            self.uses[table.path] = f"{split}, with {_described(table, roles)}"

        def place(row: int) -> str:
            for table, _ in shards:
                if row < len(table.numbers):
                    break
                row -= len(table.numbers)
            return table.place(row)

        if optional and not any(cells):
            return []
        if [] in cells:
            raise InputError(
                f"{place(cells.index([]))}: there is no '{language}' sentence. Fill it, or remove "
                "the row along with any features that belong to it."
            )
        label = f"{shards[0][0].path.name} ({language})"
        # A sentence with fewer references repeats its first, which adds no match.
        return [
            Column(label, [cell[n] if n < len(cell) else cell[0] for cell in cells], place)
            for n in range(max(map(len, cells)))
        ]

    def images(self, split: str) -> list[str] | None:
        shards = self._shards(split)
        found = [self._images(table, roles) for table, roles in shards]
        if not any(map(any, found)):
            return None
        for (table, _), names in zip(shards, found, strict=True):
            if "" in names:
                raise InputError(f"{table.place(names.index(''))}: there is no image.")
        return [name for names in found for name in names]

    def _images(self, table: Table, roles: Roles) -> list[str]:
        names = _names(table, roles) if roles.photo is None else self.embedded.names(table.path)
        if not roles.box or not any(names):
            return names
        boxes = columns.boxes(table, roles.box)
        if whole := [number for number, box in zip(table.numbers, boxes, strict=True) if not box]:
            warning = (
                f"the box in {columns.listed(whole)} is incomplete, so its whole photo is used."
            )
            self.warn(table.path.name, warning)
        return [name and with_box(name, box) for name, box in zip(names, boxes, strict=True)]

    @cached_property
    def embedded(self) -> EmbeddedPhotos:
        photos = EmbeddedPhotos()
        for path in (p for paths in self.files.values() for p in paths):
            if path.suffix.lower() == ".parquet":
                roles = self._roles(table := parquet(path))
                if roles.photo is not None:
                    photos.add(table, table.names[roles.photo], _names(table, roles))
        return photos


def _names(table: Table, roles: Roles) -> list[str]:
    if roles.image is None:
        return [""] * len(table.numbers)
    cells = columns.texts(table, roles.image)
    for row in (row for row, cell in enumerate(cells) if len(cell) > 1):
        raise InputError(f"{table.place(row)}: a sentence has one image, not {len(cells[row])}.")
    return ["".join(cell) for cell in cells]


def _described(table: Table, roles: Roles) -> str:
    places = roles.languages | {"image names": [roles.image], "photos": [roles.photo]}
    return ", ".join(
        f"{role} in column {'+'.join(table.names[n] for n in place if n is not None)}"
        for role, place in (places | {"boxes": roles.box}).items()
        if place and place != [None]
    )


COLUMNS = ["image", "x", "y", "width", "height", "en"]  # and last the other language
WIDTH = len(COLUMNS) + 1


def is_visual_genome(rows: Rows) -> bool:
    cells = rows[0][1] if rows else []
    numbers = sum(bool(re.fullmatch(r"-?\d+(\.\d+)?", cell.strip())) for cell in cells[1:5])
    return len(cells) >= WIDTH and not "".join(cells[WIDTH:]).strip() and numbers >= 3


def mend(rows: Rows) -> list[int]:
    """The Hindi release has rows that lack the tab after the height, and repeat the translation.

    Returns the lines that were put right.
    """
    mended = []
    for number, cells in rows:
        match = len(cells) >= WIDTH and re.fullmatch(r"(\d+)([^\W\d].*)", cells[4])
        if match and cells[5].strip() == cells[6].strip():
            cells[4:6] = match.groups()
            mended.append(number)
    return mended
