"""A table as plain text, CSV and LaTeX. Users' names stay text in each."""

import csv
import io
from dataclasses import dataclass
from typing import Any

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, these two would be read as its options
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}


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

    def text(self) -> str:
        lines = [self.header, *self.shown()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def csv(self) -> str:
        text = io.StringIO()
        rows = ([_inert(value) for value in row] for row in [self.header, *self.rows])
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def latex(self) -> str:
        escapes = str.maketrans(LATEX)
        header, *rows = (
            " & ".join(value.translate(escapes) for value in row) + r" \\"
            for row in [self.header, *self.shown()]
        )
        opening = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        lines = [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"


def _shown(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
