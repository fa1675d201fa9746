"""What the `features` key delivers: a real set, or a control of the same shape."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import MissingFeatures, unknown
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement, noise
from mmt.vision.stored import LAYERS, FeatureFile, Kind, feature_path

CONTROLS = ("noise", "matched_noise", "shuffled")
RESNET_SHAPES: dict[Kind, tuple[int, ...]] = {"pooled": (2048,), "regions": (49, 2048)}


def parse_features(value: str) -> tuple[str | None, str]:
    """The control, if any, and the real set that is read or stood in for."""
    first, _, second = value.partition(":")
    if second and first not in CONTROLS:
        raise unknown("control", first, CONTROLS)
    control, name = (first, second or "resnet") if first in CONTROLS else (None, first)
    return control, "resnet" if name == "resnet50" else name


def format_features(control: str | None, name: str) -> str:
    if control is None:
        return name
    return control if name == "resnet" else f"{control}:{name}"


def missing_features(root: Path, name: str, kind: Kind, split: Split) -> MissingFeatures:
    path = feature_path(root, name, split.name, LAYERS[kind][0])
    shape = (len(split), *RESNET_SHAPES[kind]) if name == "resnet" else f"({len(split)}, ...)"
    return MissingFeatures(
        f"No {kind} '{name}' features: expected {path} with shape {shape}, and a like file for "
        "each other split. Put the ResNet-50 features that github.com/multi30k/dataset links to "
        "there, or extract them from the photos with `mmt features`."
    )


@dataclass(frozen=True)
class FeatureSource:
    control: str | None
    files: dict[str, FeatureFile]
    corpus: dict[str, Split]
    kind: Kind
    seed: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""
        return self.files["train"].shape[1:] if self.files else RESNET_SHAPES[self.kind]

    def covers(self, split: str) -> bool:
        if self.control == "matched_noise":
            return "train" in self.files
        return self.control == "noise" or split in self.files

    def fingerprint(self, split: str) -> Any:
        """Whatever, besides the config, decides this split's features."""
        if not self.covers(split):
            return None
        images = self.corpus[split].images_digest
        if self.control == "noise":
            return [images, self.shape]
        read = "train" if self.control == "matched_noise" else split
        return [images, self.files[read].checked_digest]

    def banks(self, splits: list[str] | None = None) -> dict[str, Bank]:
        covered = {name: self.corpus[name] for name in splits or self.corpus if self.covers(name)}
        if self.control in ("noise", "matched_noise"):
            moments = () if self.control == "noise" else self.files["train"].bank().moments()
            return {
                name: noise(image_names(split), self.shape, self.seed, *moments)
                for name, split in covered.items()
            }
        banks = {name: self.files[name].bank() for name in covered}
        if self.control == "shuffled":
            for name, split in covered.items():
                order = derangement(image_names(split), stream(self.seed, "shuffled", name))
                banks[name] = banks[name].taken(order)
        return banks


def image_names(split: Split) -> list[str]:
    return split.image_names


@dataclass(frozen=True)
class Normalizer:
    method: str = "none"
    mean: np.ndarray | None = None
    deviation: np.ndarray | None = None

    @classmethod
    def fit(cls, method: str, training: Bank) -> "Normalizer":
        return cls(method, *training.moments()) if method == "standardize" else cls(method)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.method == "l2":
            return values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), 1e-12)
        if self.mean is not None and self.deviation is not None:
            # A dimension that never varied in training is left unscaled.
            return (values - self.mean) / np.where(self.deviation > 1e-6, self.deviation, 1)
        return values
