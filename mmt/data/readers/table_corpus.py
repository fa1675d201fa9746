"""Gives a `Corpus` the sentences and the image names of splits that lie in tables.

A split may be cut into several files, called shards, whose rows are joined in order. The module
`columns` decides which column of a file plays which role.

A split is a training, validation or test set. A role is what a column holds: a language, an image's
name, a photo's bytes, or the box to crop a photo to. The versions of a sentence are the several
wordings, such as references, that one row may give. An image list names the image of each row.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from mmt.data.names import with_box
from mmt.data.readers import columns
from mmt.data.readers.columns import Roles
from mmt.data.readers.embedded import EmbeddedPhotos
from mmt.data.readers.file_names import SHARD
from mmt.data.readers.table_files import TableFile, parquet
from mmt.errors import InputError


class TextColumn(NamedTuple):
    """A line for each sentence of a split, as a table's column or a text file has them."""

    label: str  # names the file in a message
    lines: list[str]
    describe_row: Callable[[int], str]  # names the file and the line of a row, in a message


class _Shard(NamedTuple):
    """One file of a split, with the role of each of its columns."""

    table: TableFile
    roles: Roles


class Tables:
    """All the tables of one corpus. Each file is read once, when it is first needed."""

    def __init__(
        self,
        files: dict[str, list[Path]],
        languages: list[str],
        named: dict[str, list[str]],
        warn: Callable[[str, str], None],
    ) -> None:
        """Take each split's files, and check the columns of the first training file.

        `named` is the key `columns` of `corpus.yaml`. `warn` takes a file's name and a warning.
        """
        self._files = files
        self._languages = languages
        self._named = named
        self._warn = warn
        self.uses: dict[Path, str] = {}  # what each file was read as, for `mmt check`
        self._shard = cache(self._read_shard)
        if files.get("train"):
            self._check_roles(self._shard(files["train"][0]))

    def check_some_has_pair(self) -> None:
        """Refuse test sets of which none has both languages, since nothing could be scored."""
        first_shards = [self._shard(paths[0]) for paths in self._files.values()]
        for shard in first_shards:
            if all(language in shard.roles.languages for language in self._languages):
                return
        self._check_roles(first_shards[0])

    def _check_roles(self, shard: _Shard) -> None:
        """Refuse a file that lacks a language of the pair, or a column that `corpus.yaml` names."""
        columns.check_training_roles(shard.table, shard.roles, self._languages, self._named)

    def _read_shard(self, path: Path) -> _Shard:
        """Read one file and find the roles of its columns. `_shard` is this method, cached."""
        not_english = [language for language in self._languages if language != "en"]
        other_language = not_english[0] if not_english else "other"
        table, warnings = columns.open_table(path, self._named, other_language)
        for warning in warnings:
            self._warn(path.name, warning)
        return _Shard(table, columns.find_roles(table, self._languages, self._named))

    def _shards(self, split: str) -> list[_Shard]:
        """Return the files of a split, read and in order, after checking that none is missing."""
        paths = self._files[split]
        _check_shard_numbers(split, paths)
        return [self._shard(path) for path in paths]

    def sentences(self, split: str, language: str, optional: bool = False) -> list[TextColumn]:
        """Return a split's text in one language: one column, or more for several references.

        A missing column or an empty cell is refused. But if the language is `optional`, as a test
        set's references are, a split that has no text at all in that language gives no column.
        """
        shards = self._shards(split)
        versions_by_row: list[list[str]] = []
        for shard in shards:
            if language not in shard.roles.languages and not optional:
                raise columns.no_column(shard.table, language, self._languages, self._named)
            versions_by_row += _versions_by_row(shard, language)
            self.uses[shard.table.path] = f"{split}, with {_describe_roles(shard)}"

        if optional and not any(versions_by_row):
            return []
        describe_row = partial(_describe_row, shards)
        if [] in versions_by_row:
            raise InputError(
                f"{describe_row(versions_by_row.index([]))}: there is no '{language}' sentence. "
                "Fill it, or remove the row along with any features that belong to it."
            )

        label = f"{shards[0].table.path.name} ({language})"
        version_count = max(len(versions) for versions in versions_by_row)
        text_columns = []
        for number in range(version_count):
            lines = [_version(versions, number) for versions in versions_by_row]
            text_columns.append(TextColumn(label, lines, describe_row))
        return text_columns

    def images(self, split: str) -> list[str] | None:
        """Return the image list that a split's tables amount to, or None if they name no images.

        If only some rows name an image, the split is refused.
        """
        shards = self._shards(split)
        lines_by_shard = [self._image_lines(shard) for shard in shards]
        if not any(map(any, lines_by_shard)):
            return None
        image_list = []
        for shard, lines in zip(shards, lines_by_shard, strict=True):
            if "" in lines:
                raise InputError(f"{shard.table.describe_row(lines.index(''))}: there is no image.")
            image_list += lines
        return image_list

    def _image_lines(self, shard: _Shard) -> list[str]:
        """Return the name of each row's image with any box, or "" for a row that has no image."""
        table, roles = shard
        has_photos = roles.photo is not None
        names = self.embedded.names(table.path) if has_photos else _image_names(table, roles)
        if not roles.box or not any(names):
            return names

        boxes = columns.boxes(table, roles.box)
        unboxed = [number for number, box in zip(table.numbers, boxes, strict=True) if not box]
        if unboxed:
            lines = columns.describe_lines(unboxed)
            warning = f"the box in {lines} is incomplete, so its whole photo is used."
            self._warn(table.path.name, warning)
        return [with_box(name, box) if name else "" for name, box in zip(names, boxes, strict=True)]

    @cached_property
    def embedded(self) -> EmbeddedPhotos:
        """Return the photos that lie inside the Parquet files of all the splits."""
        photos = EmbeddedPhotos()
        for paths in self._files.values():
            for path in paths:
                if path.suffix.lower() != ".parquet":
                    continue
                table = parquet(path)
                roles = columns.find_roles(table, self._languages, self._named)
                if roles.photo is not None:
                    photos.add(table, table.names[roles.photo], _image_names(table, roles))
        return photos


def _check_shard_numbers(split: str, paths: list[Path]) -> None:
    """Refuse a missing or repeated shard, where names such as `-00001-of-00003` tell the total."""
    numbers = set()
    totals = set()
    for path in paths:
        match = SHARD.search(path.name.split(".")[0])
        if match:
            numbers.add(match["number"])
            if match["total"]:
                totals.add(int(match["total"]))

    is_count_as_stated = totals == {len(paths)}  # All names state one total, which is the count.
    has_each_once = is_count_as_stated and len(numbers) == len(paths)
    if totals and not has_each_once:
        stated_totals = " and ".join(str(total) for total in sorted(totals))
        raise InputError(
            f"{split} has {len(paths)} files such as {paths[0]}, and their names say that there "
            f"are {stated_totals} shards. One is missing or repeated. Give each shard once."
        )


def _versions_by_row(shard: _Shard, language: str) -> list[list[str]]:
    """Return each row's sentences in one language, from all the columns that hold it."""
    versions_by_row: list[list[str]] = [[] for _ in shard.table.numbers]
    for index in shard.roles.languages.get(language, []):
        for row, texts in enumerate(columns.texts(shard.table, index)):
            versions_by_row[row] += texts
    return versions_by_row


def _version(versions: list[str], number: int) -> str:
    """Return a sentence's version with this number, or its first version if it has too few.

    Every column of references needs a sentence in every row. A repeat of the first reference fills
    the gap without giving a translation anything new to match.
    """
    return versions[number] if number < len(versions) else versions[0]


def _describe_row(shards: list[_Shard], row: int) -> str:
    """Name the file and the line that a row of a whole split lies in."""
    for shard in shards:
        if row < len(shard.table.numbers):
            break
        row -= len(shard.table.numbers)
    return shard.table.describe_row(row)


def _image_names(table: TableFile, roles: Roles) -> list[str]:
    """Return the name that each row gives its image, or "" where it gives none."""
    if roles.image is None:
        return [""] * len(table.numbers)
    names = []
    for row, texts in enumerate(columns.texts(table, roles.image)):
        if len(texts) > 1:
            raise InputError(
                f"{table.describe_row(row)}: a sentence has one image, not {len(texts)}."
            )
        names.append(texts[0] if texts else "")
    return names


def _describe_roles(shard: _Shard) -> str:
    """Say which column was read as what, as in `en in column source, de in column target`."""
    table, roles = shard
    indices_by_role = dict(roles.languages)
    if roles.image is not None:
        indices_by_role["image names"] = [roles.image]
    if roles.photo is not None:
        indices_by_role["photos"] = [roles.photo]
    if roles.box:
        indices_by_role["boxes"] = roles.box

    descriptions = []
    for role, indices in indices_by_role.items():
        names = "+".join(table.names[index] for index in indices)
        descriptions.append(f"{role} in column {names}")
    return ", ".join(descriptions)
