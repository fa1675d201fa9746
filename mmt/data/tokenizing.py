"""Raw text to Multi30k's form (lower-cased, normalised, tokenised, escaped) and back."""

import re
import unicodedata
from functools import cache
from typing import Any

JOINERS = "\u200c\u200d\u00ad"  # Persian's half-space, the joiner of Indic scripts, a soft hyphen
DOTLESS_I = ("tr", "az")
HAN, KANA = re.compile(r"[\u4e00-\u9fff]"), re.compile(r"[\u3040-\u30ff]")
UNSPACED_SCRIPTS = {
    "zh": HAN,
    "ja": KANA,
    "th": re.compile(r"[\u0e00-\u0e7f]"),
    "lo": re.compile(r"[\u0e80-\u0eff]"),
    "my": re.compile(r"[\u1000-\u109f]"),
    "km": re.compile(r"[\u1780-\u17ff]"),
}
LONGEST_USUAL_WORD = {"zh": 4, "ja": 4}  # on average, in characters
LONGEST_ELSEWHERE = 10
SAMPLED_LINES = 2000
ATTACHED_STOP = re.compile(r"[^\s▁][,!?।](?= |$)|[^\s▁.]\.$")  # ▁ is SentencePiece's space
SPACED_STOP = re.compile(r" [,!?।](?= |$)| \.$")


@cache
def _moses(tool: str, language: str) -> Any:
    import sacremoses

    return getattr(sacremoses, tool)(lang=language)


@cache
def _tokenizer(language: str) -> Any:
    """Moses sets apart whatever its tables lack, and they lack many parts of words."""
    tokenizer = _moses("MosesTokenizer", language)
    tokenizer.PAD_NOT_ISALNUM = tokenizer.PAD_NOT_ISALNUM[0], _set_apart
    return tokenizer


def _set_apart(match: re.Match[str]) -> str:
    sign, before = match[0], match.string[match.start() - 1 : match.start()]
    in_word = _is_mark(sign) and before and (before.isalpha() or _is_mark(before))
    return sign if in_word else f" {sign} "


def _is_mark(sign: str) -> bool:
    return sign in JOINERS or unicodedata.category(sign).startswith("M")


def lower_case(sentence: str, language: str) -> str:
    sentence = sentence.replace("I", "ı") if language in DOTLESS_I else sentence
    return sentence.replace("İ", "i").lower()  # Python would leave the dot as a sign of its own


def tokenize(sentence: str, language: str) -> str:
    return tokenize_cased(normalize(lower_case(sentence, language), language), language)


def normalize(sentence: str, language: str) -> str:
    return _moses("MosesPunctNormalizer", language).normalize(sentence)


def tokenize_cased(sentence: str, language: str) -> str:
    """Case and punctuation stay as they are, so that `detokenize` gives the sentence back."""
    return " ".join(_tokenizer(language).tokenize(sentence))


def detokenize(sentence: str, language: str) -> str:
    return _moses("MosesDetokenizer", language).detokenize(sentence.split())


def unescaped(sentence: str) -> str:
    return _moses("MosesDetokenizer", "en").unescape_xml(sentence)


def split_characters(sentence: str) -> str:
    return " ".join("".join(sentence.split()))


def looks_tokenized(sentences: list[str]) -> bool | None:
    """Judged by the space before a final stop. None when too few sentences end in one."""
    stopped = [sentence for sentence in sentences if sentence.endswith((".", "!", "?"))]
    if 2 * len(stopped) <= len(sentences):
        return None
    return 2 * sum(sentence[-2:-1] == " " for sentence in stopped) > len(stopped)


def looks_raw(sentences: list[str]) -> bool:
    """By commas and stops that touch their word. It also judges captions, which seldom have any."""
    attached, spaced = (
        sum(len(stop.findall(sentence)) for sentence in sentences)
        for stop in (ATTACHED_STOP, SPACED_STOP)
    )
    return attached > max(spaced, len(sentences) / 100)


def unspaced_language(sentences: list[str]) -> str | None:
    """The language, if most of the text is in a script that has no spaces between words."""
    text = "".join("".join(sentences).split())
    counts = {language: len(script.findall(text)) for language, script in UNSPACED_SCRIPTS.items()}
    if 2 * sum(counts.values()) <= len(text):
        return None
    counts["ja"] *= 10  # it is written with Chinese characters too
    return max(counts, key=counts.__getitem__)


def sampled(sentences: list[str]) -> list[str]:
    return sentences[:: len(sentences) // SAMPLED_LINES + 1]


def runs_together(sentences: list[str]) -> bool:
    """Whether the script has no spaces between words, and nobody has put them in."""
    sample = [sentence for sentence in sampled(sentences) if sentence]
    script, words = unspaced_language(sample), " ".join(sample).split()
    longest = LONGEST_USUAL_WORD.get(script or "", LONGEST_ELSEWHERE)
    are_long = sum(map(len, words)) > longest * len(words)
    return script is not None and (are_long or len(words) == len(sample))
