"""The image audit: what wrong images cost a trained model."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from mmt.data.batching import Examples
from mmt.data.corpus import Split
from mmt.fusions.retrieving import Retrieving
from mmt.support.randomness import stream
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank, derangement
from mmt.vision.sources import image_names


def can_audit(translator: Translator, split: Split) -> bool:
    if not translator.config.decoding.audit_shuffles:
        return False
    if isinstance(fusion := translator.model.fusion, Retrieving):
        return len(fusion.delivered) > 1
    return translator.needs_images and len(set(image_names(split))) > 1


@contextmanager
def wrong_images(
    translator: Translator, split: Split, images: Bank | None, shuffle: int | None
) -> Iterator[Examples]:
    """The split with the images deranged or, when `shuffle` is None, all made the mean image.

    A retrieving fusion still ranks the real pool, and is handed the wrong rows of it.
    """
    fusion = translator.model.fusion
    if not isinstance(fusion, Retrieving):
        assert images is not None
        wrong = _spoiled(images, image_names(split), translator, shuffle)
        yield translator.examples(split.source, split.target, wrong)
        return
    right, pool = fusion.delivered, Bank.of(fusion.pool.delivered)
    wrong = _spoiled(pool, list(map(str, range(len(pool)))), translator, shuffle)
    fusion.delivered = torch.from_numpy(wrong.whole()).to(right.device)
    try:
        yield translator.examples(split.source, split.target)
    finally:
        fusion.delivered = right


def _spoiled(images: Bank, names: list[str], translator: Translator, shuffle: int | None) -> Bank:
    if shuffle is None:
        mean = sum(block.sum(0, keepdims=True) for block in images.blocks()) / len(images)
        return Bank.of(np.asarray(mean)).taken(np.zeros(len(images), int))
    random = stream(translator.config.system.seed, "audit", shuffle)
    return images.taken(derangement(names, random))


def awareness_p(right: np.ndarray, wrong: np.ndarray) -> float:
    """Elliott's (2018) test, here on sentence NLL: Wilcoxon for each shuffle, joined by Fisher.

    The shuffles share their sentences, so this p is too small. Verdicts do not use it.
    """
    from scipy import stats  # its import would delay the first update by a second

    costs = np.round(wrong - right, 4)  # rounding error is no evidence
    each = [stats.wilcoxon(c, alternative="greater").pvalue if c.any() else 1.0 for c in costs]
    return float(stats.combine_pvalues(np.maximum(each, 1e-300)).pvalue)
