"""A table of text and numbers, which the terminal, the report's page, CSV and LaTeX all show.

A cell is text, a plain number, None (an empty cell) or a `Number`, which is a figure together with
its deviation, interval and marks. This module writes a table as plain text and as CSV.
`grid/report/latex_table.py` writes it as LaTeX, and the report's template as HTML.

A *system*, whose name usually starts a row, is one model and recipe of an experiment. A *figure*
here is a number, never a picture.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import mean, stdev
from typing import Any, NamedTuple

from mmt.support.console import columns as aligned_text

AGAINST = "against"  # the label of a second column that also holds the names of systems
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs text that starts so
LEADING_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?")
CsvValue = str | float | None


@dataclass(frozen=True)
class Number:
    """A figure with all that its cell shows around it. CSV gives each part its own column."""

    value: float
    digits: int = 2
    deviation: float | None = None  # the standard deviation over seeds
    marks: str = ""  # of significance, such as a dagger
    is_best: bool = False  # the best of its column, which is set in bold
    beside: str = ""  # text that follows it, such as a published figure
    factor: float = 1  # it is shown multiplied by this, as a share is shown as a percentage
    unit: str = ""
    further: Mapping[str, CsvValue] = field(default_factory=dict)  # more columns for CSV
    interval: tuple[float, float] | None = None
    is_difference: bool = False  # it then shows its sign, and so do the ends of its interval
    is_tiny: bool = False  # it may be far below 1, so `digits` counts significant digits

    @classmethod
    def of_seeds(cls, values: Sequence[float], digits: int = 2, **style: Any) -> "Number | None":
        """Return the mean and standard deviation of the seeds' values, or None if there are none.

        A single value has no deviation. `style` gives any other fields, such as `unit`.
        """
        if not values:
            return None
        deviation = stdev(values) if len(values) > 1 else None
        return cls(mean(values), digits, deviation, **style)

    @property
    def value_text(self) -> str:
        """The figure alone, rounded, with its unit."""
        sign = "+" if self.is_difference else ""
        notation = "g" if self.is_tiny else "f"
        return f"{self.factor * self.value:{sign}z,.{self.digits}{notation}}{self.unit}"

    @property
    def deviation_text(self) -> str:
        """The rounded standard deviation, or "" if there is none."""
        if self.deviation is None:
            return ""
        return f"{self.factor * self.deviation:.{self.digits}f}"

    @property
    def interval_text(self) -> str:
        """The interval in square brackets, or "" if there is none."""
        if self.interval is None:
            return ""
        sign = "+" if self.is_difference else ""
        ends = []
        for end in self.interval:
            # An end that only rounds to zero keeps its sign, which says whether zero is inside.
            shown_end = self.factor * end if end else 0.0
            ends.append(f"{shown_end:{sign}.{self.digits}f}")
        return f"[{', '.join(ends)}]"

    def __str__(self) -> str:
        deviation = f"± {self.deviation_text}" if self.deviation_text else ""
        parts = [self.value_text + self.marks, deviation, self.interval_text, self.beside]
        return " ".join(part for part in parts if part)

    def csv_parts(self) -> dict[str, CsvValue]:
        """Return the unrounded parts of the figure, each of which gets a column in CSV.

        A key is what the part adds to the column's name, such as "sd". The value itself has the key
        "".
        """
        parts: dict[str, CsvValue] = {"": self.factor * self.value}
        if self.deviation is not None:
            parts["sd"] = self.factor * self.deviation
        if self.interval is not None:
            parts["low"] = self.factor * self.interval[0]
            parts["high"] = self.factor * self.interval[1]
        if self.unit:
            parts["unit"] = self.unit
        if self.marks:
            parts["marks"] = self.marks
        return parts | dict(self.further)


class Column(NamedTuple):
    """A column's label, and the heading that it may share with its neighbours."""

    label: str
    heading: str = ""

    @property
    def name(self) -> str:
        """The heading and the label in one line, as the terminal and CSV show them."""
        return f"{self.heading} {self.label}".strip()


class Row(NamedTuple):
    """A row's cells, and the title of the section that it may share with its neighbours."""

    cells: list[Any]
    section: str = ""
    is_quoted: bool = False  # it holds a paper's figures, as printed, for the row above it


@dataclass(frozen=True)
class Table:
    """Columns and rows, with the title and the caption that a page or a paper gives them."""

    columns: list[Column]
    rows: list[Row]
    title: str = ""
    caption: str = ""

    @classmethod
    def of(
        cls, records: Iterable[Mapping[Any, Any]], title: str = "", caption: str = ""
    ) -> "Table":
        """Make a table from one dict for each row, whose keys are `Column`s or their labels.

        The columns stand in the order in which the records first name them.
        """
        records = list(records)
        keys: dict[Any, None] = {}
        for record in records:
            keys |= dict.fromkeys(record)
        columns = [key if isinstance(key, Column) else Column(key) for key in keys]

        rows = []
        for record in records:
            rows.append(Row([record.get(key) for key in keys]))
        return cls(columns, rows, title, caption)

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        return [column.name for column in self.columns]

    def cells_of(self, index: int) -> list[Any]:
        """Return one column's cells, from top to bottom."""
        return [row.cells[index] for row in self.rows]

    def numbers(self) -> list[Number]:
        """Return every `Number` in the table, so that a caption can explain just what is there."""
        numbers = []
        for row in self.rows:
            numbers += [cell for cell in row.cells if isinstance(cell, Number)]
        return numbers

    def with_columns(self, indices: Sequence[int]) -> "Table":
        """Return a table of only these columns, in this order."""
        rows = []
        for row in self.rows:
            cells = [row.cells[index] for index in indices]
            rows.append(row._replace(cells=cells))
        columns = [self.columns[index] for index in indices]
        return replace(self, columns=columns, rows=rows)

    def without_empty_columns(self) -> "Table":
        """Return the table without the columns in which no cell shows anything."""
        filled = []
        for index in range(len(self.columns)):
            if any(shown(cell) for cell in self.cells_of(index)):
                filled.append(index)
        return self.with_columns(filled)

    def with_names(self, display: Callable[[str], str]) -> "Table":
        """Return the table with each system's name replaced by what `display` makes of it.

        The names are in the first column, and in the second too if that is labelled `AGAINST`.

        The report uses this to show the names that a user chose with `--name`.
        """
        name_columns = 2 if self.names[1:2] == [AGAINST] else 1
        rows = []
        for row in self.rows:
            names = [display(name) for name in row.cells[:name_columns]]
            rows.append(row._replace(cells=names + row.cells[name_columns:]))
        return replace(self, rows=rows)

    def headings(self) -> list[tuple[str, int]]:
        """Return each heading with the number of columns under it, or [] if there is no heading.

        Neighbouring columns without a heading count as one heading, the empty one.
        """
        if not any(column.heading for column in self.columns):
            return []
        neighbours = groupby(self.columns, lambda column: column.heading)
        return [(heading, len(list(columns))) for heading, columns in neighbours]

    def sections(self) -> list[tuple[str, list[Row]]]:
        """Return each section's title with its rows. A table without sections has one, untitled."""
        neighbours = groupby(self.rows, lambda row: row.section)
        return [(title, list(rows)) for title, rows in neighbours]

    def text(self) -> str:
        """Return the table in aligned columns, for a terminal."""
        lines = [self.names]
        for row in self.rows:
            lines.append([shown(cell) for cell in row.cells])
        return aligned_text(lines)

    def csv(self) -> str:
        """Return the table as CSV, in which every figure is a bare, unrounded number.

        A column of `Number`s is followed by one for each of their other parts, such as `BLEU sd`.
        """
        csv_columns: list[list[CsvValue]] = []  # each starts with its name
        if any(row.section for row in self.rows):
            csv_columns.append(["section", *(row.section for row in self.rows)])
        for index in range(len(self.columns)):
            csv_columns += self._csv_columns(index)

        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for line in zip(*csv_columns, strict=True):
            writer.writerow(map(_safe_for_spreadsheet, line))
        return text.getvalue()

    def _csv_columns(self, index: int) -> list[list[CsvValue]]:
        """Split one column into a CSV column for each part that any of its cells has.

        Each CSV column starts with its name. A figure that is quoted from a paper is text, so it
        gives both its leading number and the text as printed.
        """
        has_numbers = any(isinstance(cell, Number) for cell in self.cells_of(index))
        parts_of_rows = []
        suffixes: dict[str, None] = {"": None}
        for row in self.rows:
            cell = row.cells[index]
            if isinstance(cell, Number):
                parts = cell.csv_parts()
            elif has_numbers and row.is_quoted and cell:
                parts = {"": leading_number(cell), "as printed": cell}
            else:
                parts = {"": cell}
            parts_of_rows.append(parts)
            suffixes |= dict.fromkeys(parts)

        csv_columns = []
        for suffix in suffixes:
            name = f"{self.columns[index].name} {suffix}".strip()
            values = [parts.get(suffix) for parts in parts_of_rows]
            csv_columns.append([name, *values])
        return csv_columns


def shown(cell: object) -> str:
    """Return the text of any cell, as the terminal, the page and LaTeX show it."""
    if cell is None:
        return ""
    if isinstance(cell, float):
        return f"{cell:.4g}"
    return str(cell)


def leading_number(printed: str) -> float | None:
    """Return the number that a paper's figure starts with, such as 41.53 of "41.53 (+0.08)".

    CSV files need it as a bare number. Return None if the text does not start with one.
    """
    match = LEADING_NUMBER.match(printed)
    if match is None:
        return None
    return float(match[0].replace(",", ""))


def _safe_for_spreadsheet(value: CsvValue) -> CsvValue:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value
