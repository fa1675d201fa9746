"""The form that a text is written in (case, tokens and escapes), and bringing text into one."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from mmt.data import tokenizing
from mmt.data.marks import without_marks
from mmt.data.references import References
from mmt.data.text import composed
from mmt.data.tokenizing import looks_raw, looks_tokenized, runs_together, sampled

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
SPACED_DANDA = re.compile(" (?=[।॥])")  # the full stop of Indic scripts, which Moses leaves apart
# Moses puts spaces around a virama, the sign that joins two consonants. From Devanagari to Oriya a
# word seldom ends in one, so both spaces can go. From Tamil to Sinhala, many words do.
JOINING_VIRAMAS = "\u094d\u09cd\u0a4d\u0acd\u0b4d"
ENDING_VIRAMAS = "\u0bcd\u0c4d\u0ccd\u0d4d\u0dca"
VIRAMA = re.compile(f"( ?)([{JOINING_VIRAMAS}{ENDING_VIRAMAS}]) ?")
INDIC_LETTER = "[\u0900-\u0963\u0980-\u0b7f\u200c\u200d]"
SPACED_VIRAMA = re.compile(f" ([{JOINING_VIRAMAS}])(?: (?={INDIC_LETTER}))?")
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


def has_spaced_viramas(lines: list[str]) -> bool | None:
    """Whether most viramas stand apart from their words. None if the text has none."""
    spaces = [space for space, _ in VIRAMA.findall("\n".join(lines))]
    return 2 * spaces.count(" ") > len(spaces) if spaces else None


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
    spaced_viramas: bool | None = None

    @classmethod
    def of(cls, lines: list[str]) -> Self:
        sample, has_capitals = sampled(lines), lines != lowered(lines)
        return cls(
            is_lower_case(sample),
            has_capitals,
            is_tokenized(sample),
            escaped_signs(lines),
            has_spaced_viramas(sample),
        )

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

        if given.spaced_viramas and self.spaced_viramas is False:
            apply("unvirama", lambda line: SPACED_VIRAMA.sub(r"\1", line))
        if self.lower_case and not (self.has_capitals and given.lower_case):
            apply("lc", lambda line: tokenizing.lower_case(line, language))
        if self.tokenized and not given.tokenized:
            apply("norm.tok", lambda line: self.tokenize(line, language))
        if self.tokenized is False and given.tokenized:
            apply("detok", lambda line: SPACED_DANDA.sub("", tokenizing.detokenize(line, language)))
        if self.spaced_viramas and given.spaced_viramas is False:
            apply("virama", lambda line: VIRAMA.sub(r" \2 ", line).strip())
        now = escaped_signs(lines)
        other = {sign: how for sign, how in self.escaped.items() if now.get(sign, how) != how}
        if other:
            apply("esc" if any(other.values()) else "unesc", lambda line: with_escapes(line, other))
        return lines, tuple(steps)

    def tokenize(self, line: str, language: str) -> str:
        """Tokenise raw text, with this form's escapes. Its case stays."""
        usual = dict.fromkeys(ESCAPES, any(self.escaped.values()))
        return with_escapes(_moses_tokens(line, language), usual | self.escaped)

    def is_broken_by(self, line: str) -> bool:
        """Whether one line, judged by itself, is plainly not in this tokenised form."""
        has_other_case = not self.has_capitals and line != line.lower()
        return has_other_case or looks_raw([line]) or with_escapes(line, self.escaped) != line


@lru_cache(maxsize=2**15)  # an audit gets the same translation with many images
def _moses_tokens(line: str, language: str) -> str:
    """Normalise and tokenise a line as Moses does, but keep `<unk>` and `<mask>` whole."""
    parts = SPECIAL_TOKEN.split(tokenizing.unescaped(line))
    parts[::2] = (
        tokenizing.tokenize_cased(tokenizing.normalize(part, language), language)
        for part in parts[::2]
    )
    return " ".join(filter(None, parts))


def as_plain_words(lines: list[str]) -> Changed:
    """Give a system's output single spaces and composed accents, and remove its toolkit's marks."""
    return without_marks([composed(" ".join(line.split())) for line in lines])


def in_references_form(lines: list[str], references: References, language: str) -> Changed:
    """Bring a system's output into the form in which it is scored against these references.

    This serves files, audited systems and pretrained models alike, so that their scores compare.
    """
    if "char" in references.steps:
        return list(map(tokenizing.split_characters, lines)), ("char",)
    form = Form.of(references)
    # What is known of the references overrules what their text suggests.
    if "lc.norm.tok" in references.steps:
        form = replace(form, lower_case=True, tokenized=True)
    elif runs_together(references):
        form = replace(form, lower_case=None, tokenized=None)
    elif references.raw:
        form = replace(form, tokenized=False)
    return form.convert(lines, language)


def has_lost_case(lines: list[str], like: list[str]) -> bool:
    """Whether the lines have far fewer capitals than chance allows, beside a cased text."""
    lines = [line for line in lines if line]
    own, usual = (sum(x != x.lower() for x in text) / max(len(text), 1) for text in (lines, like))
    return usual >= MANY_CAPITALS and own <= usual / 10 and (1 - usual) ** len(lines) < 1e-3


def detokenized_if_tokens(line: str, language: str) -> str:
    """One line, judged by itself."""
    has_spaced_stops = (line.endswith(" .") or " , " in line) and not looks_raw([line])
    is_tokens = has_spaced_stops or "&apos;" in line or "&quot;" in line
    return tokenizing.detokenize(line, language) if is_tokens else line
