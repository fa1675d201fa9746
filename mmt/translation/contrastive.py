"""CoMMuTE's test (Futeral et al. 2023): given the image, is the right translation the likelier?"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmt.data.text import read_aligned
from mmt.data.tokenizing import looks_tokenized
from mmt.scoring.contrastive import hits_of
from mmt.translation.likelihood import likelihoods
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank


class Contrasts(NamedTuple):
    source: list[str]
    correct: list[str]
    incorrect: list[str]

    def hits(self, translator: Translator, images: Bank | None) -> np.ndarray:
        """The text may be raw, as CoMMuTE's is."""
        raw = not looks_tokenized(self.source)
        source, correct, incorrect = (
            [translator.prepared(line, side, raw) for line in lines]
            for side, lines in zip((0, 1, 1), self, strict=True)
        )
        for side, lines in zip((0, 1, 1), (source, correct, incorrect), strict=True):
            translator.check_subwords(lines, side)
        images = translator.checked_images(images, len(source))
        right = likelihoods(translator, source, correct, images)
        wrong = likelihoods(translator, source, incorrect, images)
        return hits_of(wrong.nll / wrong.tokens - right.nll / right.tokens)


def read_contrasts(folder: Path, pair: str) -> Contrasts:
    first, second = pair.split("-")
    names = [f"src.{first}", f"correct.{second}", f"incorrect.{second}"]
    return Contrasts(*read_aligned([folder / name for name in names]))
