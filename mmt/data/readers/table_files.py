"""Tables as named columns: TSV, CSV, JSON Lines and Parquet."""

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

QUOTED = re.compile(r'"(?:[^"]|"")*+"')
LIST_LEVELS = re.compile(r"\.list\.(element|item)(?=\.)")
MAX_NESTING = 4
MOST_TITLE_ROWS = 5
READ_BYTES = 2**20
Rows = list[tuple[int, list[str]]]  # each with its line


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]  # a nested one has dots, as in translation.en
    column: Callable[[int], list[Any]]  # by its place in `names`
    numbers: Sequence[int]  # of each row, as an editor shows it
    unit: str = "line"
    binary: frozenset[str] = frozenset()  # the columns that hold files

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[row]}"


def format_of(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix[1:].lower()


def has_tabs(path: Path) -> bool:
    try:
        with open_bytes(path) as file:
            return b"\t" in file.read(MAX_CHARACTERS).lstrip().partition(b"\n")[0].strip()
    except (OSError, EOFError, zlib.error):
        return False


def tab_separated(path: Path) -> Rows:
    """A line is a row. Quotation marks are text, unless a program clearly added them."""
    lines = (line.rstrip("\r") for line in exact_lines(path))
    rows = [(number, line.split("\t")) for number, line in enumerate(lines, 1) if line.strip()]
    quoted = [cell for _, cells in rows for cell in cells if '"' in cell]
    if not quoted or not all(map(QUOTED.fullmatch, quoted)):
        return rows
    # A spreadsheet quotes a cell for its commas or quotation marks, and R quotes every one.
    if any(re.search('[,"]', cell[1:-1]) for cell in quoted) or len(quoted) > len(rows):
        return [(number, list(map(_unquoted, cells))) for number, cells in rows]
    return rows


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def comma_separated(path: Path) -> Rows:
    text = read_text(path)
    delimiter = max(",;\t", key=lambda sign: _times_a_line(sign, text))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        return [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: not CSV ({error}).") from None


def _times_a_line(sign: str, text: str) -> int:
    """Count a separator in the first line that has any. A title above the header has none."""
    lines = text.split("\n", MOST_TITLE_ROWS + 1)[: MOST_TITLE_ROWS + 1]
    return next((line for line in lines if re.search("[,;\t]", line)), "").count(sign)


def _from_header_on(rows: Rows) -> Rows:
    """Pass over any title: the first rows, where they fill one cell or are narrower than most."""
    usual_width = statistics.mode(_filled_width(cells) for _, cells in rows)
    for place, (_, cells) in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        filled = [cell for cell in cells if cell.strip()]
        if len(filled) > 1 and _filled_width(cells) >= usual_width:
            return rows[place:]
    return rows


def _filled_width(cells: list[str]) -> int:
    """Count the cells up to the last one that is not blank."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def from_rows(path: Path, rows: Rows, names: list[str] | None = None) -> Table:
    """Without `names`, the first row below any title has them."""
    if names is None and rows:
        rows = _from_header_on(rows)
        header = rows[0][1]
        names = [cell.strip() for cell in header]
        rows = [row for row in rows if row[1] != header]  # files that were joined repeat it
    if not rows or not names:
        raise InputError(f"{path} has no rows below a first line that names its columns.")
    for number, cells in rows:
        if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells, where the first line has "
                f"{len(names)}. A cell may be missing, or hold a separator or a line break."
            )
    return Table(path, names, lambda n: [cells[n] for _, cells in rows], [n for n, _ in rows])


def json_lines(path: Path) -> Table:
    """An object a line or, as some `.json` files have it, one list of objects."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        rows, unit = dict(enumerate(_parsed(text, path, 1), 1)), "item"
    else:
        lines = enumerate(lines_of(text, path), 1)
        rows, unit = {n: _parsed(line, path, n) for n, line in lines if line.strip()}, "line"
    for number, row in rows.items():
        if not isinstance(row, dict):
            raise InputError(f"{path}, {unit} {number}: not a JSON object.")
        rows[number] = dict(_flattened(row))
    if not rows:
        raise InputError(f"{path} is empty (0 lines).")
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    return Table(path, names, lambda n: [row.get(names[n]) for row in rows.values()], [*rows], unit)


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "too large or too deep")
        raise InputError(f"{path}, line {line}: not whole JSON ({cause}).") from None


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict) and prefix.count(".") < MAX_NESTING:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@contextmanager
def _opened_parquet(path: Path) -> Iterator[Any]:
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


def parquet_values(path: Path, name: str, batch_rows: int = 2**14) -> Iterator[Any]:
    """One column, with no other read."""
    with _opened_parquet(path) as file:
        # A field in a list of photos has a longer name in the file: images.list.element.bytes.
        stored_names = {LIST_LEVELS.sub("", leaf.path): leaf.path for leaf in file.schema}
        stored_name = stored_names.get(name, name)
        for batch in file.iter_batches(batch_rows, columns=[stored_name], use_threads=False):
            for value in batch.to_pylist():
                yield _innermost(value, path)


def _innermost(value: Any, path: Path) -> Any:
    """Take a field's value out of the objects, and the list of one photo, that it lies in."""
    if isinstance(value, dict) and len(value) == 1:
        (inner,) = value.values()
        return _innermost(inner, path)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        if len(value) > 1:
            raise InputError(f"{path}: a sentence has one image, not {len(value)}.")
        return _innermost(value[0], path)
    return value


def _fields_in(field: Any) -> list[Any]:
    """Return the fields of an object or of a list of photos. Any other field stands for itself."""
    from pyarrow import types

    item = field.type.value_type if types.is_list(field.type) else field.type
    if types.is_struct(item) and item.get_field_index("bytes") >= 0:
        return field.with_type(item).flatten()
    return field.flatten()


def parquet(path: Path) -> Table:
    from pyarrow import types

    with _opened_parquet(path) as file:
        fields, count = list(file.schema_arrow), file.metadata.num_rows
        for _ in range(MAX_NESTING):
            fields = [part for field in fields for part in _fields_in(field)]
        names = [field.name for field in fields]
    if count <= 0:
        raise InputError(f"{path} is empty (0 rows).")

    def column(place: int) -> list[Any]:
        values = list(parquet_values(path, names[place]))
        if len(values) != count:
            raise InputError(f"{path} is damaged: '{names[place]}' lacks some of its rows.")
        return values

    binary = (f.name for f in fields if types.is_binary(f.type) or types.is_large_binary(f.type))
    return Table(path, names, column, range(1, count + 1), "row", frozenset(binary))


NAMING_THEIR_COLUMNS = {"parquet": parquet, "jsonl": json_lines, "json": json_lines}
IN_ROWS = {"tsv": tab_separated, "csv": comma_separated, "txt": tab_separated}
FORMATS = [*NAMING_THEIR_COLUMNS, *IN_ROWS]  # of one corpus in several, the first is read
