"""Tables for a paper. They need only booktabs, and are wrapped and split until they fit."""

import math
import re
from itertools import groupby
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
GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi"
GREEK += " pi rho varsigma sigma tau upsilon varphi chi psi omega"
GREEK += " Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
SIGNS = "geq leq neq approx sim equiv propto infty in sum prod partial nabla oplus otimes odot"
SIGNS += " rightarrow leftarrow leftrightarrow uparrow downarrow Rightarrow ll gg ell star"
MATH = {
    **dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", GREEK.split(), strict=True)),
    **dict(zip("≥≤≠≈∼≡∝∞∈∑∏∂∇⊕⊗⊙→←↔↑↓⇒≪≫ℓ⋆", SIGNS.split(), strict=True)),
}
LATEX |= {sign: f"$\\{name}$" for sign, name in MATH.items()} | {"−": "$-$"}
# In points. The page is that of the `article` class, which is narrower than any conference's.
PAGE_WIDTH, GAP, EM, PAGE_LINES = 345, 8, 9.3, 36
KEYS_WIDTH, WIDEST, HEADING_WIDTH = 205, 125, 240
LONGEST_WORD = 9  # characters that any wrapped column has room for
EMS = dict.fromkeys("fijlrt.,:;()[]|'! -", 0.39) | dict.fromkeys("MWm@%", 1.03) | {"w": 0.73}


class Entry(NamedTuple):
    text: str
    is_best: bool = False
    mark: str = ""


def escaped(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def declarations(document: str) -> list[str]:
    """Lines for a preamble. pdfLaTeX then shows the code of a letter that it has no font for, where
    it would stop. Engines that read Unicode skip them."""
    codes = sorted(ord(sign) for sign in set(document) if not sign.isascii())
    lines = (
        rf"\ifcsname u8:\detokenize{{{chr(code)}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{code:04X}}}{{{{[U+{code:04X}]}}}}\fi"
        for code in codes
    )
    return (
        [r"\ifdefined\pdftexversion", r"\usepackage[T1]{fontenc}", *lines, r"\fi"] if codes else []
    )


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


def tabulars(header: list[str], rows: list[tuple[str, list[Entry]]], keys: int) -> list[str]:
    """Each row has its heading, if any. Each part repeats the header and `keys` columns."""
    if not header:
        return []
    widths = _column_widths(header, [row for _, row in rows], keys)
    groups, room = [list[int]()], PAGE_WIDTH - sum(widths[:keys]) - GAP * (keys - 1)
    for column in range(keys, len(header)):
        if groups[-1] and sum(widths[n] + GAP for n in [*groups[-1], column]) > room:
            groups.append([])
        groups[-1].append(column)
    parts = []
    for group in groups:
        shown = [*range(keys), *group]
        head = [(Entry(header[n]), widths[n]) for n in shown]
        body = [(heading, [(row[n], widths[n]) for n in shown]) for heading, row in rows]
        filled = [x for x in body if not groups[1:] or any(e.text for e, _ in x[1][keys:])]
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
Page = list[tuple[str, Row]]


def _pages(rows: Page) -> list[Page]:
    pages, used = [Page()], 0
    for heading, row in rows:
        lines = max(_lines(*each) for each in row)
        above = 1 + _lines(Entry(heading), HEADING_WIDTH) if heading else 0
        is_new = not pages[-1] or pages[-1][-1][0] != heading
        if pages[-1] and used + lines + above * is_new > PAGE_LINES:
            pages.append([])
            used, is_new = 0, True
        pages[-1].append((heading, row))
        used += lines + above * is_new
    return pages


def _lines(entry: Entry, room: float) -> int:
    return 1 if _width(entry) <= room else math.ceil(1.4 * _width(entry) / room)


def _tabular(head: Row, body: Page) -> str:
    opening = rf"\begin{{tabular}}{{@{{}}{'l' * len(head)}@{{}}}}"
    lines = [rf"{{\small\setlength{{\tabcolsep}}{{{GAP // 2}pt}}\noindent", opening, r"\toprule"]
    lines += [_row(head, "b"), r"\midrule"]
    for heading, rows in groupby(body, lambda each: each[0]):
        box = rf"\parbox[t]{{{HEADING_WIDTH}pt}}{{\raggedright\itshape {breakable(heading)}\strut}}"
        if heading:
            lines.append(rf"\addlinespace\multicolumn{{{len(head)}}}{{@{{}}l}}{{{box}}} \\")
        lines += [_row(row, "t") for _, row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}\par}"]) + "\n"


def _row(row: Row, anchor: str) -> str:
    def cell(entry: Entry, room: float) -> str:
        fits = _width(entry) <= room
        text = escaped(entry.text) if fits else breakable(entry.text, room)
        text = (rf"\textbf{{{text}}}" if entry.is_best else text) + escaped(entry.mark)
        return text if fits else rf"\parbox[{anchor}]{{{room:.0f}pt}}{{\raggedright {text}\strut}}"

    return " & ".join(cell(*each) for each in row) + r" \\"
