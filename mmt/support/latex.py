"""Text in LaTeX, and the parts of a table. They need booktabs and graphicx."""

import re
from collections.abc import Iterable, Sequence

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
MARKS = str.maketrans({"†": r"\dagger ", "‡": r"\ddagger ", "*": r"{\ast}"})
LONGEST_WORD, PIECE = 22, 9  # characters: of a word that is kept whole, and of a longer one's parts
WRAPPED_WIDTH, SECTION_WIDTH = 160, 320  # points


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


def breakable(text: str) -> str:
    """Escaped text in which a long word, such as a path or a signature, may break."""

    def word(text: str) -> str:
        if len(text) <= LONGEST_WORD:
            return escaped(text)
        pieces = re.findall(rf"[^_=/|:]{{1,{PIECE}}}[_=/|:]?|.", text)
        return r"\allowbreak{}".join(map(escaped, pieces))

    return " ".join(map(word, text.split()))


def row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \tabularnewline"


def section_row(title: str, columns: int) -> str:
    text = rf"\parbox[t]{{{SECTION_WIDTH}pt}}{{\raggedright\itshape {breakable(title)}\strut}}"
    return row([rf"\multicolumn{{{columns}}}{{@{{}}l}}{{{text}}}"])


def fitted_tabular(wraps: Sequence[bool], lines: Iterable[str]) -> str:
    """A tabular that shrinks to the line if it is wider. `wraps` says which columns wrap."""
    kinds = "".join(f"p{{{WRAPPED_WIDTH}pt}}" if wrapped else "l" for wrapped in wraps)
    opening = [
        r"{\small\setlength{\tabcolsep}{4pt}\hbadness10000\tolerance10000\emergencystretch 8em",
        rf"\sbox0{{\begin{{tabular}}{{@{{}}{kinds}@{{}}}}",
        r"\toprule",
    ]
    closing = [
        r"\bottomrule",
        r"\end{tabular}}%",
        r"\noindent\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\box0}\else\box0\fi\par}",
    ]
    return "\n".join([*opening, *lines, *closing]) + "\n"
