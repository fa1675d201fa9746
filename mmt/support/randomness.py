"""Derives a separate stream of random numbers for each purpose from a training run's seed.

The draws for one purpose then never shift the draws for another. So models that differ only in how
they use the image start from the same translator weights, and get the same batches.
"""

import numpy as np

from mmt.support.files import digest


def stream_seed(seed: int, *purpose: str | int) -> int:
    """Return the seed of the stream for a purpose, such as `"noise", "dog.jpg"`."""
    hash_value = int(digest([seed, *purpose]), 16)
    return hash_value >> 1  # 63 bits, which fit a signed 64-bit integer


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a new generator that depends only on this seed and this purpose."""
    return np.random.default_rng(stream_seed(seed, *purpose))
