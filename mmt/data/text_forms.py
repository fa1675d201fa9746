"""Recognises the form that a text is written in, and converts text from one form to another.

A form is a text's case, whether it is tokenised, and which characters it escapes as the Moses
tokeniser does (`&apos;`). BLEU compares strings, so a system's output must take its references'
form before it is scored, and a test set must take that of the training text. Each conversion names
its steps, such as `lc` for lower-casing, and a score's signature lists them.

References are the human translations that an output is scored against. A score's signature is the
line that says how the score was computed. Raw text is as people write it. A virama is the character
that joins two consonants in Indic scripts, which Moses wrongly sets apart.
"""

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

FEW_CAPITALS = 0.05  # text is lower-cased if at most this share of its lines has a capital
MANY_CAPITALS = 0.2  # and it is cased if at least this share has one
FEW_TOKENS = 0.02  # up to this share of a vocabulary, tokens with a capital or a stop are ignored
NEGLIGIBLE_CHANCE = 1e-3

ESCAPES = {  # how Moses writes each of its special characters
    "&": "&amp;",
    "'": "&apos;",
    '"': "&quot;",
    "<": "&lt;",
    ">": "&gt;",
    "|": "&#124;",
    "[": "&#91;",
    "]": "&#93;",
}
SIGNS = {escape: character for character, escape in ESCAPES.items()}
SPECIAL_TOKEN = re.compile(r"(<unk>|<mask>)")
# The special tokens come first, so that their brackets are not taken for characters.
SIGN_OR_ESCAPE = re.compile("|".join(["<unk>", "<mask>", *SIGNS, *map(re.escape, ESCAPES)]))

SPACED_DANDA = re.compile(" (?=[।॥])")  # the full stop of Indic scripts, which Moses leaves apart
# Moses puts spaces around a virama, the character that joins two consonants. From Devanagari to
# Oriya a word seldom ends in one, so both spaces can go. From Tamil to Sinhala, many words do.
JOINING_VIRAMAS = "\u094d\u09cd\u0a4d\u0acd\u0b4d"
ENDING_VIRAMAS = "\u0bcd\u0c4d\u0ccd\u0d4d\u0dca"
VIRAMA = re.compile(f"( ?)([{JOINING_VIRAMAS}{ENDING_VIRAMAS}]) ?")
INDIC_LETTER = "[\u0900-\u0963\u0980-\u0b7f\u200c\u200d]"
SPACED_VIRAMA = re.compile(f" ([{JOINING_VIRAMAS}])(?: (?={INDIC_LETTER}))?")

Changed = tuple[list[str], tuple[str, ...]]  # lines, and the names of the steps that made them


def lowered(lines: list[str]) -> list[str]:
    return [line.lower() for line in lines]


def _share_with_capitals(lines: list[str]) -> float:
    """Return the share of the lines that have a capital letter, or 0 if there are no lines."""
    count = sum(line != line.lower() for line in lines)
    return count / max(len(lines), 1)


def is_lower_case(lines: list[str]) -> bool | None:
    """Say whether a text was lower-cased.

    Return None if its script has no case, or if it has too many capitals for one answer and too few
    for the other.
    """
    lines_with_case = [line for line in lines if line.lower() != line.upper()]
    if 2 * len(lines_with_case) <= len(lines):
        return None
    share = _share_with_capitals(lines_with_case)
    if FEW_CAPITALS < share < MANY_CAPITALS:
        return None
    return share <= FEW_CAPITALS


def has_lost_case(lines: list[str], like: list[str]) -> bool:
    """Say whether the lines seem to have been lower-cased, although the text `like` is cased.

    That needs far fewer capitals than `like` has, and too many lines for that to be chance. Lost
    capitals cannot be put back, so callers must treat such a text specially.
    """
    filled_lines = [line for line in lines if line]
    share = _share_with_capitals(filled_lines)
    usual_share = _share_with_capitals(like)
    if usual_share < MANY_CAPITALS or share > usual_share / 10:
        return False
    chance_of_no_capital = (1 - usual_share) ** len(filled_lines)
    return chance_of_no_capital < NEGLIGIBLE_CHANCE


def is_tokenized(lines: list[str]) -> bool | None:
    """Say whether a text is tokenised, or return None if it has no punctuation to tell by.

    Final stops decide. Where most sentences have none, as with captions, commas count too.
    """
    by_final_stops = looks_tokenized(lines)
    if by_final_stops is not None:
        return by_final_stops
    if looks_raw(lines):
        return False
    if any(tokenizing.SPACED_STOP.search(line) for line in lines):
        return True
    return None


def has_spaced_viramas(lines: list[str]) -> bool | None:
    """Say whether most viramas stand apart from their words. Return None if the text has none."""
    spaces_before = [space for space, _ in VIRAMA.findall("\n".join(lines))]
    if not spaces_before:
        return None
    return 2 * spaces_before.count(" ") > len(spaces_before)


def escaped_signs(lines: list[str]) -> dict[str, bool]:
    """Say, for each of Moses's special characters in the text, whether it is mostly escaped."""
    counts = Counter(SIGN_OR_ESCAPE.findall(" ".join(lines)))
    is_escaped = {}
    for character, escape in ESCAPES.items():
        if counts[escape] or counts[character]:
            is_escaped[character] = counts[escape] > counts[character]
    return is_escaped


def with_escapes(line: str, escaped: dict[str, bool]) -> str:
    """Escape the characters that `escaped` marks True, and unescape those that it marks False."""

    def rewrite(match: re.Match[str]) -> str:
        as_written = match[0]
        character = SIGNS.get(as_written, as_written)
        if character not in escaped:
            return as_written
        return ESCAPES[character] if escaped[character] else character

    return SIGN_OR_ESCAPE.sub(rewrite, line)


class _Conversion:
    """A text on its way into another form, with the names of the steps that have changed it."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.steps: list[str] = []

    def apply(self, step: str, change: Callable[[str], str]) -> None:
        """Change every line, and record the step if that makes any difference."""
        changed_lines = [change(line) for line in self.lines]
        if changed_lines != self.lines:
            self.steps.append(step)
        self.lines = changed_lines


@dataclass(frozen=True)
class Form:
    """How a text is written. A field is None if the text does not tell, and is then not imposed."""

    lower_case: bool | None
    has_capitals: bool  # lower-cased text may keep a few, as in placeholders
    tokenized: bool | None
    escaped: dict[str, bool]  # as `escaped_signs` gives it
    spaced_viramas: bool | None = None

    @classmethod
    def of(cls, lines: list[str]) -> Self:
        """Recognise the form of a text, so that `convert` can bring other text into that form."""
        sample = sampled(lines)
        return cls(
            lower_case=is_lower_case(sample),
            has_capitals=lines != lowered(lines),
            tokenized=is_tokenized(sample),
            escaped=escaped_signs(lines),
            spaced_viramas=has_spaced_viramas(sample),
        )

    @classmethod
    def of_vocabulary(cls, tokens: list[str]) -> Self:
        """Recognise the form of a model's training text from its vocabulary alone.

        A saved model has no corpus with it, and must still bring new input into that form.
        """
        few = FEW_TOKENS * len(tokens)
        with_capitals = sum(token != token.lower() for token in tokens)
        with_attached_stop = sum(1 for token in tokens if re.search(r"\w\w[,.!?]$", token))
        # Subwords cut escapes apart, so only a bare quote tells that the text had none.
        has_bare_quotes = any("'" in token or '"' in token for token in tokens)
        escaped = {"'": False, '"': False} if has_bare_quotes else dict.fromkeys(ESCAPES, True)
        return cls(
            lower_case=with_capitals <= few,
            has_capitals=with_capitals > 0,
            tokenized=with_attached_stop <= few,
            escaped=escaped,
        )

    def convert(self, lines: list[str], language: str) -> Changed:
        """Bring lines of any one form into this form. Case that was lost cannot be put back.

        Return the lines, with the names of the steps that changed them.
        """
        current = Form.of(lines)
        text = _Conversion(lines)

        if current.spaced_viramas and self.spaced_viramas is False:
            text.apply("unvirama", _join_viramas)

        # Where both texts are lower-cased but for placeholders, those capitals must stay.
        keeps_its_few_capitals = self.has_capitals and current.lower_case
        if self.lower_case and not keeps_its_few_capitals:
            text.apply("lc", lambda line: tokenizing.lower_case(line, language))

        if self.tokenized and not current.tokenized:
            text.apply("norm.tok", lambda line: self.tokenize(line, language))
        if self.tokenized is False and current.tokenized:
            text.apply("detok", lambda line: _detokenize(line, language))

        if self.spaced_viramas and current.spaced_viramas is False:
            text.apply("virama", _space_viramas)

        escapes = self._escapes_unlike(text.lines)
        if escapes:
            step = "esc" if any(escapes.values()) else "unesc"
            text.apply(step, lambda line: with_escapes(line, escapes))
        return text.lines, tuple(text.steps)

    def _escapes_unlike(self, lines: list[str]) -> dict[str, bool]:
        """Return the entries of `escaped` for the characters that these lines write otherwise."""
        escaped_in_lines = escaped_signs(lines)
        unlike = {}
        for character, is_escaped in self.escaped.items():
            if character in escaped_in_lines and escaped_in_lines[character] != is_escaped:
                unlike[character] = is_escaped
        return unlike

    def tokenize(self, line: str, language: str) -> str:
        """Tokenise a raw line, with this form's escapes. Its case stays."""
        # A character that this form's text never had is escaped if any other character is.
        escapes_any = any(self.escaped.values())
        escapes = dict.fromkeys(ESCAPES, escapes_any) | self.escaped
        return with_escapes(_moses_tokens(line, language), escapes)

    def is_broken_by(self, line: str) -> bool:
        """Say whether one line, judged by itself, is plainly not in this tokenised form.

        It goes by an unexpected capital, punctuation that touches a word, or different escapes.
        A trained model uses this to decide whether an input line still needs tokenising.
        """
        if not self.has_capitals and line != line.lower():
            return True
        if looks_raw([line]):
            return True
        return with_escapes(line, self.escaped) != line


def _join_viramas(line: str) -> str:
    """Remove the spaces that Moses put around viramas, so that the words are whole again."""
    return SPACED_VIRAMA.sub(r"\1", line)


def _space_viramas(line: str) -> str:
    """Put spaces around each virama, to match a text that Moses has tokenised."""
    return VIRAMA.sub(r" \2 ", line).strip()


def _detokenize(line: str, language: str) -> str:
    """Detokenise a line as Moses does, and attach the Indic full stops that Moses leaves apart."""
    return SPACED_DANDA.sub("", tokenizing.detokenize(line, language))


@lru_cache(maxsize=2**15)  # a system often gives one translation for many images
def _moses_tokens(line: str, language: str) -> str:
    """Normalise and tokenise a line as Moses does, but keep `<unk>` and `<mask>` whole."""
    pieces = []
    for piece in SPECIAL_TOKEN.split(tokenizing.unescaped(line)):
        if not SPECIAL_TOKEN.fullmatch(piece):
            normalized = tokenizing.normalize(piece, language)
            piece = tokenizing.tokenize_cased(normalized, language)
        if piece:
            pieces.append(piece)
    return " ".join(pieces)


def as_plain_words(lines: list[str]) -> Changed:
    """Give a system's output single spaces and composed accents, and remove its toolkit's marks."""
    tidy_lines = [composed(" ".join(line.split())) for line in lines]
    return without_marks(tidy_lines)


def in_references_form(lines: list[str], references: References, language: str) -> Changed:
    """Bring a system's output into the form in which it is scored against these references.

    Output from files, from other people's systems and from pretrained models all passes through
    here, so that their scores can be compared. In the references' `steps`, "char" means that we
    split them into characters, and "lc.norm.tok" that we lower-cased and tokenised them.
    """
    if "char" in references.steps:
        return [tokenizing.split_characters(line) for line in lines], ("char",)
    form = Form.of(references)
    # What is known of the references overrules what their text suggests.
    if "lc.norm.tok" in references.steps:
        form = replace(form, lower_case=True, tokenized=True)
    elif runs_together(references):
        form = replace(form, lower_case=None, tokenized=None)
    elif references.raw:
        form = replace(form, tokenized=False)
    return form.convert(lines, language)


def detokenized_if_tokens(line: str, language: str) -> str:
    """Detokenise one line if it shows signs of being tokenised, and leave a raw line as it is.

    This serves where raw text is needed and each line must be judged alone, as with the input of a
    pretrained model or the replies of a chat model.
    """
    has_spaced_stop = line.endswith(" .") or " , " in line
    has_escape = "&apos;" in line or "&quot;" in line
    if has_escape or (has_spaced_stop and not looks_raw([line])):
        return tokenizing.detokenize(line, language)
    return line
