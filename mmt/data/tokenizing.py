"""Tokenises and detokenises text as Moses does, and guesses whether a text is tokenised.

Raw text is as people write it. Multi30k's text is lower-cased, has its punctuation normalised, and
is tokenised, so that `It's red.` becomes `it &apos;s red .`. Scores compare with published ones
only in that form.

Moses is the standard toolkit for this in machine translation, and sacremoses is its Python port. A
stop is a mark of punctuation such as `.`, `!` or `?`. Users do not say what form their files are
in, so the readers of corpora and the metrics rely on the guesses here.
"""

import re
import unicodedata
from functools import cache
from typing import Any

JOINERS = "\u200c\u200d\u00ad"  # Persian's half-space, the joiner of Indic scripts, a soft hyphen
DOTLESS_I_LANGUAGES = ("tr", "az")  # in which the lower case of I has no dot

# The letters of each language that is written without spaces between its words.
UNSPACED_SCRIPTS = {
    "zh": re.compile(r"[\u4e00-\u9fff]"),  # Chinese characters
    "ja": re.compile(r"[\u3040-\u30ff]"),  # kana
    "th": re.compile(r"[\u0e00-\u0e7f]"),
    "lo": re.compile(r"[\u0e80-\u0eff]"),
    "my": re.compile(r"[\u1000-\u109f]"),
    "km": re.compile(r"[\u1780-\u17ff]"),
}
KANA_WEIGHT = 10  # Japanese has many Chinese characters too, so a few kana must outweigh those
# Where the words of such a text are longer on average, in characters, nobody has separated them.
LONGEST_MEAN_WORD = {"zh": 4, "ja": 4}
LONGEST_MEAN_WORD_ELSEWHERE = 10

SAMPLED_LINES = 2000
ATTACHED_STOP = re.compile(r"[^\s▁][,!?।](?= |$)|[^\s▁.]\.$")  # ▁ is SentencePiece's space
SPACED_STOP = re.compile(r" [,!?।](?= |$)| \.$")


@cache
def _moses(tool: str, language: str) -> Any:
    """Return an instance of one of sacremoses's classes. It is imported late, as that is slow."""
    import sacremoses

    return getattr(sacremoses, tool)(lang=language)


@cache
def _tokenizer(language: str) -> Any:
    """Return Moses's tokeniser, changed so that it keeps words with combining marks whole.

    Moses puts spaces around every character that its tables of letters lack. They lack many vowel
    signs and accents, so it would cut the words of Hindi or Persian to pieces.
    """
    tokenizer = _moses("MosesTokenizer", language)
    not_a_letter = tokenizer.PAD_NOT_ISALNUM[0]
    tokenizer.PAD_NOT_ISALNUM = (not_a_letter, _set_apart_unless_in_word)
    return tokenizer


def _set_apart_unless_in_word(match: re.Match[str]) -> str:
    """Put spaces around the matched character, unless it is a mark that belongs to a word."""
    character = match[0]
    if match.start() > 0 and _is_mark(character):
        previous = match.string[match.start() - 1]
        if previous.isalpha() or _is_mark(previous):
            return character
    return f" {character} "


def _is_mark(character: str) -> bool:
    """Say whether a character modifies or joins letters, as an accent or a vowel sign does."""
    return character in JOINERS or unicodedata.category(character).startswith("M")


def lower_case(sentence: str, language: str) -> str:
    """Lower-case a sentence, with the dotted and the dotless I of Turkish kept apart."""
    if language in DOTLESS_I_LANGUAGES:
        sentence = sentence.replace("I", "ı")
    sentence = sentence.replace("İ", "i")  # Python would leave the dot as a character of its own
    return sentence.lower()


def normalize(sentence: str, language: str) -> str:
    """Replace typographic punctuation, such as curly quotes, with its plain form."""
    return _moses("MosesPunctNormalizer", language).normalize(sentence)


def tokenize(sentence: str, language: str) -> str:
    """Bring a raw sentence into Multi30k's form: lower-cased, normalised and tokenised."""
    lowered = lower_case(sentence, language)
    normalized = normalize(lowered, language)
    return tokenize_cased(normalized, language)


def tokenize_cased(sentence: str, language: str) -> str:
    """Tokenise a sentence but keep its case and punctuation, so that `detokenize` restores it."""
    return " ".join(_tokenizer(language).tokenize(sentence))


def detokenize(sentence: str, language: str) -> str:
    """Turn tokens back into text as people write it: `it &apos;s red .` becomes `it's red.`."""
    return _moses("MosesDetokenizer", language).detokenize(sentence.split())


def unescaped(sentence: str) -> str:
    """Turn Moses's escapes, such as `&apos;`, back into their characters."""
    return _moses("MosesDetokenizer", "en").unescape_xml(sentence)


def split_characters(sentence: str) -> str:
    """Make each character a token, for a language that has no spaces between its words."""
    characters = "".join(sentence.split())
    return " ".join(characters)


def sampled(sentences: list[str]) -> list[str]:
    """Return at most `SAMPLED_LINES` evenly spaced sentences, which suffice to judge a text by."""
    stride = len(sentences) // SAMPLED_LINES + 1
    return sentences[::stride]


def looks_tokenized(sentences: list[str]) -> bool | None:
    """Say whether most final stops have a space before them.

    Return None if no more than half of the sentences end in a stop.
    """
    with_stop = [sentence for sentence in sentences if sentence.endswith((".", "!", "?"))]
    if 2 * len(with_stop) <= len(sentences):
        return None
    spaced_count = sum(sentence[-2:-1] == " " for sentence in with_stop)
    return 2 * spaced_count > len(with_stop)


def looks_raw(sentences: list[str]) -> bool:
    """Say whether most commas and stops touch their word.

    Unlike `looks_tokenized`, this also judges captions, few of which have any punctuation.
    """
    attached_count = sum(len(ATTACHED_STOP.findall(sentence)) for sentence in sentences)
    spaced_count = sum(len(SPACED_STOP.findall(sentence)) for sentence in sentences)
    stray_count = len(sentences) / 100  # even tokenised text has some, as after abbreviations
    return attached_count > max(spaced_count, stray_count)


def unspaced_language(sentences: list[str]) -> str | None:
    """Return the language, if most of the text is in a script that has no spaces between words.

    Return None for any other text. Scoring uses this to recognise a language that was not given.
    """
    characters = "".join("".join(sentences).split())
    counts = {}
    for language, script in UNSPACED_SCRIPTS.items():
        counts[language] = len(script.findall(characters))
    if 2 * sum(counts.values()) <= len(characters):
        return None
    counts["ja"] *= KANA_WEIGHT
    return max(counts, key=lambda language: counts[language])


def runs_together(sentences: list[str]) -> bool:
    """Say whether the text's script has no spaces between words, and nobody has put them in.

    Such a text cannot be trained on or scored by its words, so callers go by its characters.
    """
    sample = [sentence for sentence in sampled(sentences) if sentence]
    language = unspaced_language(sample)
    if language is None:
        return False
    words = " ".join(sample).split()
    if len(words) == len(sample):  # no sentence has a space
        return True
    character_count = sum(len(word) for word in words)
    longest_mean = LONGEST_MEAN_WORD.get(language, LONGEST_MEAN_WORD_ELSEWHERE)
    return character_count > longest_mean * len(words)
