"""CoMMuTE's test (Futeral et al. 2023): given the image, is the right translation the likelier?"""

import numpy as np

from mmt.evaluation.likelihood import measure
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

TIE = 1e-5  # in nats a token; a smaller gap is rounding


def contrastive_accuracy(
    translator: Translator,
    source: list[str],
    correct: list[str],
    incorrect: list[str],
    images: Bank | None,
) -> float:
    """The percentage whose right translation has the lower perplexity. Ties count half."""
    right, wrong = (
        measure(translator, translator.examples(source, target, images))
        for target in (correct, incorrect)
    )
    gaps = wrong.nll / wrong.tokens - right.nll / right.tokens
    return float(100 * np.where(abs(gaps) < TIE, 0.5, gaps > 0).mean())
