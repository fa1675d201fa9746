"""`seen-features.json`: enough of a model's own features to notice when it is given others."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import InputError
from mmt.support.files import read_versioned, write_json
from mmt.translation.model_folder import REMEDY
from mmt.vision.banks import Bank

FORMAT = 1
FILE = "seen-features.json"
SAMPLED_ROWS = 128
HASHED_VALUES = 256  # of a row
MOST_SCALE = 3  # the factor by which other photos' features may be larger or smaller
LEAST_CORRELATION = 0.15  # of the dimensions' means. Two networks' dimensions have none
CLEAR_PROFILE = 3  # the spread of those means, over what chance gives them


@dataclass(frozen=True)
class SeenFeatures:
    means: list[float]  # of each dimension, in training
    deviation: float  # of a dimension between images, on average
    size: float  # a vector's usual length
    rows: dict[str, list[str]]  # by the hash of a held-out sentence, those of its rows

    @classmethod
    def of(cls, banks: dict[str, Bank], splits: dict[str, Split]) -> Self:
        vectors, size = _sample(banks["train"])
        rows: dict[str, list[str]] = {}
        for name in sorted(banks.keys() - {"train"}):
            for sentence, row in zip(splits[name].source, _row_hashes(banks[name]), strict=True):
                rows.setdefault(_hash(sentence.encode()), []).append(row)
        means = [float(f"{mean:.3g}") for mean in vectors.mean(0)]
        return cls(means, float(vectors.std(0).mean()), size, rows)

    @classmethod
    def read(cls, model: Path) -> Self | None:
        """`model` is a model's folder or a trial's. None if the model kept no such record."""
        path = next((p for p in (model / "model" / FILE, model / FILE) if p.exists()), None)
        if path is None:
            return None
        stored = read_versioned(path, FORMAT, REMEDY)
        return cls(stored["means"], stored["deviation"], stored["size"], stored["rows"])

    def write(self, model: Path) -> None:
        write_json(model / FILE, {"format": FORMAT} | asdict(self))

    def check_network(self, given: Bank, path: Path | str) -> None:
        """Refuse features that another network made, as their size or their dimensions show."""
        if given.shape[-1] != len(self.means):
            return  # their shape is refused in any case
        vectors, size = _sample(given)
        if not 1 / MOST_SCALE < size / self.size < MOST_SCALE:
            sign = f"they are {size / self.size:.2g} times as large"
        elif self._has_other_profile(vectors):
            sign = "other dimensions of theirs are the active ones"
        else:
            return
        raise InputError(f"{path} has features from other weights than the model's: {sign}.")

    def _has_other_profile(self, vectors: np.ndarray) -> bool:
        chance = self.deviation / np.sqrt(len(vectors))
        if np.std(self.means) < CLEAR_PROFILE * chance or not vectors.mean(0).std():
            return False
        return bool(np.corrcoef(self.means, vectors.mean(0))[0, 1] < LEAST_CORRELATION)

    def check_order(self, sentences: list[str], given: Bank, path: Path | str) -> None:
        """Refuse if many sentences that the model was scored on now get another one's image."""
        own = [self.rows.get(_hash(sentence.encode())) for sentence in sentences]
        if not any(own):
            return
        known = {row for rows in self.rows.values() for row in rows}
        pairs = [(rows, row) for rows, row in zip(own, _row_hashes(given), strict=True) if rows]
        wrong = sum(row in known and row not in rows for rows, row in pairs)
        if wrong > max(1, len(pairs) / 4):
            raise InputError(
                f"{path} is in another order than the text: {wrong:,} sentences that the model was "
                f"scored on would get another sentence's image."
            )


def _sample(bank: Bank) -> tuple[np.ndarray, float]:
    """(rows, F), each the mean of an image's regions, and a region's usual length."""
    rows = np.unique(np.linspace(0, len(bank) - 1, SAMPLED_ROWS, dtype=int))
    values = bank[rows].reshape(len(rows), -1, bank.shape[-1])
    is_real = values.any(-1)
    vectors = values.sum(1) / np.maximum(is_real.sum(1, keepdims=True), 1)
    return vectors, float(np.sqrt(np.square(values).sum() / max(1, is_real.sum())))


def _row_hashes(bank: Bank) -> list[str]:
    rows = (row.ravel()[:HASHED_VALUES] for block in bank.blocks() for row in block)
    return [_hash(row.tobytes()) for row in rows]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:10]
