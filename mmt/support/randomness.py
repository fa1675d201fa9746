"""Named random streams, so that one seed gives every fusion the same start and batches."""

import numpy as np

from mmt.support.files import digest


def stream_seed(seed: int, *purpose: str | int) -> int:
    return int(digest([seed, *purpose]), 16) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(stream_seed(seed, *purpose))
