"""Splitting a large training batch into pieces whose gradients add up to that of the whole.

On a CPU, pieces of sentences of similar length need less padding and less memory. Likelihood
training uses them, unless its loss compares a batch's sentences with each other.
"""

import math

import numpy as np

from mmt.data.batching import Examples

PIECE_TOKENS = 2048  # Smaller pieces lose more to overhead than they save.


def pieces(examples: Examples, rows: np.ndarray) -> list[np.ndarray]:
    """Split a batch's rows by target length, into pieces of about PIECE_TOKENS tokens at most.

    A GPU is fastest on the whole batch, so there it stays in one piece.
    """
    if examples.device.type == "cuda":
        return [rows]

    lengths = examples.target.lengths[rows]
    padded_tokens = len(rows) * lengths.max()
    count = min(len(rows), math.ceil(padded_tokens / PIECE_TOKENS))
    if count <= 1:
        return [rows]
    shortest_first = rows[np.argsort(lengths, kind="stable")]
    return np.array_split(shortest_first, count)
