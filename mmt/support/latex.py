"""Turning any text into LaTeX that shows just that text, for the report's tables and `paper.tex`.

Systems' names, prompts and paths come from users, and may hold any character. None of them may
be run as a LaTeX command, stop the compiler or run past the margin.
"""

import re

SPECIAL_CHARACTERS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a table's row, these two would be read as options of the row above.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}
TYPOGRAPHIC_SIGNS = {
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "\N{MINUS SIGN}": "$-$",
    "“": "``",
    "”": "''",
}
# pdfLaTeX has the next two groups only in its mathematical fonts.
GREEK_LETTERS = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "ζ": "zeta",
    "η": "eta", "θ": "theta", "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "ν": "nu",
    "ξ": "xi", "π": "pi", "ρ": "rho", "ς": "varsigma", "σ": "sigma", "τ": "tau", "υ": "upsilon",
    "φ": "varphi", "χ": "chi", "ψ": "psi", "ω": "omega", "Γ": "Gamma", "Δ": "Delta",
    "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma", "Υ": "Upsilon", "Φ": "Phi",
    "Ψ": "Psi", "Ω": "Omega",
}  # fmt: skip
MATH_SIGNS = {
    "≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "∼": "sim", "≡": "equiv", "∝": "propto",
    "∞": "infty", "∈": "in", "∑": "sum", "∏": "prod", "∂": "partial", "∇": "nabla", "⊕": "oplus",
    "⊗": "otimes", "⊙": "odot", "→": "rightarrow", "←": "leftarrow", "↔": "leftrightarrow",
    "↑": "uparrow", "↓": "downarrow", "⇒": "Rightarrow", "≪": "ll", "≫": "gg", "ℓ": "ell",
    "⋆": "star",
}  # fmt: skip
IN_MATH_MODE = {symbol: f"$\\{name}$" for symbol, name in (GREEK_LETTERS | MATH_SIGNS).items()}
IN_PROSE = str.maketrans(SPECIAL_CHARACTERS | TYPOGRAPHIC_SIGNS | IN_MATH_MODE)
# A command must keep its straight quotes. The typewriter font has these at their ASCII codes.
IN_CODE = IN_PROSE | str.maketrans(
    {
        '"': r"\symbol{34}",
        "_": r"\symbol{95}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
    }
)

OPENING_QUOTE = re.compile(r'(?<![^\s(\[=])"(?=\S)')  # at the start, or after a space or bracket
HYPHEN_BEFORE_HYPHEN = re.compile("-(?=-)")
LONGEST_WHOLE_WORD = 16  # characters. A longer word may break between its pieces
WORD_PIECE = re.compile(r"[^_=/|:]{1,9}[_=/|:]?|.")  # a few characters, up to a separator


def escaped(text: str) -> str:
    """Return prose as LaTeX, with straight double quotes turned into opening and closing ones."""
    return _with_replacements(_with_curly_quotes(text), IN_PROSE)


def breakable(text: str) -> str:
    """Return `escaped` prose in which a long word, such as a path, may break over lines."""
    return _with_breaks(_with_curly_quotes(text), IN_PROSE)


def code(command: str) -> str:
    """Return a shell command in the typewriter font, with its quotes and hyphens as typed."""
    return rf"\texttt{{{_with_breaks(command, IN_CODE)}}}"


def _with_curly_quotes(text: str) -> str:
    """Replace each straight double quote, which LaTeX would print as a closing one."""
    return OPENING_QUOTE.sub("“", text).replace('"', "”")


def _with_replacements(text: str, replacements: dict[int, str]) -> str:
    """Replace each special character, and keep two hyphens from joining into a dash."""
    return HYPHEN_BEFORE_HYPHEN.sub("-{}", text.translate(replacements))


def _with_breaks(text: str, replacements: dict[int, str]) -> str:
    """Turn text into LaTeX word by word, and allow a line to end inside each long word.

    LaTeX cannot hyphenate a path or a signature, which would otherwise run past the margin.
    """
    words = []
    for word in text.split():
        pieces = WORD_PIECE.findall(word) if len(word) > LONGEST_WHOLE_WORD else [word]
        as_latex = [_with_replacements(piece, replacements) for piece in pieces]
        words.append(r"\allowbreak{}".join(as_latex))
    return " ".join(words)


def declarations(document: str) -> list[str]:
    """Return the lines that a preamble needs for the document's non-ASCII letters.

    pdfLaTeX stops at a letter that it has no font for. With these lines it prints the letter's
    code, such as [U+6A21], and goes on. Engines that read Unicode skip them.
    """
    letters = sorted(letter for letter in set(document) if not letter.isascii())
    if not letters:
        return []
    lines = [r"\ifdefined\pdftexversion", r"\usepackage[T1]{fontenc}"]
    for letter in letters:
        code_point = f"{ord(letter):04X}"
        unless_known = rf"\ifcsname u8:\detokenize{{{letter}}}\endcsname\else"
        declaration = rf"\DeclareUnicodeCharacter{{{code_point}}}{{{{[U+{code_point}]}}}}"
        lines.append(rf"{unless_known}{declaration}\fi")
    return [*lines, r"\fi"]
