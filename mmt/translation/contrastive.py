"""The contrastive test of CoMMuTE (Futeral et al. 2023), for a model that was trained here.

Each line of a contrastive set has an ambiguous source sentence, an image, a translation that fits
the image and one that does not. The model has a *hit* where it finds the fitting one likelier.
`images` come as a `Bank`, which has a row of features for each line.
"""

from typing import NamedTuple

import numpy as np

from mmt.data.split import Split
from mmt.data.tokenizing import looks_tokenized
from mmt.scoring.contrastive import hits_of
from mmt.translation.likelihood import likelihoods
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

SOURCE_SIDE = 0
TARGET_SIDE = 1


class Contrasts(NamedTuple):
    """The text of a contrastive set, as its files have it. It may be raw or tokenised."""

    source: list[str]
    correct: list[str]
    incorrect: list[str]

    def hits(self, translator: Translator, images: Bank | None) -> np.ndarray:
        """Return 1 for each line whose correct translation has the lower perplexity, and else 0.

        A tie gets 0.5. The mean over the lines is the model's contrastive accuracy.
        """
        is_raw = not looks_tokenized(self.source)
        source = _prepared(translator, self.source, SOURCE_SIDE, is_raw)
        correct = _prepared(translator, self.correct, TARGET_SIDE, is_raw)
        incorrect = _prepared(translator, self.incorrect, TARGET_SIDE, is_raw)
        images = translator.checked_images(images, len(source))

        right = likelihoods(translator, source, correct, images)
        wrong = likelihoods(translator, source, incorrect, images)
        return hits_of(wrong.nll / wrong.tokens - right.nll / right.tokens)


def _prepared(translator: Translator, lines: list[str], side: int, is_raw: bool) -> list[str]:
    """Bring lines into the form that the model was trained on, and refuse any that is too long."""
    prepared = [translator.prepared(line, side, is_raw) for line in lines]
    translator.check_subwords(prepared, side)
    return prepared


def is_contrastive(split: Split) -> bool:
    """Say whether a test set gives each line an incorrect translation as well as a correct one."""
    return bool(split.target) and (bool(split.incorrect) or split.is_in_pairs)


def incorrect_translations(split: Split, correct: list[str]) -> list[str]:
    """Return, for each line of a contrastive set, the translation that does not fit its image.

    CoMMuTE has a file of those. DejaVu has each source on two consecutive lines, with two images,
    so that a line's incorrect translation is the correct one of its partner.
    """
    if split.incorrect:
        return split.incorrect
    of_partners = list(correct)
    of_partners[::2] = correct[1::2]
    of_partners[1::2] = correct[::2]
    return of_partners


def contrasts_of(split: Split) -> Contrasts:
    """Return the text of a contrastive split as it was written, before any tokenising of ours."""
    # `written` holds the original source and target if we tokenised them, and is otherwise empty.
    # A file of incorrect translations is always kept as it was written.
    source, correct = split.written or (split.source, split.target or [])
    return Contrasts(source, correct, incorrect_translations(split, correct))
