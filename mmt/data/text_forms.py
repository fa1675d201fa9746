"""The form that a text is written in (case, tokens and escapes), and bringing text into one."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from mmt.data import tokenizing
from mmt.data.tokenizing import looks_raw, looks_tokenized, sampled

FEW_CAPITALS, MANY_CAPITALS = 0.05, 0.2  # shares of lines
FEW_TOKENS = 0.02  # of a vocabulary
ESCAPES = {  # Moses's
    "&": "&amp;",
    "'": "&apos;",
    '"': "&quot;",
    "<": "&lt;",
    ">": "&gt;",
    "|": "&#124;",
    "[": "&#91;",
    "]": "&#93;",
}
SIGNS = {escape: sign for sign, escape in ESCAPES.items()}
SPECIAL_TOKEN = re.compile(r"(<unk>|<mask>)")
SIGN_OR_ESCAPE = re.compile("|".join(["<unk>", "<mask>", *SIGNS, *map(re.escape, ESCAPES)]))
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


def escaped_signs(lines: list[str]) -> dict[str, bool]:
    """For each of Moses's special signs that the text has, whether it is mostly escaped."""
    counts = Counter(SIGN_OR_ESCAPE.findall(" ".join(lines)))
    return {
        sign: counts[escape] > counts[sign]
        for sign, escape in ESCAPES.items()
        if counts[escape] or counts[sign]
    }


def with_escapes(line: str, escaped: dict[str, bool]) -> str:
    """Write each sign that `escaped` names in that way, and leave the others."""

    def written(match: re.Match[str]) -> str:
        sign = SIGNS.get(match[0], match[0])
        if sign not in escaped:
            return match[0]
        return ESCAPES[sign] if escaped[sign] else sign

    return SIGN_OR_ESCAPE.sub(written, line)


@dataclass(frozen=True)
class Form:
    """How a text is written. None stands where the text does not tell."""

    lower_case: bool | None
    has_capitals: bool  # lower-cased text may keep a few, as in placeholders
    tokenized: bool | None
    escaped: dict[str, bool]  # as `escaped_signs` gives it

    @classmethod
    def of(cls, lines: list[str]) -> Self:
        sample, has_capitals = sampled(lines), lines != lowered(lines)
        return cls(is_lower_case(sample), has_capitals, is_tokenized(sample), escaped_signs(lines))

    @classmethod
    def of_vocabulary(cls, tokens: list[str]) -> Self:
        """That of the text which a model's words or subwords were counted in."""
        few = FEW_TOKENS * len(tokens)
        capitals = sum(token != token.lower() for token in tokens)
        stopped = sum(bool(re.search(r"\w\w[,.!?]$", token)) for token in tokens)
        # Subwords cut escapes apart, so only a bare quote tells that the text had none.
        has_quotes = any("'" in token or '"' in token for token in tokens)
        escaped = dict.fromkeys("'\"", False) if has_quotes else dict.fromkeys(ESCAPES, True)
        return cls(capitals <= few, capitals > 0, stopped <= few, escaped)

    def convert(self, lines: list[str], language: str) -> Changed:
        """Bring lines of any one form into this. Case that was lost cannot be put back."""
        given, steps = Form.of(lines), list[str]()

        def apply(step: str, change: Callable[[str], str]) -> None:
            nonlocal lines
            before, lines = lines, list(map(change, lines))
            if lines != before:
                steps.append(step)

        if self.lower_case and not (self.has_capitals and given.lower_case):
            apply("lc", lambda line: tokenizing.lower_case(line, language))
        if self.tokenized and not given.tokenized:
            apply("norm.tok", lambda line: self.tokenize(line, language))
        if self.tokenized is False and given.tokenized:
            apply("detok", lambda line: tokenizing.detokenize(line, language))
        now = escaped_signs(lines)
        other = {sign: how for sign, how in self.escaped.items() if now.get(sign, how) != how}
        apply("esc" if any(other.values()) else "unesc", lambda line: with_escapes(line, other))
        return lines, tuple(steps)

    def tokenize(self, line: str, language: str) -> str:
        """Tokenise raw text, with this form's escapes. Its case stays."""
        parts = SPECIAL_TOKEN.split(tokenizing.unescaped(line))
        parts[::2] = (
            tokenizing.tokenize_cased(tokenizing.normalize(part, language), language)
            for part in parts[::2]
        )
        usual = dict.fromkeys(ESCAPES, any(self.escaped.values()))
        return with_escapes(" ".join(filter(None, parts)), usual | self.escaped)

    def is_broken_by(self, line: str) -> bool:
        """Whether one line, judged by itself, is plainly not in this tokenised form."""
        has_other_case = not self.has_capitals and line != line.lower()
        return has_other_case or looks_raw([line]) or with_escapes(line, self.escaped) != line


def has_lost_case(lines: list[str], like: list[str]) -> bool:
    """Whether the lines have far fewer capitals than chance allows, beside a cased text."""
    own, usual = (sum(x != x.lower() for x in text) / len(text) for text in (lines, like))
    return usual >= MANY_CAPITALS and own <= usual / 10 and (1 - usual) ** len(lines) < 1e-3


def detokenized_if_tokens(line: str, language: str) -> str:
    """One line, judged by itself."""
    has_spaced_stops = (line.endswith(" .") or " , " in line) and not looks_raw([line])
    is_tokens = has_spaced_stops or "&apos;" in line or "&quot;" in line
    return tokenizing.detokenize(line, language) if is_tokens else line
