"""The image audit: what wrong images cost a trained model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mmt.data.corpus import Split
from mmt.evaluation.system import TranslationSystem
from mmt.support.console import say
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement
from mmt.vision.order import first_equal_rows
from mmt.vision.sources import image_names


def spoiled_images(system: TranslationSystem, split: Split, own: Bank | None) -> Iterator[Bank]:
    """Each derangement of the images that the system sees, if any, and then their mean."""
    if own is not None and split.images is None and system.protocol.shuffles:
        split = replace(split, rows=first_equal_rows(own))
    seen, protocol = system.images_seen(own, image_names(split)), system.protocol
    if seen and protocol.shuffles and len(set(seen[1])) == 1:
        say(f"{split.name} has only one image, so there is no wrong one to audit it with.")
    if seen and protocol.shuffles and len(set(seen[1])) > 1:
        for shuffle in [*range(protocol.shuffles), None]:
            yield spoiled(*seen, protocol.seed, shuffle)


def spoiled(images: Bank, names: list[str], seed: int, shuffle: int | None) -> Bank:
    """Deranged or, when `shuffle` is None, all made the mean image."""
    if shuffle is None:
        return images.averaged()
    return images.swapped(derangement(names, stream(seed, "audit", shuffle)))


def awareness_p(right: np.ndarray, wrong: np.ndarray) -> float:
    """Elliott's (2018) test, here on sentence NLL: Wilcoxon for each shuffle, joined by Fisher.

    The shuffles share their sentences, so this p is too small. Verdicts do not use it.
    """
    from scipy import stats  # its import would delay the first update by a second

    costs = np.round(wrong - right, 4)  # rounding error is no evidence
    each = [stats.wilcoxon(c, alternative="greater").pvalue if c.any() else 1.0 for c in costs]
    return float(stats.combine_pvalues(np.maximum(each, 1e-300)).pvalue)
