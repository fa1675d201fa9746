"""CoMMuTE's test (Futeral et al. 2023): given the image, is the right translation the likelier?"""

import numpy as np

from mmt.errors import InputError
from mmt.evaluation.system import TranslationSystem, as_system
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

TIE = 1e-5  # in nats a token; a smaller gap is rounding


def contrastive_accuracy(
    translator: TranslationSystem | Translator,
    source: list[str],
    correct: list[str],
    incorrect: list[str],
    images: Bank | None,
) -> float:
    """The percentage whose right translation has the lower perplexity. Ties count half."""
    system = as_system(translator)
    right, wrong = (system.likelihoods(source, target, images) for target in (correct, incorrect))
    if right is None or wrong is None:
        raise InputError("A contrastive test needs a system that gives probabilities.")
    gaps = wrong.nll / wrong.tokens - right.nll / right.tokens
    return float(100 * np.where(abs(gaps) < TIE, 0.5, gaps > 0).mean())
