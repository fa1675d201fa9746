"""Tables for a paper. They need only booktabs, and are wrapped and split until they fit."""

import math
import re
from typing import NamedTuple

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
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "\n": " ",
}
# In points. The page is that of the `article` class, which is narrower than any conference's.
PAGE_WIDTH, GAP, EM, PAGE_LINES = 345, 8, 9.3, 36
KEYS_WIDTH, WIDEST = 205, 125
LONGEST_WORD = 9  # characters that any wrapped column has room for
EMS = dict.fromkeys("fijlrt.,:;()[]|'! -", 0.39) | dict.fromkeys("MWm@%", 1.03) | {"w": 0.73}


class Entry(NamedTuple):
    text: str
    is_best: bool = False
    mark: str = ""


def escaped(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def breakable(text: str, room: float = WIDEST) -> str:
    """A long word, such as a path or a signature, may break where it must."""

    def word(text: str) -> str:
        if _width(Entry(text, is_best=True)) <= room:
            return escaped(text)
        pieces = re.findall(rf"[^_=/|:]{{1,{LONGEST_WORD}}}[_=/|:]?|.", text)
        return r"\allowbreak{}".join(map(escaped, pieces))

    return " ".join(map(word, text.split()))


def _width(entry: Entry) -> float:
    """A little more than it takes in Computer Modern, which is wider than Times."""
    ems = (EMS.get(c, 0.56 if c.islower() or c.isdigit() else 0.8) for c in entry.text + entry.mark)
    return EM * sum(ems) * (1.16 if entry.is_best else 1)


def tabulars(header: list[str], rows: list[list[Entry]], keys: int) -> list[str]:
    """Each part repeats the header and the first `keys` columns."""
    if not header:
        return []
    widths = _column_widths(header, rows, keys)
    groups, room = [list[int]()], PAGE_WIDTH - sum(widths[:keys]) - GAP * (keys - 1)
    for column in range(keys, len(header)):
        if groups[-1] and sum(widths[n] + GAP for n in [*groups[-1], column]) > room:
            groups.append([])
        groups[-1].append(column)
    parts = []
    for group in groups:
        shown = [*range(keys), *group]
        head, *body = (
            [(row[n], widths[n]) for n in shown] for row in [[*map(Entry, header)], *rows]
        )
        filled = [row for row in body if not groups[1:] or any(e.text for e, _ in row[keys:])]
        parts += [_tabular(head, page) for page in _pages(filled or body)]
    return parts


def _column_widths(header: list[str], rows: list[list[Entry]], keys: int) -> list[float]:
    widths = []
    for n, title in enumerate(header):
        words = (min(_width(Entry(word)), WIDEST) for word in title.split())
        widths.append(max([*words, *(min(_width(row[n]), WIDEST) for row in rows), 1]))
    while sum(widths[:keys]) + GAP * (keys - 1) > KEYS_WIDTH:
        widths[widths.index(max(widths[:keys]))] -= 1
    return widths


Row = list[tuple[Entry, float]]  # with the width of each column


def _pages(rows: list[Row]) -> list[list[Row]]:
    pages, used = [list[Row]()], 0
    for row in rows:
        lines = max(
            1 if _width(e) <= room else math.ceil(1.4 * _width(e) / room) for e, room in row
        )
        if pages[-1] and used + lines > PAGE_LINES:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += lines
    return pages


def _tabular(head: Row, body: list[Row]) -> str:
    opening = rf"\begin{{tabular}}{{@{{}}{'l' * len(head)}@{{}}}}"
    lines = [rf"{{\small\setlength{{\tabcolsep}}{{{GAP // 2}pt}}\noindent", opening, r"\toprule"]
    lines += [_row(head, "b"), r"\midrule", *(_row(row, "t") for row in body), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}\par}"]) + "\n"


def _row(row: Row, anchor: str) -> str:
    def cell(entry: Entry, room: float) -> str:
        fits = _width(entry) <= room
        text = escaped(entry.text) if fits else breakable(entry.text, room)
        text = (rf"\textbf{{{text}}}" if entry.is_best else text) + escaped(entry.mark)
        return text if fits else rf"\parbox[{anchor}]{{{room:.0f}pt}}{{\raggedright {text}\strut}}"

    return " & ".join(cell(*each) for each in row) + r" \\"
