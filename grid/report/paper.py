"""`paper.tex`: the methods and every table in one LaTeX file, to compile as it is and copy from.

Its page has the two columns of an ACL paper, so a table looks here as it will look there.
"""

from collections.abc import Sequence

from grid.report.latex_table import COLUMN_WIDTH, PAGE_WIDTH, narrowest_line, tabulars
from mmt.support import latex
from mmt.support.table import Table

PREAMBLE = [
    r"\documentclass[11pt,a4paper,twocolumn]{article}",
    r"\usepackage{booktabs}",
    r"\usepackage{graphicx}",
    r"\setlength{\textwidth}{16cm}\setlength{\columnsep}{0.6cm}\setlength{\oddsidemargin}{0cm}",
    r"\setlength{\textheight}{24.7cm}\setlength{\topmargin}{-1.4cm}",
    # On a page that holds only tables, they start at the top and not in the middle.
    r"\makeatletter\setlength{\@fptop}{0pt}\setlength{\@dblfptop}{0pt}\makeatother",
]
FLOATS_BETWEEN_BREAKS = 8  # LaTeX stops if too many floats are waiting for a page


def document(
    methods: str, tables: Sequence[Table] = (), appendix: Sequence[Table] = (), command: str = ""
) -> str:
    """Return the whole file: the methods, the command that ran the experiment, and the tables.

    `Report` saves it as `paper.tex`. `tables` follow the methods, each in one column if it fits
    there and else across both. The `appendix` tables come after those, on pages of one column.
    """
    lines = [r"\begin{document}", r"\raggedright\raggedbottom"]
    if methods:
        lines += [r"\section*{Methods}", latex.breakable(methods), ""]
    if command:
        lines += [r"\medskip This command runs the experiment:", ""]
        lines += [rf"{{\small{latex.code(command)}\par}}", ""]

    main_floats = []
    for table in tables:
        line_width = narrowest_line(table)
        environment = "table" if line_width == COLUMN_WIDTH else "table*"
        main_floats += _floats(table, line_width, environment)
    lines += _with_page_breaks(main_floats)

    appendix_floats: list[str] = []
    for table in appendix:
        heading = "" if appendix_floats else r"\section*{Appendix}"
        appendix_floats += _floats(table, PAGE_WIDTH, "table", heading)
    if appendix_floats:
        lines.append(r"\onecolumn\appendix")
        lines += _with_page_breaks(appendix_floats)

    body = "\n".join([*lines, r"\end{document}", ""])
    return "\n".join([*PREAMBLE, *latex.declarations(body), body])


def _floats(table: Table, line_width: float, environment: str, heading: str = "") -> list[str]:
    """Return a captioned float for each part of the table. Only the first has the whole caption.

    A `heading` goes inside the first float, or LaTeX might leave it alone on the page before.
    """
    floats: list[str] = []
    for tabular in tabulars(table, line_width):
        caption = f"{table.title}, continued." if floats else f"{table.title}. {table.caption}"
        lines = [
            rf"\begin{{{environment}}}[!htbp]" + ("" if floats else heading),
            tabular + rf"\caption{{\raggedright {latex.breakable(caption)}}}",
            rf"\end{{{environment}}}",
        ]
        floats.append("\n".join(lines))
    return floats


def _with_page_breaks(floats: list[str]) -> list[str]:
    """Put a page break after every few floats, which makes LaTeX place those that wait."""
    lines = []
    for count, source in enumerate(floats, start=1):
        lines.append(source)
        if count % FLOATS_BETWEEN_BREAKS == 0:
            lines.append(r"\clearpage")
    return lines
