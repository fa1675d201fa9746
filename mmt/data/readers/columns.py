"""Which columns of a table hold the sentences, the image and its box."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmt.data.manifest import MANIFEST
from mmt.data.names import CODES, Box, MissingLanguage
from mmt.data.readers import table_corpus, table_files
from mmt.data.readers.table_files import Table
from mmt.data.text import is_text
from mmt.errors import InputError, unknown

IMAGE_COLUMNS = (
    *("image", "img", "photo", "image_name", "image_file", "image_path", "img_path"),
    *("file_name", "filename", "image_id", "img_id", "images"),
)
ROLES = {"image", "box"}  # besides languages
LANGUAGE_CODE = r"(?!img$)[a-z]{2,3}(_\w+)?"
BOX_COLUMNS = ("x", "y", "width", "height")
TEXT_WORDS = {"translation", "translations", "text", "caption", "captions", "sentence"}
SIDE_WORDS = {"source", "target", "src", "tgt", "trg"}


@dataclass(frozen=True)
class Roles:
    """Places among a table's columns."""

    languages: dict[str, list[int]]  # more than one for several references
    image: int | None  # its name
    photo: int | None  # its bytes
    box: list[int]


def open_table(
    path: Path, named: dict[str, list[str]], other_language: str
) -> tuple[Table, list[str]]:
    """With any warnings. Visual Genome's files do not say what `other_language` is."""
    kind = table_files.format_of(path)
    if kind in table_files.NAMING_THEIR_COLUMNS:
        return table_files.NAMING_THEIR_COLUMNS[kind](path), []
    rows = table_files.IN_ROWS[kind](path)
    if rows and named and all(name.isdecimal() for names in named.values() for name in names):
        first = rows[0][1]
        table = table_files.from_rows(path, rows, [str(n) for n in range(1, len(first) + 1)])
        is_header = sum(_language(cell) in named or cell in SIDE_WORDS for cell in first) > 1
        warning = "the first line is read as a sentence, since `columns` gives numbers, not names."
        return table, [warning] * is_header
    if not table_corpus.is_visual_genome(rows):
        return table_files.from_rows(path, rows), []
    mended = table_corpus.mend(rows)
    warning = f"a missing tab after the height was put back in {listed(mended)}."
    table = table_files.from_rows(path, rows, [*table_corpus.COLUMNS, other_language])
    return table, [warning] * bool(mended)


def listed(lines: list[int]) -> str:
    more = f" and {len(lines) - 5:,} more" * (len(lines) > 5)
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"


def _language(column: str) -> str:
    """`en`, `English`, `translation.en` and `caption_en` all give `en`."""
    words = [word for word in re.split(r"[\W_]+", column.lower()) if word not in TEXT_WORDS]
    return CODES.get(name := "_".join(filter(None, words)), name)


def find_roles(table: Table, languages: list[str], named: dict[str, list[str]]) -> Roles:
    """A language that has no column is left out."""
    lower = [name.lower() for name in table.names]

    def places(*names: str) -> list[int]:
        for name in names:
            if lower.count(name.lower()) > 1:
                raise InputError(f"{table.path} has two columns named '{name}'.")
        return [lower.index(name.lower()) for name in names if name.lower() in lower]

    found = {}
    for language in languages:
        alike = [name for name in table.names if _language(name) == language]
        if language not in named and len(alike) > 1 and not places(language):
            raise InputError(
                f"{table.path}: any of {', '.join(alike)} could be '{language}'. "
                f"Choose in {MANIFEST}, as in `columns: {{{language}: {alike[0]}}}`."
            )
        wanted = named.get(language, [language] if places(language) else alike)
        if chosen := places(*wanted):
            found[language] = chosen

    image = photo = None
    for name in named.get("image", IMAGE_COLUMNS):
        for place in places(name, f"{name}.path", f"{name}.bytes"):
            if table.names[place] in table.binary:
                photo = place if photo is None else photo
            elif image is None:
                image = place
    box = places(*named.get("box", BOX_COLUMNS))
    return Roles(found, image, photo, box if len(box) == len(BOX_COLUMNS) else [])


def check_training_roles(
    table: Table, roles: Roles, languages: list[str], named: dict[str, list[str]]
) -> None:
    """Other splits may lack a column, as a test set lacks its references."""
    has = _its_columns(table)
    lower = {part for name in table.names for part in (name.lower(), name.lower().split(".")[0])}
    for role, names in named.items():
        if role not in (*ROLES, *languages) and not re.fullmatch(LANGUAGE_CODE, role):
            raise InputError(
                f"{MANIFEST}: {unknown('role of a column', role, [*ROLES, *languages])}"
            )
        for name in (name for name in names if name.lower() not in lower):
            raise InputError(f"{table.path} has no column '{name}' for '{role}'. {has}")
    if "box" in named and not roles.box:
        raise InputError(f"{MANIFEST}: `box` takes four columns, for x, y, width and height.")
    for language in languages:
        if language not in roles.languages:
            raise no_column(table, language, languages, named)


def no_column(
    table: Table, language: str, languages: list[str], named: dict[str, list[str]]
) -> MissingLanguage:
    """Return the error for a table in which no column has this language."""
    found = {code for code in map(_language, table.names) if len(code) == 2 and code != "id"}
    first, second = (languages * 2)[:2]
    return MissingLanguage(
        f"{table.path} has no column for '{language}'. {_its_columns(table)} Set the key `pair`, "
        f"or name the columns in {MANIFEST}: `columns: {{{first}: source, {second}: target}}`, or "
        f"`columns: {{{first}: 1, {second}: 2}}` if no line names them.",
        found | named.keys() - ROLES,
    )


def _its_columns(table: Table) -> str:
    return f"Its columns are: {', '.join(name[:30] for name in table.names[:20])}."


def texts(table: Table, place: int) -> list[list[str]]:
    """Each cell's sentences: none if it is blank, and several if it is a list."""
    found = []
    for row, cell in enumerate(table.column(place)):
        values = [_text(item, table, row) for item in (cell if isinstance(cell, list) else [cell])]
        found.append([value for value in values if value])
    return found


def _text(value: Any, table: Table, row: int) -> str:
    if value is None or value != value:  # pandas writes a gap as NaN
        return ""
    if type(value) in (int, float):  # and an id as 17.0
        return str(value).removesuffix(".0")
    if not is_text(value):
        raise InputError(f"{table.place(row)}: {value!a:.40} is not text.")
    return " ".join(value.split())


def boxes(table: Table, places: list[int]) -> list[Box | None]:
    """None where a row's is incomplete or has no area."""
    found: list[Box | None] = []
    for row, cells in enumerate(zip(*(texts(table, place) for place in places), strict=True)):
        numbers = [" ".join(cell) for cell in cells]
        for number in numbers:
            if number and not re.fullmatch(r"-?\d{1,8}(\.\d+)?", number):
                raise InputError(f"{table.place(row)}: '{number[:40]}' is no number for a box.")
        box = tuple(round(float(number)) for number in numbers if number)
        found.append(box if len(box) == len(places) and min(box[2:]) > 0 else None)
    return found
