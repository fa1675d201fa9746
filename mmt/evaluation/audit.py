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


def awareness_p(right: np.ndarray, wrong: np.ndarray, images: list[str]) -> float:
    """Elliott's (2018) test, on the NLL of each image's sentences: Wilcoxon's for each shuffle.

    The shuffles share their sentences, so they are joined by Bonferroni's rule and not Fisher's.
    """
    from scipy import stats  # its import would delay the first update by a second

    image_of_row = np.unique(images, return_inverse=True)[1]
    # Rounding error is no evidence.
    shuffles = [np.bincount(image_of_row, np.round(nll - right, 4)) for nll in wrong]
    found = [stats.wilcoxon(c, alternative="greater").pvalue if c.any() else 1.0 for c in shuffles]
    return float(min(1, len(found) * min(found)))
