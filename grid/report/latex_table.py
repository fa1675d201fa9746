"""A `Table` as LaTeX that fits a paper at a readable size. It needs booktabs and graphicx.

LaTeX cannot tell us how wide a table is, so widths are estimated here, in points, for 10-point
Computer Modern. That is `\\small` in an 11-point paper, and it is wider than Times. A table that is
too wide first wraps its columns of text, and is then split into several, each of which repeats the
columns that name the rows. A table that is too long is split by rows.

`page.py` saves each table as a file of its own, and `paper.py` puts them all into `paper.tex`. A
`Number` is a cell that holds a score with its deviation, interval and marks of significance.
"""

import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import replace

from mmt.support import latex
from mmt.support.table import Number, Row, Table, shown

# In points, as in the style of the ACL's conferences: 7.7 cm and 16 cm.
COLUMN_WIDTH = 219
PAGE_WIDTH = 455
COLUMN_GAP = 8
NARROWEST_TEXT = 90  # a column of text is not wrapped to less
HANGING_INDENT = 8  # of the later lines of a wrapped cell
NARROWEST_TITLE = 320  # a section's title may widen a table to this, rather than wrap
LEAST_SCALE = 0.85  # a table may shrink this far, rather than be split
PAGE_LINES = 38  # which leaves room for a section's title, the header and a long caption
RAGGED_SHARE = 0.75  # of a wrapped line that its words fill, on average
LABEL_CHARACTERS = 12  # a longer label over a column of figures takes several lines
SMALL_SCALE = 0.85  # the width of `\scriptsize` text, relative to the table's own

USUAL_LETTER_WIDTH = 5.3
LETTER_WIDTHS = {
    **dict.fromkeys(" .,:;!'()[]fijlrstI-", 3.5),
    **dict.fromkeys("0123456789†‡*", 5.0),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw=+±<>&@_", 7.6),
    **dict.fromkeys("mMW%#", 9.2),
}
BOLD_WIDENING = 1.15
MARKS = str.maketrans({"†": r"\dagger ", "‡": r"\ddagger ", "*": r"{\ast}"})
MINUS_SIGN = re.compile(r"(?<![\w.])-(?=\d)")  # but not the hyphen of an exponent


def latex_table(table: Table, line_width: float = PAGE_WIDTH) -> str:
    """Return the table for a file of its own, with no float and no caption around it."""
    return "\n\\par\\bigskip\n".join(tabulars(table, line_width))


def narrowest_line(table: Table) -> float:
    """Return `COLUMN_WIDTH` if the table can fit one column of a paper, and else `PAGE_WIDTH`."""
    fits = _total(_fitted_widths(table, COLUMN_WIDTH)) <= COLUMN_WIDTH
    return COLUMN_WIDTH if fits else PAGE_WIDTH


def tabulars(table: Table, line_width: float = PAGE_WIDTH) -> list[str]:
    """Return the table as one `tabular`, or as several if it is too wide or too long for a page."""
    sources = []
    for part in _split_by_columns(table, line_width):
        widths = _fitted_widths(part, line_width)
        title_width = min(max(_total(widths), NARROWEST_TITLE), line_width)
        for rows in _split_by_rows(part, widths, title_width):
            sources.append(_tabular(replace(part, rows=rows), widths, title_width))
    return sources


# Estimating widths


def _text_width(text: str) -> float:
    """Estimate the width of a text in points, from the rough width of each letter."""
    return sum(LETTER_WIDTHS.get(letter, USUAL_LETTER_WIDTH) for letter in text)


def _cell_width(cell: object) -> float:
    """Estimate the width of a cell on one line, in the sizes that `_cell` sets its parts in."""
    if not isinstance(cell, Number):
        return _text_width(shown(cell))
    value = _text_width(cell.value_text) * (BOLD_WIDENING if cell.is_best else 1)
    return value + _text_width(cell.marks + _small_text(cell)) * SMALL_SCALE


def _small_text(number: Number) -> str:
    """Return all that follows a number in smaller type: its deviation, interval and any note."""
    deviation = f"±{number.deviation_text}" if number.deviation_text else ""
    interval = f" {number.interval_text}" if number.interval_text else ""
    beside = f" {number.beside}" if number.beside else ""
    return deviation + interval + beside


def _holds_text(table: Table, index: int) -> bool:
    """Return whether a column holds only text and no number, so that its cells may wrap."""
    return all(cell is None or isinstance(cell, str) for cell in table.cells_of(index))


def _label_lines(table: Table, index: int) -> list[str]:
    """Return a column's label, in several lines if it is long and stands over figures."""
    label = table.columns[index].label
    if _holds_text(table, index):
        return [label]
    return textwrap.wrap(label, LABEL_CHARACTERS, break_long_words=False) or [""]


def _natural_widths(table: Table) -> list[float]:
    """Estimate the width of each column if nothing wraps."""
    widths = []
    for index in range(len(table.columns)):
        of_label = map(_text_width, _label_lines(table, index))
        of_cells = map(_cell_width, table.cells_of(index))
        widths.append(max([*of_label, *of_cells]))

    # A heading that is wider than the columns under it widens the last of them.
    start = 0
    for heading, span in table.headings():
        lacking = _text_width(heading) - _total(widths[start : start + span])
        widths[start + span - 1] += max(0, lacking)
        start += span
    return widths


def _total(widths: list[float]) -> float:
    """Return the width of a table whose columns have these widths."""
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)


def _fitted_widths(table: Table, line_width: float) -> list[float]:
    """Return the columns' widths, with the widest columns of text narrowed to fit the line.

    No column is narrowed below `NARROWEST_TEXT`, so the table may still be too wide.
    """
    widths = _natural_widths(table)
    text_columns = [index for index in range(len(widths)) if _holds_text(table, index)]
    widest_text = max((widths[index] for index in text_columns), default=0)
    limit = math.floor(min(widest_text, line_width))
    while _total(widths) > line_width and limit >= NARROWEST_TEXT:
        for index in text_columns:
            widths[index] = min(widths[index], limit)
        limit -= 1
    return widths


# Splitting


def _split_by_columns(table: Table, line_width: float) -> list[Table]:
    """Split a table into parts that each fit the line, and repeat the rows' names in each.

    The names are the columns of text before the first column of numbers. A part may be a little too
    wide, since `_tabular` can shrink it.
    """
    indices = list(range(len(table.columns)))
    with_figures = [index for index in indices if not _holds_text(table, index)]
    name_columns = max(1, min(with_figures, default=1))
    names = indices[:name_columns]

    parts = [list(names)]
    for index in indices[name_columns:]:
        widened = table.with_columns([*parts[-1], index])
        is_too_wide = _total(_fitted_widths(widened, line_width)) * LEAST_SCALE > line_width
        if is_too_wide and parts[-1] != names:
            parts.append(list(names))
        parts[-1].append(index)
    return [table.with_columns(part) for part in parts]


def _split_by_rows(table: Table, widths: list[float], title_width: float) -> list[list[Row]]:
    """Split a table's rows into groups that each fit on a page."""
    pages: list[list[Row]] = [[]]
    lines_used = 0
    for row in table.rows:
        lines = max(map(_lines_taken, row.cells, widths))
        starts_section = not pages[-1] or row.section != pages[-1][-1].section
        if row.section and starts_section:
            lines += 1 + _lines_taken(row.section, title_width)
        if pages[-1] and lines_used + lines > PAGE_LINES:
            pages.append([])
            lines_used = 0
        pages[-1].append(row)
        lines_used += lines
    return pages


def _lines_taken(cell: object, width: float) -> int:
    """Estimate how many lines a cell takes in a column of this width."""
    needed = _cell_width(cell)
    if needed <= width:
        return 1
    return math.ceil(needed / (RAGGED_SHARE * width))


# Writing


def _tabular(table: Table, widths: list[float], title_width: float) -> str:
    """Return one `tabular` with columns of these widths.

    The widths are only estimates. So LaTeX measures the table in a box, and shrinks it if it is
    wider than the line.
    """
    is_column_wrapped = []
    for width, natural_width in zip(widths, _natural_widths(table), strict=True):
        is_column_wrapped.append(width < natural_width)
    column_types = ""
    for width, is_wrapped in zip(widths, is_column_wrapped, strict=True):
        column_types += f"p{{{width:.0f}pt}}" if is_wrapped else "l"

    lines = [
        rf"{{\small\setlength{{\tabcolsep}}{{{COLUMN_GAP // 2}pt}}%",
        rf"\sbox0{{\begin{{tabular}}{{@{{}}{column_types}@{{}}}}",
        r"\toprule",
        *_heading_lines(table),
        _row(_label(table, index) for index in range(len(table.columns))),
        r"\midrule",
        *_body_lines(table, is_column_wrapped, title_width),
        r"\bottomrule",
        r"\end{tabular}}%",
        r"\noindent\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\box0}\else\box0\fi\par}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    """Join cells, which are already LaTeX, into one row of a `tabular`."""
    # `\raggedright` in a row's last cell changes the meaning of the usual `\\`.
    return " & ".join(cells) + r" \tabularnewline"


def _heading_lines(table: Table) -> list[str]:
    """Return the row of headings that span columns, and the rules under them, if there are any."""
    if not table.headings():
        return []
    cells = []
    rules = ""
    start = 1
    for heading, span in table.headings():
        text = latex.escaped(heading)
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{text}}}" if span > 1 else text)
        if heading:
            rules += rf"\cmidrule(r){{{start}-{start + span - 1}}}"
        start += span
    return [_row(cells), rules]


def _label(table: Table, index: int) -> str:
    """Return a column's label, with its lines stacked if it has several."""
    lines = [latex.escaped(line) for line in _label_lines(table, index)]
    if len(lines) == 1:
        return lines[0]
    stacked = r"\\".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}l@{{}}}}{stacked}\end{{tabular}}"


def _body_lines(table: Table, is_column_wrapped: list[bool], title_width: float) -> list[str]:
    """Return the rows, each section under its title."""
    lines: list[str] = []
    for title, rows in table.sections():
        if lines:
            lines.append(r"\addlinespace")
        if title:
            lines.append(_section_title(title, len(table.columns), title_width))
        for row in rows:
            # A paper's row is about the row above it, so it does not repeat that row's name.
            cells = ["", *row.cells[1:]] if row.is_quoted else row.cells
            lines.append(_row(map(_cell, cells, is_column_wrapped)))
    return lines


def _section_title(title: str, columns: int, width: float) -> str:
    """Return a row with a section's title, which wraps so that it does not widen the table."""
    text = rf"\raggedright\itshape {latex.breakable(title)}\strut"
    box = rf"\parbox[t]{{{width:.0f}pt}}{{{text}}}"
    return _row([rf"\multicolumn{{{columns}}}{{@{{}}l@{{}}}}{{{box}}}"])


def _cell(cell: object, is_wrapped: bool) -> str:
    """Return a cell as LaTeX. A number's deviation and interval follow it in smaller type."""
    if not isinstance(cell, Number):
        if is_wrapped:
            # The indent shows where one row's text ends and the next begins.
            return (
                rf"\raggedright\hangindent{HANGING_INDENT}pt\relax {latex.breakable(shown(cell))}"
            )
        return latex.escaped(shown(cell))
    source = _with_minus_signs(cell.value_text)
    if cell.is_best:
        source = rf"\textbf{{{source}}}"
    if cell.marks:
        source += f"$^{{{cell.marks.translate(MARKS)}}}$"
    if small_text := _small_text(cell):
        source += rf"{{\scriptsize{{}}{_with_minus_signs(small_text)}}}"
    return source


def _with_minus_signs(text: str) -> str:
    """Return text with numbers in it as LaTeX, with true minus signs in place of hyphens."""
    return latex.escaped(MINUS_SIGN.sub("\N{MINUS SIGN}", text))
