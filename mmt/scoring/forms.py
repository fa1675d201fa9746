"""Translations and references that differ in case or in tokenisation."""

import re

from mmt.data import tokenizing
from mmt.data.tokenizing import looks_raw, looks_tokenized

FEW_CAPITALS, MANY_CAPITALS = 0.05, 0.2  # shares of lines
ESCAPE = re.compile(r"&(apos|quot|amp|lt|gt|#124|#91|#93);")
Changed = tuple[list[str], tuple[str, ...]]  # lines, and the steps that made them


def lowered(lines: list[str]) -> list[str]:
    return [line.lower() for line in lines]


def is_lower_case(lines: list[str]) -> bool | None:
    """None if the script has no case, or only some lines have capitals."""
    cased = [line for line in lines if line.lower() != line.upper()]
    share = sum(line != line.lower() for line in cased) / max(len(cased), 1)
    if 2 * len(cased) <= len(lines) or FEW_CAPITALS < share < MANY_CAPITALS:
        return None
    return share <= FEW_CAPITALS


def is_tokenized(lines: list[str]) -> bool | None:
    """As `looks_tokenized`, and by commas too where sentences have no final stops."""
    form = looks_tokenized(lines)
    if form is not None:
        return form
    return False if looks_raw(lines) else any(map(tokenizing.SPACED_STOP.search, lines)) or None


def in_case_of(references: list[str], lines: list[str], language: str) -> Changed:
    if not is_lower_case(references) or lines == lowered(lines):
        return lines, ()
    return [tokenizing.lower_case(line, language) for line in lines], ("lc",)


def in_tokens_of(references: list[str], lines: list[str], language: str) -> Changed:
    language, wanted, given = language or "en", is_tokenized(references), is_tokenized(lines)
    if wanted is False and given:
        return [tokenizing.detokenize(line, language) for line in lines], ("detok",)
    if not wanted or given:
        return lines, ()
    normal = (tokenizing.normalize(line, language) for line in lines)
    lines = [tokenizing.tokenize_cased(line, language) for line in normal]
    if not any(map(ESCAPE.search, references)):
        lines = list(map(tokenizing.unescaped, lines))
    return lines, ("norm", "tok")


def in_form_of(references: list[str], lines: list[str], language: str) -> Changed:
    lines, case = in_case_of(references, lines, language)
    lines, tokens = in_tokens_of(references, lines, language)
    return lines, (*case, *tokens)


def mismatches(name: str, references: list[str], systems: dict[str, list[str]]) -> list[str]:
    """Warnings, each once for all the systems that it concerns."""
    found = []
    wanted = is_tokenized(references)
    if unlike := [
        n for n, lines in systems.items() if {is_tokenized(lines), wanted} == {True, False}
    ]:
        words = ("tokenised", "raw") if wanted else ("raw", "tokenised")
        found.append(
            f"{name} looks {words[0]} but {', '.join(unlike)} {words[1]}, so `bleu`, which takes "
            "tokens as they are, will be too low. --normalize gives outputs the references' form."
        )
    wanted = is_lower_case(references)
    if unlike := [
        n for n, lines in systems.items() if {is_lower_case(lines), wanted} == {True, False}
    ]:
        words = ("lower-cased", "cased") if wanted else ("cased", "lower-cased")
        found.append(
            f"{name} is {words[0]} but {', '.join(unlike)} {words[1]}, so scores will be too low. "
            "--lowercase ignores case."
        )
    return found
