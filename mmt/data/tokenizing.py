"""Raw text to Multi30k's form (lower-cased, normalised, tokenised, escaped) and back."""

from functools import cache
from typing import Any


@cache
def _moses(tool: str, language: str) -> Any:
    import sacremoses

    return getattr(sacremoses, tool)(lang=language)


def tokenize(sentence: str, language: str) -> str:
    normal = _moses("MosesPunctNormalizer", language).normalize(sentence.lower())
    return " ".join(_moses("MosesTokenizer", language).tokenize(normal))


def detokenize(sentence: str, language: str) -> str:
    return _moses("MosesDetokenizer", language).detokenize(sentence.split())


def split_characters(sentence: str) -> str:
    return " ".join("".join(sentence.split()))


def looks_tokenized(sentences: list[str]) -> bool | None:
    """Judged by the space before a final stop. None when too few sentences end in one."""
    stopped = [sentence for sentence in sentences if sentence.endswith((".", "!", "?"))]
    if 2 * len(stopped) <= len(sentences):
        return None
    return 2 * sum(sentence[-2:-1] == " " for sentence in stopped) > len(stopped)
