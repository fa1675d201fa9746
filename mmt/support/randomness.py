"""Derives a separate stream of random numbers from a trial's seed for each purpose.

What one purpose draws then never shifts the draws of another. So one seed gives every fusion the
same backbone to start from, and the same batches.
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
