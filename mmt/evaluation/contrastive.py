"""CoMMuTE's test (Futeral et al. 2023): given the image, is the right translation the likelier?"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmt.data.text import read_aligned
from mmt.data.tokenizing import looks_tokenized
from mmt.errors import InputError
from mmt.evaluation.system import TranslationSystem, as_system
from mmt.scoring.contrastive import hits_of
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
        return _hits(as_system(translator), source, correct, incorrect, images)


def read_contrasts(folder: Path, pair: str) -> Contrasts:
    first, second = pair.split("-")
    names = [f"src.{first}", f"correct.{second}", f"incorrect.{second}"]
    return Contrasts(*read_aligned([folder / name for name in names]))


def _hits(
    system: TranslationSystem,
    source: list[str],
    correct: list[str],
    incorrect: list[str],
    images: Bank | None,
) -> np.ndarray:
    right, wrong = (system.likelihoods(source, target, images) for target in (correct, incorrect))
    if right is None or wrong is None:
        raise InputError("A contrastive test needs a system that gives probabilities.")
    return hits_of(wrong.nll / wrong.tokens - right.nll / right.tokens)
