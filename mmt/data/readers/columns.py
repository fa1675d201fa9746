"""Works out which columns of a table hold the sentences, the image and its box, and reads them.

What a column holds is its role: a language, `image` or `box`. A box is the rectangle of the photo
that a sentence describes. The role follows from the column's name, unless the user gives it under
`columns` in `corpus.yaml`. The parameter `named` is always that setting, which lists the columns of
each role. An index is a column's position in `Table.names`.

`table_corpus` calls these functions for each file of a corpus that comes as tables.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from mmt.data.manifest import MANIFEST
from mmt.data.names import CODES, Box, MissingLanguage
from mmt.data.readers import table_files, visual_genome
from mmt.data.readers.table_files import NumberedRows, TableFile
from mmt.data.text import is_text
from mmt.errors import InputError, unknown

IMAGE_COLUMNS = (  # the first of these that a table has is used
    "image",
    "img",
    "photo",
    "image_name",
    "image_file",
    "image_path",
    "img_path",
    "file_name",
    "filename",
    "image_id",
    "img_id",
    "images",
)
BOX_COLUMNS = ("x", "y", "width", "height")
OTHER_ROLES = {"image", "box"}  # besides the languages
LANGUAGE_CODE = r"(?!img$)[a-z]{2,3}(_\w+)?"
BOX_NUMBER = r"-?\d{1,8}(\.\d+)?"
# These words may stand beside the language in a column's name.
TEXT_WORDS = {"translation", "translations", "text", "caption", "captions", "sentence"}
# These words suggest that a line is a header.
SIDE_WORDS = {"source", "target", "src", "tgt", "trg"}
MOST_LISTED_LINES = 5


@dataclass(frozen=True)
class Roles:
    """The index of the column, or columns, that a table has for each role."""

    languages: dict[str, list[int]]  # more than one column for several references
    image: int | None  # the image's name
    photo: int | None  # the photo's bytes
    box: list[int]  # four columns, or none


def open_table(
    path: Path, named: dict[str, list[str]], other_language: str
) -> tuple[TableFile, list[str]]:
    """Read a table in any format, and return it with any warnings about how it was read.

    `other_language` names the last column of Visual Genome's files, which have no header.
    """
    file_format = table_files.format_of(path)
    if file_format in table_files.TABLE_READERS:
        read_table = table_files.TABLE_READERS[file_format]
        return read_table(path), []

    read_rows = table_files.ROW_READERS[file_format]
    rows = read_rows(path)
    if rows and _are_given_by_number(named):
        return _table_without_header(path, rows, named)
    if visual_genome.is_visual_genome(rows):
        return _visual_genome_table(path, rows, other_language)
    return table_files.from_rows(path, rows), []


def _are_given_by_number(named: dict[str, list[str]]) -> bool:
    """Say whether `corpus.yaml` gives every column as a number, which means there is no header."""
    for names in named.values():
        if not all(name.isdecimal() for name in names):
            return False
    return bool(named)


def _table_without_header(
    path: Path, rows: NumberedRows, named: dict[str, list[str]]
) -> tuple[TableFile, list[str]]:
    """Name the columns 1, 2 and so on. Warn if the first line looks like a header after all."""
    _, first_cells = rows[0]
    names = [str(number) for number in range(1, len(first_cells) + 1)]
    table = table_files.from_rows(path, rows, names)

    headings = [cell for cell in first_cells if _language(cell) in named or cell in SIDE_WORDS]
    if len(headings) < 2:
        return table, []
    warning = "the first line is read as a sentence, since `columns` gives numbers, not names."
    return table, [warning]


def _visual_genome_table(
    path: Path, rows: NumberedRows, other_language: str
) -> tuple[TableFile, list[str]]:
    """Name the columns of a Visual Genome file, and repair its known fault with a warning."""
    repaired_lines = visual_genome.restore_missing_tabs(rows)
    table = table_files.from_rows(path, rows, [*visual_genome.COLUMNS, other_language])
    if not repaired_lines:
        return table, []
    warning = f"a missing tab after the height was put back in {describe_lines(repaired_lines)}."
    return table, [warning]


def describe_lines(line_numbers: list[int]) -> str:
    """Return words such as `line 3` or `lines 1, 2, 3, 5, 8 and 20 more`, for a message."""
    noun = "lines" if len(line_numbers) > 1 else "line"
    listed = ", ".join(str(number) for number in line_numbers[:MOST_LISTED_LINES])
    unlisted_count = len(line_numbers) - MOST_LISTED_LINES
    if unlisted_count > 0:
        return f"{noun} {listed} and {unlisted_count:,} more"
    return f"{noun} {listed}"


def _language(column: str) -> str:
    """Return the language that a column's name suggests.

    `en`, `English`, `translation.en` and `caption_en` all give `en`.
    """
    words = re.split(r"[\W_]+", column.lower())
    name = "_".join(word for word in words if word and word not in TEXT_WORDS)
    return CODES.get(name, name)


def find_roles(table: TableFile, languages: list[str], named: dict[str, list[str]]) -> Roles:
    """Find a table's columns for each role. A language that has no column is left out."""
    by_language = {}
    for language in languages:
        indices = _language_columns(table, language, named)
        if indices:
            by_language[language] = indices

    image = None
    photo = None
    for name in named.get("image", IMAGE_COLUMNS):
        # Hugging Face stores an image as an object with the fields `path` and `bytes`.
        for index in _indices_of(table, [name, f"{name}.path", f"{name}.bytes"]):
            holds_bytes = table.names[index] in table.binary
            if holds_bytes and photo is None:
                photo = index
            elif not holds_bytes and image is None:
                image = index

    box = _indices_of(table, list(named.get("box", BOX_COLUMNS)))
    if len(box) != len(BOX_COLUMNS):
        box = []
    return Roles(by_language, image, photo, box)


def _language_columns(table: TableFile, language: str, named: dict[str, list[str]]) -> list[int]:
    """Return the columns of a language: those in `corpus.yaml`, or else the one named after it.

    The list is empty if there is no such column. If several names suggest the language, the table
    is refused, so that the user chooses.
    """
    exactly_named = _indices_of(table, [language])
    if language in named:
        return _indices_of(table, named[language])
    if exactly_named:
        return exactly_named
    candidates = [name for name in table.names if _language(name) == language]
    if len(candidates) > 1:
        raise InputError(
            f"{table.path}: any of {', '.join(candidates)} could be '{language}'. "
            f"Choose in {MANIFEST}, as in `columns: {{{language}: {candidates[0]}}}`."
        )
    return _indices_of(table, candidates)


def _indices_of(table: TableFile, names: list[str]) -> list[int]:
    """Return the index of each of these columns that the table has, whatever its case.

    A name that two columns have is refused.
    """
    table_names = [name.lower() for name in table.names]
    indices = []
    for name in names:
        if table_names.count(name.lower()) > 1:
            raise InputError(f"{table.path} has two columns named '{name}'.")
        if name.lower() in table_names:
            indices.append(table_names.index(name.lower()))
    return indices


def check_training_roles(
    table: TableFile, roles: Roles, languages: list[str], named: dict[str, list[str]]
) -> None:
    """Refuse a training table that lacks a language, or a column that `corpus.yaml` names.

    Other splits may lack a column, as a test set may lack its references.
    """
    available_names = set()
    for name in table.names:
        available_names.add(name.lower())
        available_names.add(name.lower().split(".")[0])  # `image` stands for `image.path`

    known_roles = [*OTHER_ROLES, *languages]
    for role, names in named.items():
        # The manifest may name the columns of further languages, for other pairs.
        if role not in known_roles and not re.fullmatch(LANGUAGE_CODE, role):
            raise InputError(f"{MANIFEST}: {unknown('role of a column', role, known_roles)}")
        missing = [name for name in names if name.lower() not in available_names]
        if missing:
            raise InputError(
                f"{table.path} has no column '{missing[0]}' for '{role}'. {_its_columns(table)}"
            )

    if "box" in named and not roles.box:
        raise InputError(f"{MANIFEST}: `box` takes four columns, for x, y, width and height.")
    for language in languages:
        if language not in roles.languages:
            raise no_column(table, language, languages, named)


def no_column(
    table: TableFile, language: str, languages: list[str], named: dict[str, list[str]]
) -> MissingLanguage:
    """Return the error for a table in which no column has this language.

    The error lists the languages that the table does have, so that a command that was given no
    language pair can try those.
    """
    available_languages = named.keys() - OTHER_ROLES
    for name in table.names:
        code = _language(name)
        if len(code) == 2 and code != "id":  # `id` is seldom Indonesian
            available_languages.add(code)

    source = languages[0]
    target = languages[1] if len(languages) > 1 else source
    return MissingLanguage(
        f"{table.path} has no column for '{language}'. {_its_columns(table)} Set the key `pair`, "
        f"or name the columns in {MANIFEST}: `columns: {{{source}: source, {target}: target}}`, "
        f"or `columns: {{{source}: 1, {target}: 2}}` if no line names them.",
        available_languages,
    )


def _its_columns(table: TableFile) -> str:
    """Return a sentence that lists a table's columns, for an error message.

    The list is cut short, since a file without a header has whole sentences as its names.
    """
    names = [name[:30] for name in table.names[:20]]
    return f"Its columns are: {', '.join(names)}."


def texts(table: TableFile, index: int) -> list[list[str]]:
    """Return the texts in each cell of a column: none if it is blank, and several for a list."""
    texts_by_row = []
    for row, cell in enumerate(table.column(index)):
        values = cell if isinstance(cell, list) else [cell]
        cell_texts = [_as_text(value, table, row) for value in values]
        texts_by_row.append([text for text in cell_texts if text])
    return texts_by_row


def _as_text(value: object, table: TableFile, row: int) -> str:
    """Return a cell's value as text with single spaces. Refuse any that is no text or number."""
    is_nan = value != value  # pandas writes a gap as NaN
    if value is None or is_nan:
        return ""
    if type(value) in (int, float):  # but not bool, which `isinstance` would let through
        return str(value).removesuffix(".0")  # pandas writes the id 17 as 17.0
    if not is_text(value):
        raise InputError(f"{table.describe_row(row)}: {value!a:.40} is not text.")
    return " ".join(value.split())


def boxes(table: TableFile, indices: list[int]) -> list[Box | None]:
    """Return each row's box from its four columns, or None where it is incomplete or empty.

    A box is x, y, width and height, in pixels.
    """
    box_columns = [texts(table, index) for index in indices]
    row_boxes: list[Box | None] = []
    for row, cells in enumerate(zip(*box_columns, strict=True)):
        numbers = [_box_number(" ".join(cell), table, row) for cell in cells if cell]
        is_complete = len(numbers) == len(indices)
        width_and_height = numbers[2:]
        if is_complete and min(width_and_height) > 0:
            row_boxes.append(tuple(numbers))
        else:
            row_boxes.append(None)
    return row_boxes


def _box_number(text: str, table: TableFile, row: int) -> int:
    """Return one number of a box, rounded to whole pixels."""
    if not re.fullmatch(BOX_NUMBER, text):
        raise InputError(f"{table.describe_row(row)}: '{text[:40]}' is no number for a box.")
    return round(float(text))
