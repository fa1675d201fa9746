"""A table in a paper's shape, with headings over its columns and rows, as CSV and as LaTeX."""

from dataclasses import dataclass, field
from itertools import groupby

from grid.report.formats import Spread, Table
from grid.report.latex import breakable, escaped

OURS = "ours"
PROSE_WIDTH = 250  # points
MARKS = str.maketrans({"†": r"\dagger ", "‡": r"\ddagger ", "*": r"{\ast}"})


@dataclass
class Box:
    """One cell."""

    value: str = ""
    deviation: str = ""
    marks: str = ""
    bracket: str = ""
    figures: dict[str, float | None] = field(default_factory=dict)  # each gets a column in CSV

    def __str__(self) -> str:
        words = self.value + self.marks, self.deviation and f"± {self.deviation}", self.bracket
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    source: str  # ours, or a paper
    boxes: list[Box]


@dataclass(frozen=True)
class Sheet:
    title: str
    caption: str
    corner: str
    columns: list[tuple[str, str]]  # each one's heading, if any, and its label
    rows: list[Row]
    is_prose: bool = False

    @property
    def has_published(self) -> bool:
        return any(row.source != OURS for row in self.rows)

    @property
    def names(self) -> list[str]:
        return [" ".join(column).strip() for column in self.columns]

    def headings(self) -> list[tuple[str, int]]:
        """Each with the number of columns that it spans."""
        spans = [(name, len([*each])) for name, each in groupby(x for x, _ in self.columns)]
        return spans if any(name for name, _ in spans) else []

    def sections(self) -> list[tuple[str, list[Row]]]:
        return [(name, [*rows]) for name, rows in groupby(self.rows, lambda row: row.section)]

    def csv(self) -> str:
        def spread(box: Box) -> Spread:
            text = Spread(box)
            text.figures = box.figures
            return text

        rows = [[x.section, x.label, x.source, *map(spread, x.boxes)] for x in self.rows]
        return Table(["section", self.corner, "source", *self.names], rows).csv()

    def latex(self) -> str:
        """It shrinks to the line if it is wider, which takes graphicx."""
        left = 1 + self.has_published
        kinds = "l" * left + (f"p{{{PROSE_WIDTH}pt}}" if self.is_prose else "l") * len(self.columns)
        lines = [
            r"{\small\setlength{\tabcolsep}{4pt}\sbox0{%",
            rf"\begin{{tabular}}{{@{{}}{kinds}@{{}}}}",
        ]
        lines += [r"\toprule", *self._latex_headings(left)]
        labels = [self.corner, *[""] * self.has_published, *(label for _, label in self.columns)]
        lines += [_line(list(map(escaped, labels))), r"\midrule"]
        for n, (section, rows) in enumerate(self.sections()):
            heading = rf"\multicolumn{{{len(labels)}}}{{@{{}}l}}{{\itshape {escaped(section)}}} \\"
            lines += [r"\addlinespace"] * bool(n) + [heading] * bool(section)
            for row in rows:
                names = [row.label * (row.source == OURS), *[row.source] * self.has_published]
                boxes = (breakable(x.value) if self.is_prose else _number(x) for x in row.boxes)
                lines.append(_line([*map(escaped, names), *boxes]))
        fitted = r"\noindent\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\box0}\else\box0\fi\par}"
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}%", fitted]) + "\n"

    def _latex_headings(self, left: int) -> list[str]:
        names, rules, column = [""] * left, "", left
        for name, span in self.headings():
            names.append(rf"\multicolumn{{{span}}}{{c}}{{{escaped(name)}}}")
            rules += rf"\cmidrule(lr){{{column + 1}-{column + span}}}"
            column += span
        return [_line(names), rules] if rules else []


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _number(box: Box) -> str:
    """The marks stand over the deviation, which saves a third of the width."""
    above = f"^{{{box.marks.translate(MARKS)}}}" * bool(box.marks)
    below = rf"_{{\pm {escaped(box.deviation)}}}" * bool(box.deviation)
    small = f"${above}{below}$" * bool(above or below)
    return f"{escaped(box.value)}{small} {escaped(box.bracket)}".strip()
