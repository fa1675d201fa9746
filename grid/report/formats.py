"""A table as plain text, CSV and LaTeX. Users' names stay text in each."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grid.report.latex import LATEX, Entry, tabulars
from mmt.support.console import columns

__all__ = ["LATEX", "Spread", "Table"]
NAMING = ("system", "a", "b")  # the columns that hold systems' names
KEYS = (*NAMING, "split", "metric")  # those that every part of a split table repeats
HEADING = ("a", "b", "sentences", "note")


class Spread(str):
    """The text `mean ± deviation`, which keeps its figures and its marks."""

    figures: dict[str, float | None]  # each gets a column of its own in CSV
    of: tuple[Any, str, str] | None = None  # the system, metric and split, if it may be marked
    is_best, mark = False, ""


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]

    @classmethod
    def of(cls, records: list[dict[str, Any]]) -> "Table":
        header = list(dict.fromkeys(key for record in records for key in record))
        return cls(header, [[record.get(key) for key in header] for record in records])

    def shown(self) -> list[list[str]]:
        return [list(map(_shown, row)) for row in self.rows]

    def entries(self) -> list[list[Entry]]:
        return [
            [Entry(_shown(x), getattr(x, "is_best", False), getattr(x, "mark", "")) for x in row]
            for row in self.rows
        ]

    def renamed(self, display: Callable[[str], str]) -> "Table":
        def shown(row: list[Any]) -> list[Any]:
            return [display(x) if k in NAMING else x for k, x in zip(self.header, row, strict=True)]

        return Table(self.header, list(map(shown, self.rows)))

    def sections(self) -> dict[str, "Table"]:
        """Comparisons are too wide for a page, so what their rows share becomes a heading."""
        if not set(HEADING) <= set(self.header) or not self.rows:
            return {"": self}
        found = defaultdict(list)
        for record in (dict(zip(self.header, row, strict=True)) for row in self.rows):
            a, b, sentences, note = (record.pop(name) for name in HEADING)
            found[f"{a} against {b}, on {sentences}. {note or ''}".strip()].append(record)
        return {heading: Table.of(records) for heading, records in found.items()}

    def text(self) -> str:
        return columns([self.header, *self.shown()])

    def csv(self) -> str:
        """The numbers within each `Spread` follow the other columns."""
        numbers = Table.of(
            [
                {
                    f"{name} {figure}": value
                    for name, cell in zip(self.header, row, strict=True)
                    for figure, value in getattr(cell, "figures", {}).items()
                }
                for row in self.rows
            ]
        )
        text, sides = io.StringIO(), ([t.header, *t.rows] for t in (self, numbers))
        rows = (map(_inert, [*left, *right]) for left, right in zip(*sides, strict=True))
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def latex(self) -> str:
        return "\n\\par\\bigskip\n".join(self.latex_parts())

    def latex_parts(self) -> list[str]:
        """As many tabulars as it takes for each to fit a page."""
        sections = self.sections()
        header = next(iter(sections.values())).header
        keys = next((n for n, name in enumerate(header) if name not in KEYS), 0)
        rows = [(heading, row) for heading, each in sections.items() for row in each.entries()]
        return tabulars(header, rows, max(1, keys))


def _shown(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value
