"""`paper.tex`: a whole LaTeX file, to compile as it is and to copy from."""

from collections.abc import Sequence

from mmt.support.latex import breakable, declarations
from mmt.support.table import Table

PREAMBLE = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\usepackage{graphicx}"]


def document(methods: str, tables: Sequence[Table] = (), appendix: Sequence[Table] = ()) -> str:
    lines = [r"\begin{document}", r"\raggedright", r"\section*{Methods}", breakable(methods), ""]
    lines += _floats(tables)
    if appendix:
        lines += [r"\clearpage\appendix", r"\section*{Appendix}", *_floats(appendix)]
    body = "\n".join([*lines, r"\end{document}", ""])
    return "\n".join([*PREAMBLE, *declarations(body), body])


def _floats(tables: Sequence[Table]) -> list[str]:
    floats: list[str] = []
    for table in tables:
        for page, tabular in enumerate(table.latex_pages()):
            caption = breakable("Continued." if page else f"{table.title}. {table.caption}")
            floats.append(
                f"\\begin{{table}}[!htbp]\n{tabular}\\caption{{{caption}}}\n\\end{{table}}"
            )
            if len(floats) % 8 == 0:
                floats[-1] += r"\clearpage"  # LaTeX holds only so many floats
    return floats
