"""A batch's gradient in pieces, which on a CPU need less padding and less memory."""

import math

import numpy as np

from mmt.data.batching import Examples

PIECE_TOKENS = 2048  # smaller ones lose more to overhead than they save


def pieces(examples: Examples, rows: np.ndarray) -> list[np.ndarray]:
    if examples.device.type == "cuda":
        return [rows]
    lengths = examples.target.lengths[rows]
    count = min(len(rows), math.ceil(len(rows) * lengths.max() / PIECE_TOKENS))
    return np.array_split(rows[np.argsort(lengths, kind="stable")], count) if count > 1 else [rows]
