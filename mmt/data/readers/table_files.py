"""Reads TSV, CSV, JSON Lines and Parquet files into one type, a `TableFile` of named columns.

This module knows the file formats, and what spreadsheets and pandas do to them. What the columns
mean is left to the module `columns`.
"""

import csv
import io
import json
import re
import statistics
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmt.data.text import MAX_CHARACTERS, exact_lines, lines_of, open_bytes, read_text
from mmt.errors import InputError

QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
CSV_SEPARATORS = ",;\t"
PARQUET_LIST_LEVELS = re.compile(r"\.list\.(element|item)(?=\.)")
MAX_NESTING = 4  # objects within a row are opened into columns down to this depth
MOST_TITLE_ROWS = 5  # a spreadsheet may have this many rows of titles above its header
READ_BYTES = 2**20
NumberedRows = list[tuple[int, list[str]]]  # each row's line number, from 1, and its cells


@dataclass(frozen=True)
class TableFile:
    """The columns of one file. A column's values are read only when they are asked for."""

    path: Path
    names: list[str]  # that of a nested column has dots, as in translation.en
    column: Callable[[int], list[Any]]  # returns a column's values, given its index in `names`
    numbers: Sequence[int]  # of each row, as an editor shows it
    unit: str = "line"  # what those numbers count
    binary: frozenset[str] = frozenset()  # the columns that hold bytes, such as photos

    def describe_row(self, row: int) -> str:
        """Name the file and the line of a row, for a message."""
        return f"{self.path}, {self.unit} {self.numbers[row]}"


def format_of(path: Path) -> str:
    """Return a file's extension in lower case, as `tsv` for `train.TSV.gz`."""
    unpacked = Path(path.name.removesuffix(".gz"))
    return unpacked.suffix.removeprefix(".").lower()


def has_tabs(path: Path) -> bool:
    """Say whether a file's first line has a tab within it, which makes a .txt file a table."""
    try:
        with open_bytes(path) as file:
            start = file.read(MAX_CHARACTERS)
    except (OSError, EOFError, zlib.error):
        return False
    first_line, _, _ = start.lstrip().partition(b"\n")
    return b"\t" in first_line.strip()


def tab_separated(path: Path) -> NumberedRows:
    """Read a TSV file, in which each line is a row.

    Quotation marks are text, unless a program clearly added them. The `csv` module would let a
    sentence that starts with one swallow the rows after it.
    """
    rows = []
    for number, line in enumerate(exact_lines(path), 1):
        if line.strip():
            rows.append((number, line.rstrip("\r").split("\t")))
    if not _was_quoted_by_a_program(rows):
        return rows

    unquoted_rows = []
    for number, cells in rows:
        unquoted_rows.append((number, [_unquoted(cell) for cell in cells]))
    return unquoted_rows


def _was_quoted_by_a_program(rows: NumberedRows) -> bool:
    """Say whether the quotation marks in a TSV file enclose its cells and are no part of them."""
    with_quotes = []
    for _, cells in rows:
        with_quotes += [cell for cell in cells if '"' in cell]
    if not all(QUOTED_CELL.fullmatch(cell) for cell in with_quotes):
        return False
    # A spreadsheet quotes a cell for its commas or quotation marks, and R quotes every one.
    is_from_a_spreadsheet = any(re.search('[,"]', cell[1:-1]) for cell in with_quotes)
    is_from_r = len(with_quotes) > len(rows)
    return is_from_a_spreadsheet or is_from_r


def _unquoted(cell: str) -> str:
    """Remove the quotation marks that a program put around a cell, and undouble those inside it."""
    if not cell.startswith('"'):
        return cell
    return cell[1:-1].replace('""', '"')


def comma_separated(path: Path) -> NumberedRows:
    """Read a CSV file, whose separator may also be a semicolon or a tab."""
    text = read_text(path)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=_separator_of(text), strict=True)
    rows = []
    try:
        for cells in reader:
            if not _are_blank(cells):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: not CSV ({error}).") from None
    return rows


def _separator_of(text: str) -> str:
    """Return the commonest separator in the first line that has any, or else a comma.

    That need not be the file's first line, since a title above the header has no separator.
    """
    first_lines = text.split("\n", MOST_TITLE_ROWS + 1)[: MOST_TITLE_ROWS + 1]
    for line in first_lines:
        if any(separator in line for separator in CSV_SEPARATORS):
            return max(CSV_SEPARATORS, key=line.count)
    return ","


def _are_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def from_rows(path: Path, rows: NumberedRows, names: list[str] | None = None) -> TableFile:
    """Make a table of the rows of a TSV or CSV file, and refuse any with too few or many cells.

    Without `names`, the first row below any title names the columns.
    """
    if names is None and rows:
        rows = _from_header_on(rows)
        _, header = rows[0]
        names = [cell.strip() for cell in header]
        # Files that were joined into one repeat the header.
        rows = [(number, cells) for number, cells in rows if cells != header]
    if not rows or not names:
        raise InputError(f"{path} has no rows below a first line that names its columns.")

    for number, cells in rows:
        if len(cells) < len(names) or not _are_blank(cells[len(names) :]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells, where the first line has "
                f"{len(names)}. A cell may be missing, or hold a separator or a line break."
            )

    def column(index: int) -> list[str]:
        return [cells[index] for _, cells in rows]

    line_numbers = [number for number, _ in rows]
    return TableFile(path, names, column, line_numbers)


def _from_header_on(rows: NumberedRows) -> NumberedRows:
    """Return the rows from the header on, without any title that a spreadsheet has above it.

    The header is the first row that fills several cells and is as wide as most rows. If none of the
    first few rows is like that, all the rows are returned.
    """
    usual_width = statistics.mode(_filled_width(cells) for _, cells in rows)
    for index, (_, cells) in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        filled_cells = [cell for cell in cells if cell.strip()]
        if len(filled_cells) > 1 and _filled_width(cells) >= usual_width:
            return rows[index:]
    return rows


def _filled_width(cells: list[str]) -> int:
    """Count the cells up to the last one that is not blank.

    A spreadsheet pads a title with empty cells, so the number of cells would not reveal it.
    """
    width = len(cells)
    while width > 0 and not cells[width - 1].strip():
        width -= 1
    return width


def json_lines(path: Path) -> TableFile:
    """Read a file with a JSON object on each line or, as some .json files have it, in one list."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        unit = "item"
        by_number = dict(enumerate(_parse_json(text, path, first_line=1), 1))
    else:
        unit = "line"
        by_number = {}
        for number, line in enumerate(lines_of(text, path), 1):
            if line.strip():
                by_number[number] = _parse_json(line, path, first_line=number)
    if not by_number:
        raise InputError(f"{path} is empty (0 lines).")

    all_names = []
    for number, value in by_number.items():
        if not isinstance(value, dict):
            raise InputError(f"{path}, {unit} {number}: not a JSON object.")
        by_number[number] = dict(_flattened(value))
        all_names += by_number[number].keys()
    names = list(dict.fromkeys(all_names))

    def column(index: int) -> list[Any]:
        return [row.get(names[index]) for row in by_number.values()]

    return TableFile(path, names, column, list(by_number), unit)


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    """Parse JSON that starts at this line of a file, or refuse it with the line at fault."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "too large or too deep")
        raise InputError(f"{path}, line {line}: not whole JSON ({cause}).") from None


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a JSON object under its column's name, such as `translation.en`."""
    for name, value in row.items():
        if isinstance(value, dict) and prefix.count(".") < MAX_NESTING:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def parquet(path: Path) -> TableFile:
    """Open a Parquet file as a table, in which each field of an object is a column too.

    Only the names of the columns are read now, since the file may hold gigabytes of photos.
    """
    from pyarrow import types

    with _opened_parquet(path) as file:
        fields = _innermost_fields(list(file.schema_arrow))
        names = [field.name for field in fields]
        row_count = file.metadata.num_rows
    if row_count <= 0:
        raise InputError(f"{path} is empty (0 rows).")

    def column(index: int) -> list[Any]:
        values = list(parquet_values(path, names[index]))
        if len(values) != row_count:
            raise InputError(f"{path} is damaged: '{names[index]}' lacks some of its rows.")
        return values

    binary_names = frozenset(
        field.name
        for field in fields
        if types.is_binary(field.type) or types.is_large_binary(field.type)
    )
    return TableFile(path, names, column, range(1, row_count + 1), "row", binary_names)


@contextmanager
def _opened_parquet(path: Path) -> Iterator[Any]:
    """Open a Parquet file, and turn any failure to read it into a message that names the file."""
    import pyarrow.parquet

    try:
        # Unbuffered, it would read all the photos of a group of rows at once.
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=READ_BYTES, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not a whole Parquet file: {cause}") from None


def _innermost_fields(fields: list[Any]) -> list[Any]:
    """Replace each of these PyArrow fields that is an object with the fields within it."""
    for _ in range(MAX_NESTING):
        inner_fields = []
        for field in fields:
            inner_fields += _fields_in(field)
        fields = inner_fields
    return fields


def _fields_in(field: Any) -> list[Any]:
    """Return the fields of an object or of a list of photos. Any other field stands for itself."""
    from pyarrow import types

    item_type = field.type.value_type if types.is_list(field.type) else field.type
    is_photo = types.is_struct(item_type) and item_type.get_field_index("bytes") >= 0
    if is_photo:
        return field.with_type(item_type).flatten()
    return field.flatten()


def parquet_values(path: Path, name: str, batch_rows: int = 2**14) -> Iterator[Any]:
    """Yield the values of one column of a Parquet file, without reading the other columns."""
    with _opened_parquet(path) as file:
        # A field in a list of photos has a longer name in the file: images.list.element.bytes.
        stored_names = {PARQUET_LIST_LEVELS.sub("", leaf.path): leaf.path for leaf in file.schema}
        stored_name = stored_names.get(name, name)
        for batch in file.iter_batches(batch_rows, columns=[stored_name], use_threads=False):
            for value in batch.to_pylist():
                yield _innermost_value(value, path)


def _innermost_value(value: Any, path: Path) -> Any:
    """Take a field's value out of the objects, and the list of one photo, that it lies in.

    PyArrow returns the column `image.path` as `{"image": {"path": "a.jpg"}}`, and this gives
    `a.jpg`. A list of several photos is refused.
    """
    if isinstance(value, dict) and len(value) == 1:
        (inner,) = value.values()
        return _innermost_value(inner, path)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        if len(value) > 1:
            raise InputError(f"{path}: a sentence has one image, not {len(value)}.")
        return _innermost_value(value[0], path)
    return value


# These formats name their own columns.
TABLE_READERS = {"parquet": parquet, "jsonl": json_lines, "json": json_lines}
# These give rows of cells, of which the first may or may not be a header.
ROW_READERS = {"tsv": tab_separated, "csv": comma_separated, "txt": tab_separated}
FORMATS = [*TABLE_READERS, *ROW_READERS]  # if a corpus comes in several, the first is read
