"""Accuracy on chosen words: ambiguous ones (Lala and Specia 2018), or colours.

An image can decide only a few words of a sentence, and BLEU hardly notices them. These metrics
count just such words: the percentage of those in the reference that the translation has too.

The MLT (Multimodal Lexical Translation) dataset lists the ambiguous words. A *mask* hides words of
the source, so that a model needs the image, and a *trial* is one run of a model.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import ClassVar, NamedTuple

from mmt.data import tokenizing
from mmt.data.masking import MASK, Mask
from mmt.data.text import composed, letters, read_lines
from mmt.data.text_forms import is_tokenized, lowered
from mmt.errors import InputError
from mmt.scoring.sentence_metrics import SentenceMetric
from mmt.support.files import digest
from mmt.support.paths import split_paths

# The translations of each English colour, by language. They are stems, since colours inflect and,
# in German, join compounds. A language model wrote the lists.
STEMS = {
    "black": {"de": ["schwarz"], "fr": ["noir"], "cs": ["čern"]},
    "blue": {"de": ["blau"], "fr": ["bleu"], "cs": ["modr"]},
    "brown": {"de": ["braun"], "fr": ["marron", "brun"], "cs": ["hněd"]},
    "gray": {"de": ["grau"], "fr": ["gris"], "cs": ["šed"]},
    "green": {"de": ["grün"], "fr": ["vert"], "cs": ["zelen"]},
    "orange": {"de": ["orange"], "fr": ["orange"], "cs": ["oranžov"]},
    "pink": {"de": ["rosa", "pink"], "fr": ["rose"], "cs": ["růžov"]},
    "purple": {"de": ["lila", "violett"], "fr": ["violet", "mauve"], "cs": ["fialov"]},
    "red": {"de": ["rot"], "fr": ["rouge"], "cs": ["červen"]},
    "white": {"de": ["weiß", "weiss"], "fr": ["blanc"], "cs": ["bíl"]},
    "yellow": {"de": ["gelb"], "fr": ["jaune"], "cs": ["žlut"]},
}
STEMS["grey"] = STEMS["gray"]
SHADES = ("hell", "dunkel")  # German writes "light" and "dark" in one word with the colour.
MLT_COLUMNS = 4  # that are read: the word, its translations, the source and the target


class ExpectedWord(NamedTuple):
    """A word that a translation should have, in any of these forms."""

    forms: tuple[str, ...]
    are_stems: bool = False  # If so, any word that begins with a form counts.

    def is_in(self, sentence: str) -> bool:
        """Return whether a tokenised, lower-cased sentence has the word."""
        if self.are_stems:
            words = sentence.replace("-", " ").split()
            return any(word.startswith(self.forms) for word in words)
        return any(word in self.forms for word in sentence.split())


class WordAccuracy(SentenceMetric):
    """The percentage of the expected words that are written. Sentences with none are skipped."""

    margin = 1
    digits = 2

    def wanted(self, source: str, reference: str) -> list[ExpectedWord]:
        """Return the words that this sentence's translation should have. Subclasses say which."""
        raise NotImplementedError

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[tuple[float, float]]:
        """Return for each sentence 100 times its right words, and the number of expected ones."""
        are_raw = is_tokenized(references) is False
        hypotheses = self._as_tokens(hypotheses, are_raw)
        references = self._as_tokens(references, are_raw)
        # A metric that reads no sources may be given none.
        sources = sources or references

        scores: list[tuple[float, float]] = []
        for source, hypothesis, reference in zip(sources, hypotheses, references, strict=True):
            expected = self.wanted(source.lower(), reference)
            written = sum(word.is_in(hypothesis) for word in expected)
            scores.append((100 * written, len(expected)))
        return scores

    def _as_tokens(self, lines: list[str], are_raw: bool) -> list[str]:
        """Return lines of the target language as lower-cased tokens, so that words can be matched.

        `are_raw` says that the lines are not tokenised yet.
        """
        if are_raw:
            return [tokenizing.tokenize(line, self.languages[1] or "en") for line in lines]
        return [line.lower() for line in lines]


class Ambiguous(WordAccuracy):
    """Accuracy on the ambiguous words of some files. `ambiguous_metric` makes a subclass of it."""

    label = "ambiguous"
    reads_sources = False
    identity: ClassVar[str]  # stands for the files in the key of its cached counts
    # By the letters of the reference, so that its tokenisation does not matter.
    words: ClassVar[dict[str, list[ExpectedWord]]]

    def wanted(self, source: str, reference: str) -> list[ExpectedWord]:
        """Return the ambiguous words that the files list for this reference, if they list any."""
        return self.words.get(letters(reference), [])


def ambiguous_metric(files: str) -> type[Ambiguous]:
    """Return the metric `ambiguous:FILES`, for files of the MLT dataset that are joined by `+`.

    A row of such a file is `word | translations | source | target | image`.
    """
    if not files:
        raise InputError("Name the file of ambiguous words, as ambiguous:FILE.")
    by_reference = defaultdict(list)
    for path in split_paths(files):
        for number, line in enumerate(read_lines(path), 1):
            if not line:
                continue
            cells = [cell.strip() for cell in composed(line).lower().split(" | ")]
            if len(cells) < MLT_COLUMNS or not all(cells[:MLT_COLUMNS]):
                raise InputError(
                    f"{path}, line {number} is not `word | translation | source | target | image`."
                )
            _, translations, _, reference = cells[:MLT_COLUMNS]
            by_reference[letters(reference)].append(ExpectedWord(tuple(translations.split())))
    hashable = tuple((reference, tuple(words)) for reference, words in by_reference.items())
    return _ambiguous_class(hashable)


@cache
def _ambiguous_class(words: tuple[tuple[str, tuple[ExpectedWord, ...]], ...]) -> type[Ambiguous]:
    """Return the one class for these words, so that naming the files twice gives one metric."""
    return type("Ambiguous", (Ambiguous,), {"identity": digest(words), "words": dict(words)})


class Colors(WordAccuracy):
    """Accuracy on the colours of an English source that its reference also names."""

    label = "colors"

    def wanted(self, source: str, reference: str) -> list[ExpectedWord]:
        """Return the translation of each colour in the source, if the reference has it too."""
        return _expected_colors(source.split(), reference, self.languages[1])


def _expected_colors(words: Iterable[str], reference: str, language: str) -> list[ExpectedWord]:
    """Return the translation of each colour among these English words, if the reference has it.

    A translator may have left a colour out, and then no system should be marked down for it.
    """
    expected = []
    for color in set(words) & STEMS.keys():
        forms = []
        for stem in STEMS[color].get(language, []):
            forms += [stem, *(shade + stem for shade in SHADES)]
        translation = ExpectedWord(tuple(forms), are_stems=True)
        if translation.is_in(reference):
            expected.append(translation)
    return expected


def color_accuracy(
    sources: list[str], hypotheses: list[str], references: list[str], mask: Mask, language: str
) -> dict[str, float]:
    """Return the share of the colours hidden by a mask that are translated, and their number.

    A model can learn those only from the image. The dict's keys are those of a trial's result, and
    the share is from 0 to 1, unlike the metrics above. A colour counts only if `STEMS` has it in
    this language and the reference translates it. The dict is empty if no colour counts.

    The lines are split at spaces and matched as they are, so they must be lower-cased tokens.
    """
    hits = []
    for source, hypothesis, reference in zip(sources, hypotheses, references, strict=True):
        shown_words = mask.apply(source).split()
        word_pairs = zip(source.split(), shown_words, strict=True)
        hidden = [word for word, shown in word_pairs if shown == MASK]
        for color in _expected_colors(hidden, reference, language):
            hits.append(color.is_in(hypothesis))
    if not hits:
        return {}
    return {"color_accuracy": sum(hits) / len(hits), "color_words": len(hits)}


def color_accuracy_of_text(
    sources: list[str],
    translations: list[str],
    references: list[str],
    is_raw: bool,
    mask: Mask,
    language: str,
) -> dict[str, float]:
    """Return `color_accuracy` for another system's text, which may be cased or raw.

    `is_raw` says whether the translations and the references are untokenised.
    """
    translation_tokens = as_color_tokens(translations, is_raw, language)
    reference_tokens = as_color_tokens(references, is_raw, language)
    return color_accuracy(lowered(sources), translation_tokens, reference_tokens, mask, language)


def as_color_tokens(lines: list[str], is_raw: bool, language: str) -> list[str]:
    """Bring translations or references into the form in which `color_accuracy` matches words.

    Raw lines are tokenised too, since a quotation mark would hide the colour word that it touches.
    """
    if is_raw:
        return [tokenizing.tokenize(line, language) for line in lines]
    return lowered(lines)
