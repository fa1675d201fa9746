"""Accuracy on masked colour words: does the translation name the colour that was hidden?"""

from mmt.data.masking import MASK, Mask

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


def _names(sentence: str, stems: list[str]) -> bool:
    starts = tuple(shade + stem for shade in ("", *SHADES) for stem in stems)
    return any(word.startswith(starts) for word in sentence.replace("-", " ").split())


def color_accuracy(
    sources: list[str], hypotheses: list[str], references: list[str], mask: Mask, language: str
) -> dict[str, float]:
    """Over the hidden colours that the reference names. Empty where there are none."""
    hits = []
    for source, hypothesis, reference in zip(sources, hypotheses, references, strict=True):
        pairs = zip(source.split(), mask.apply(source).split(), strict=True)
        for color in {word for word, shown in pairs if shown == MASK} & STEMS.keys():
            stems = STEMS[color].get(language, [])
            if _names(reference, stems):
                hits.append(_names(hypothesis, stems))
    return {"color_accuracy": sum(hits) / len(hits), "color_words": len(hits)} if hits else {}
