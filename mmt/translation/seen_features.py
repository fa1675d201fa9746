"""`seen-features.json`: enough of a model's own features to notice when it is given others.

Features from another network, or in another order than the sentences, have the right shape and give
fluent translations that are silently worse. A *trial*, which is one training run, saves this
summary with its model, and `mmt translate` and the Python API check a user's features against it. A
`Bank` holds a row of features for each sentence, and F is their width.
"""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mmt.data.split import Split
from mmt.errors import InputError
from mmt.support.files import read_versioned, write_json
from mmt.translation.model_folder import REMEDY
from mmt.vision.banks import Bank

FORMAT = 1
FILE = "seen-features.json"
SAMPLED_ROWS = 128  # of a file of features, for its statistics
HASHED_VALUES = 256  # at the start of a row, which are enough to recognise it
HASH_LENGTH = 10
MOST_SCALE = 3  # the factor by which other photos' features may be larger or smaller
LEAST_CORRELATION = 0.15  # of the dimensions' means. Those of two networks have none
CLEAR_PROFILE = 3  # how many times more than by chance those means must vary, to be compared
MOST_MISPLACED = 1 / 4  # the share of known sentences that may get another's image


@dataclass(frozen=True)
class SeenFeatures:
    """A summary of the features that a model was trained and scored on."""

    means: list[float]  # of each dimension, in training
    deviation: float  # of a dimension between images, on average
    size: float  # a vector's usual length
    rows: dict[str, list[str]]  # by the hash of each scored sentence, the hashes of its features

    @classmethod
    def of(cls, banks: dict[str, Bank], splits: dict[str, Split]) -> Self:
        """Summarise a trial's features. Both arguments are by the name of the split."""
        rows: dict[str, list[str]] = {}
        for name in sorted(banks.keys() - {"train"}):
            row_hashes = _row_hashes(banks[name])
            for sentence, row_hash in zip(splits[name].source, row_hashes, strict=True):
                rows.setdefault(_hash(sentence.encode()), []).append(row_hash)

        vectors, size = _sample(banks["train"])
        means = [float(f"{mean:.3g}") for mean in vectors.mean(0)]  # rounded, for a small file
        return cls(means, float(vectors.std(0).mean()), size, rows)

    @classmethod
    def read(cls, model: Path) -> Self | None:
        """Read the summary in a model's folder or a trial's. Return None if it has none."""
        for path in (model / "model" / FILE, model / FILE):
            if path.exists():
                stored = read_versioned(path, FORMAT, REMEDY)
                return cls(stored["means"], stored["deviation"], stored["size"], stored["rows"])
        return None

    def write(self, model: Path) -> None:
        write_json(model / FILE, {"format": FORMAT} | asdict(self))

    def check_network(self, features: Bank, path: Path | str) -> None:
        """Refuse features that another network made, as their size or their dimensions show."""
        if features.shape[-1] != len(self.means):
            return  # Their shape is refused in any case, with a clearer message.
        vectors, size = _sample(features)
        scale = size / self.size
        if not 1 / MOST_SCALE < scale < MOST_SCALE:
            evidence = f"they are {scale:.2g} times as large"
        elif self._has_other_profile(vectors):
            evidence = "other dimensions of theirs are the active ones"
        else:
            return
        raise InputError(f"{path} has features from other weights than the model's: {evidence}.")

    def _has_other_profile(self, vectors: np.ndarray) -> bool:
        """Say whether the large dimensions of these (images, F) vectors differ from training's.

        Each network has dimensions that are high for any photo. The answer is False if that pattern
        is weak in the model's features, or if there are too few vectors to show it.
        """
        means = vectors.mean(0)
        spread_by_chance = self.deviation / np.sqrt(len(vectors))
        if np.std(self.means) < CLEAR_PROFILE * spread_by_chance or not means.std():
            return False
        correlation = np.corrcoef(self.means, means)[0, 1]
        return bool(correlation < LEAST_CORRELATION)

    def check_order(self, sentences: list[str], features: Bank, path: Path | str) -> None:
        """Refuse if many sentences that the model was scored on now get another one's image."""
        expected_by_row = [self.rows.get(_hash(sentence.encode())) for sentence in sentences]
        if not any(expected_by_row):
            return
        known_images = set().union(*self.rows.values())

        known_sentences = 0
        misplaced = 0
        for expected, row_hash in zip(expected_by_row, _row_hashes(features), strict=True):
            if not expected:
                continue
            known_sentences += 1
            # A new image for a known sentence is no sign of a wrong order.
            if row_hash in known_images and row_hash not in expected:
                misplaced += 1
        if misplaced > max(1, MOST_MISPLACED * known_sentences):
            raise InputError(
                f"{path} is in another order than the text: {misplaced:,} sentences that the model "
                "was scored on would get another sentence's image."
            )


def _sample(bank: Bank) -> tuple[np.ndarray, float]:
    """Return one vector for each of some evenly spaced images, and a region's usual length.

    The vectors are (images, F). Each is the mean of its image's regions, without their padding.
    """
    rows = np.unique(np.linspace(0, len(bank) - 1, SAMPLED_ROWS, dtype=int))
    regions = bank[rows].reshape(len(rows), -1, bank.shape[-1])  # (images, regions, F)
    is_real = regions.any(-1)  # Padding is all zeros.
    vectors = regions.sum(1) / np.maximum(is_real.sum(1, keepdims=True), 1)
    mean_square_length = np.square(regions).sum() / max(1, is_real.sum())
    return vectors, float(np.sqrt(mean_square_length))


def _row_hashes(bank: Bank) -> list[str]:
    """Return a short hash of each image's features, by which the image can be recognised."""
    hashes = []
    for block in bank.blocks():
        for row in block:
            hashes.append(_hash(row.ravel()[:HASHED_VALUES].tobytes()))
    return hashes


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]
