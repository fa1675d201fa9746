"""A table of text and numbers, as plain text, CSV and LaTeX. Users' names stay text in each."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import mean, stdev
from typing import Any, NamedTuple

from mmt.support import latex
from mmt.support.console import columns as aligned_text

WIDEST = 34  # characters of a LaTeX column, above which its text is wrapped
PAGE_LINES = 40


@dataclass(frozen=True)
class Number:
    """A figure as a cell shows it. CSV also gives each of its parts a column."""

    value: float
    digits: int = 2
    deviation: float | None = None
    marks: str = ""  # of significance
    is_best: bool = False
    beside: str = ""  # such as a published figure
    factor: float = 1  # that it is shown multiplied by
    unit: str = ""
    further: Mapping[str, float] = field(default_factory=dict)  # more columns for CSV

    @classmethod
    def of_seeds(cls, values: Sequence[float], digits: int = 2, **more: Any) -> "Number | None":
        """Their mean and standard deviation, if there are any."""
        deviation = stdev(values) if len(values) > 1 else None
        return cls(mean(values), digits, deviation, **more) if values else None

    @property
    def value_text(self) -> str:
        return f"{self.factor * self.value:z,.{self.digits}f}{self.unit}"

    @property
    def deviation_text(self) -> str:
        return "" if self.deviation is None else f"{self.factor * self.deviation:.{self.digits}f}"

    def __str__(self) -> str:
        deviation = self.deviation_text and f"± {self.deviation_text}"
        return " ".join(filter(None, [self.value_text + self.marks, deviation, self.beside]))


class Column(NamedTuple):
    label: str
    heading: str = ""  # which it shares with its neighbours

    @property
    def name(self) -> str:
        return f"{self.heading} {self.label}".strip()


class Row(NamedTuple):
    cells: list[Any]  # each text, a plain number, a `Number` or None
    section: str = ""  # the heading that it shares with its neighbours
    is_quoted: bool = False  # from a paper, about the row above it


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    rows: list[Row]
    title: str = ""
    caption: str = ""

    @classmethod
    def of(
        cls, records: Iterable[Mapping[Any, Any]], title: str = "", caption: str = ""
    ) -> "Table":
        """From a dict for each row. Its keys are `Column`s or their labels."""
        records = list(records)
        keys = list(dict.fromkeys(key for record in records for key in record))
        columns = [key if isinstance(key, Column) else Column(key) for key in keys]
        return cls(
            columns, [Row(list(map(record.get, keys))) for record in records], title, caption
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def with_columns(self, places: Sequence[int]) -> "Table":
        rows = [row._replace(cells=[row.cells[place] for place in places]) for row in self.rows]
        return replace(self, columns=[self.columns[place] for place in places], rows=rows)

    def without_empty_columns(self) -> "Table":
        places = range(len(self.columns))
        return self.with_columns([n for n in places if any(shown(r.cells[n]) for r in self.rows)])

    def with_names(self, display: Callable[[str], str]) -> "Table":
        """With the names of systems, which lead each row, as `display` gives them."""
        count = 2 if self.names[:2] == ["a", "b"] else 1
        rows = [
            row._replace(cells=[*map(display, row.cells[:count]), *row.cells[count:]])
            for row in self.rows
        ]
        columns = [Column("system"), Column("against")] if count == 2 else self.columns[:1]
        return replace(self, columns=[*columns, *self.columns[count:]], rows=rows)

    def headings(self) -> list[tuple[str, int]]:
        """Each with the number of columns that it spans. Empty if no column has one."""
        spans = [
            (name, len(list(spanned))) for name, spanned in groupby(c.heading for c in self.columns)
        ]
        return spans if any(name for name, _ in spans) else []

    def sections(self) -> list[tuple[str, list[Row]]]:
        return [(name, list(rows)) for name, rows in groupby(self.rows, lambda row: row.section)]

    def text(self) -> str:
        return aligned_text([self.names, *(list(map(shown, row.cells)) for row in self.rows)])

    def csv(self) -> str:
        """The parts of each `Number` follow the other columns."""
        has_sections, records = any(row.section for row in self.rows), []
        for row in self.rows:
            record: dict[str, float | None] = {}
            for name, cell in zip(self.names, row.cells, strict=True):
                if isinstance(cell, Number):
                    parts = {"mean": cell.value, "sd": cell.deviation, **cell.further}
                    record |= {f"{name} {part}": value for part, value in parts.items()}
            records.append(record)
        numbers, text = Table.of(records), io.StringIO()
        lines = [["section", *self.names, *numbers.names]]
        for row, in_numbers in zip(self.rows, numbers.rows, strict=True):
            lines.append([row.section, *row.cells, *in_numbers.cells])
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(map(_inert, line if has_sections else line[1:]) for line in lines)
        return text.getvalue()

    def latex(self) -> str:
        return "\n\\par\\bigskip\n".join(self.latex_pages())

    def latex_pages(self) -> list[str]:
        """A tabular with all the columns for each page of rows. Each shrinks to fit the line."""
        pages: list[list[Row]] = [[]]
        used = 0
        for row in self.rows:
            lines = max(math.ceil(1.2 * len(shown(cell)) / WIDEST) for cell in row.cells)
            if not pages[-1] or row.section != pages[-1][-1].section:
                lines += 2 * math.ceil(len(row.section) / (2 * WIDEST))
            if pages[-1] and used + lines > PAGE_LINES:
                pages.append([])
                used = 0
            pages[-1].append(row)
            used += lines
        return [replace(self, rows=rows)._tabular() for rows in pages]

    def _tabular(self) -> str:
        cells = zip(*(row.cells for row in self.rows), strict=True)
        wraps = [any(len(shown(cell)) > WIDEST for cell in column) for column in cells]
        lines = [*self._latex_headings(), latex.row(latex.escaped(c.label) for c in self.columns)]
        lines.append(r"\midrule")
        for number, (section, rows) in enumerate(self.sections()):
            if number:
                lines.append(r"\addlinespace")
            if section:
                lines.append(latex.section_row(section, len(self.columns)))
            for row in rows:
                own = ["", *row.cells[1:]] if row.is_quoted else row.cells
                lines.append(latex.row(map(_latex_cell, own)))
        return latex.fitted_tabular(wraps or [False] * len(self.columns), lines)

    def _latex_headings(self) -> list[str]:
        names, rules, column = [], "", 0
        for name, span in self.headings():
            names.append(rf"\multicolumn{{{span}}}{{c}}{{{latex.escaped(name)}}}")
            if name:
                rules += rf"\cmidrule(lr){{{column + 1}-{column + span}}}"
            column += span
        return [latex.row(names), rules] if names else []


def shown(cell: Any) -> str:
    return "" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula else cell


def _latex_cell(cell: Any) -> str:
    if not isinstance(cell, Number):
        return latex.breakable(shown(cell))
    value = latex.escaped(cell.value_text)
    value = rf"\textbf{{{value}}}" if cell.is_best else value
    # The marks stand over the deviation, which saves a third of the width.
    above = f"^{{{cell.marks.translate(latex.MARKS)}}}" if cell.marks else ""
    below = rf"_{{\pm {cell.deviation_text}}}" if cell.deviation_text else ""
    small = f"${above}{below}$" if above or below else ""
    return f"{value}{small} {latex.escaped(cell.beside)}".strip()
