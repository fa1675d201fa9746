"""Accuracy on chosen words: ambiguous ones (Lala and Specia 2018), or colours."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import ClassVar, NamedTuple

from mmt.data import tokenizing
from mmt.data.masking import MASK, Mask
from mmt.data.text import composed, letters, read_lines
from mmt.data.text_forms import is_tokenized
from mmt.errors import InputError
from mmt.scoring.sentence_metrics import SentenceMetric
from mmt.support.files import digest
from mmt.support.paths import split_paths

# Stems, since colours inflect and, in German, join compounds. The lists are model-written.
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
SHADES = ("hell", "dunkel")


class Wanted(NamedTuple):
    """A word that a translation should have, in any of these forms."""

    forms: tuple[str, ...]
    are_stems: bool = False

    def is_in(self, sentence: str) -> bool:
        """The sentence is tokenised and lower-cased."""
        if self.are_stems:
            return any(word.startswith(self.forms) for word in sentence.replace("-", " ").split())
        return any(word in self.forms for word in sentence.split())


class WordAccuracy(SentenceMetric):
    """The percentage of the wanted words that are written. Sentences with none are skipped."""

    margin, digits = 1, 2

    def wanted(self, source: str, reference: str) -> list[Wanted]:
        raise NotImplementedError

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[tuple[float, float]]:
        sides = self._tokens(hypotheses, references), self._tokens(references, references)
        scores: list[tuple[float, float]] = []
        for source, hypothesis, reference in zip(sources or sides[1], *sides, strict=True):
            wanted = self.wanted(source.lower(), reference)
            scores.append((100 * sum(word.is_in(hypothesis) for word in wanted), len(wanted)))
        return scores

    def _tokens(self, lines: list[str], references: list[str]) -> list[str]:
        if is_tokenized(references) is False:
            return [tokenizing.tokenize(line, self.languages[1] or "en") for line in lines]
        return [line.lower() for line in lines]


class Ambiguous(WordAccuracy):
    label, reads_sources = "ambiguous", False
    identity: ClassVar[str]
    words: ClassVar[dict[str, list[Wanted]]]  # by the letters of the reference

    def wanted(self, source: str, reference: str) -> list[Wanted]:
        return self.words.get(letters(reference), [])


def ambiguous_metric(files: str) -> type[Ambiguous]:
    """From MLT's files, joined by +. A row is `word | translations | source | target | image`."""
    if not files:
        raise InputError("Name the file of ambiguous words, as ambiguous:FILE.")
    words = defaultdict(list)
    for path in split_paths(files):
        for number, line in enumerate(read_lines(path), 1):
            cells = [cell.strip() for cell in composed(line).lower().split(" | ")]
            if line and (len(cells) < 4 or not all(cells[:4])):
                raise InputError(
                    f"{path}, line {number} is not `word | translation | source | target | image`."
                )
            if line:
                words[letters(cells[3])].append(Wanted(tuple(cells[1].split())))
    return _ambiguous(tuple((key, tuple(wanted)) for key, wanted in words.items()))


@cache
def _ambiguous(words: tuple[tuple[str, tuple[Wanted, ...]], ...]) -> type[Ambiguous]:
    return type("Ambiguous", (Ambiguous,), {"identity": digest(words), "words": dict(words)})


class Colors(WordAccuracy):
    """Of the source's colours that the reference names."""

    label = "colors"

    def wanted(self, source: str, reference: str) -> list[Wanted]:
        return _colors(source.split(), reference, self.languages[1])


def _colors(words: Iterable[str], reference: str, language: str) -> list[Wanted]:
    stems = (STEMS[color].get(language, []) for color in set(words) & STEMS.keys())
    shaded = (tuple(shade + stem for shade in ("", *SHADES) for stem in forms) for forms in stems)
    return [word for forms in shaded if (word := Wanted(forms, are_stems=True)).is_in(reference)]


def color_accuracy(
    sources: list[str], hypotheses: list[str], references: list[str], mask: Mask, language: str
) -> dict[str, float]:
    """As `Colors`, from 0 to 1, over the colours that the mask hides. Empty if there are none."""
    hits = []
    for source, hypothesis, reference in zip(sources, hypotheses, references, strict=True):
        pairs = zip(source.split(), mask.apply(source).split(), strict=True)
        hidden = (word for word, shown in pairs if shown == MASK)
        hits += [word.is_in(hypothesis) for word in _colors(hidden, reference, language)]
    return {"color_accuracy": sum(hits) / len(hits), "color_words": len(hits)} if hits else {}
