"""What the `features` key delivers: a real set, or a control of the same shape."""

from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import MissingFeatures, unknown
from mmt.support.files import digest
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement, noise
from mmt.vision.objects import as_noise, with_classes
from mmt.vision.stored import LAYERS, FeatureFile, Kind, feature_path

CONTROLS = ("noise", "matched_noise", "shuffled")
NETWORKS = ("vit", "clip", "siglip")  # besides ResNet, those that a set may be named after
RESNET_SHAPES: dict[Kind, tuple[int, ...]] = {"pooled": (2048,), "regions": (49, 2048)}
RESNET_SHAPES["objects"] = (36, 2048)  # bottom-up attention's; only for counting parameters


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


def no_features(root: Path, name: str, kind: Kind, split: Split) -> MissingFeatures:
    path = feature_path(root, name, split.name, LAYERS[kind][0])
    if kind == "objects":
        return MissingFeatures(
            f"No objects '{name}': expected {path}, and a like file for each other split. Extract "
            "them from the photos with `mmt features --network detr`, or put bottom-up attention's "
            "TSV files in that folder.",
            name,
            kind,
        )
    shape = (len(split), *RESNET_SHAPES[kind]) if name == "resnet" else f"({len(split)}, ...)"
    return MissingFeatures(
        f"No {kind} '{name}' features: expected {path} with shape {shape}, and a like file for "
        f"each other split. {_way_to(name, kind)}"
    )


def _way_to(name: str, kind: Kind) -> str:
    regions = "res5c" if name == "resnet" else "patches"
    flags = f" --regions {regions}" if kind == "regions" else ""
    if name == "resnet":
        return (
            "For Multi30k, `mmt fetch multi30k` downloads the photos; then leave out --data. Given "
            f"photos, the grid extracts the features, and so does `mmt features{flags}`."
        )
    network = name if name in NETWORKS else f"NETWORK --weights WEIGHTS --name {name}"
    return f"Extract them from the photos with `mmt features --network {network}{flags}`."


@dataclass(frozen=True)
class FeatureSource:
    control: str | None
    files: dict[str, FeatureFile]
    corpus: dict[str, Split]
    kind: Kind
    seed: int
    objects: "FeatureSource | None" = None  # whose classes are delivered too

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""
        return next(iter(self.files.values())).shape[1:] if self.files else RESNET_SHAPES[self.kind]

    def covers(self, split: str) -> bool:
        return self.has_own(split) and (self.objects is None or self.objects.covers(split))

    def has_own(self, split: str) -> bool:
        if self.kind == "objects":  # noise keeps the links of a graph file
            return split in self.files
        if self.control == "matched_noise":
            return "train" in self.files
        return self.control == "noise" or split in self.files

    def fingerprint(self, split: str) -> Any:
        """Whatever, besides the config, decides this split's features."""
        if not self.covers(split):
            return None
        images = self._images_fingerprint(split)
        objects = [self.objects.fingerprint(split)] if self.objects else []
        if self.kind == "objects":
            return [images, *(self.files[part].checked_digest for part in ("train", split))]
        if self.control == "noise":
            return [images, self.shape, *objects]
        read = "train" if self.control == "matched_noise" else split
        return [images, self.files[read].checked_digest, *objects]

    def _images_fingerprint(self, name: str) -> Any:
        """Hash the images' names and, where that changes a control, which images are the same.

        Without copies this is the hash of the names alone, which stored trials have in their ids.
        """
        split = self.corpus[name]
        has_copies = split.image_ids != split.image_names
        repeats_images = self.control == "shuffled" and bool(self._earlier_images(name))
        if self.control and (has_copies or repeats_images):
            return [split.images_digest, digest(split.image_ids)]
        return split.images_digest

    def _earlier_images(self, name: str) -> set[str]:
        """Return the images of a split that a split before it has too."""
        earlier = takewhile(lambda other: other != name, self.files)
        known = {image for other in earlier for image in self.corpus[other].image_ids}
        return known.intersection(self.corpus[name].image_ids)

    def banks(self, splits: list[str] | None = None) -> dict[str, Bank]:
        covered = [name for name in splits or self.corpus if self.covers(name)]
        moments = self.files["train"].bank().moments() if self.control == "matched_noise" else ()
        banks = {name: self._bank(name, moments) for name in covered}
        if self.objects and covered:
            objects = self.objects.banks(covered)
            banks = {name: with_classes(bank, objects[name]) for name, bank in banks.items()}
        return banks

    def _bank(self, split: str, moments: tuple[np.ndarray, ...]) -> Bank:
        images = self.corpus[split].image_ids
        if self.control == "shuffled":
            return self._shuffled(split)
        if self.control is None:
            return self.files[split].bank()
        drawn = noise(images, self.shape, self.seed, *moments)
        if self.kind != "objects":
            return drawn
        real, training = self.files[split].bank(), self.files["train"].bank()
        return as_noise(real, drawn, training, images, self.seed)

    def _shuffled(self, split: str) -> Bank:
        """Return a split's features with another image's in each row."""
        names = list(self.files)
        names = names[: names.index(split) + 1]  # a split never takes an image from a later one
        image_ids = {name: self.corpus[name].image_ids for name in names}
        rows = shuffled_rows(image_ids, self.seed)[split]
        banks = [self.files[name].bank() for name in names]
        return replace(Bank.end_to_end(banks).taken(rows), own=banks[-1].own)


def shuffled_rows(image_ids: dict[str, list[str]], seed: int) -> dict[str, np.ndarray]:
    """Return, for each line of each split, the row whose image the shuffled control gives it.

    The rows are those of the splits laid end to end. An image gets the same stand-in in every split
    that has it. A model can know a test image from training, and the control must allow that too,
    or the real images would seem to gain from it.
    """
    stand_in: dict[str, int] = {}  # by image
    rows_by_split = {}
    split_start = 0
    for name, images in image_ids.items():
        new_rows = [row for row, image in enumerate(images) if image not in stand_in]
        if len({images[row] for row in new_rows}) == 1:  # one new image has no other to swap with
            new_rows = list(range(len(images)))
        if new_rows:
            random = stream(seed, "shuffled", name)
            order = derangement([images[row] for row in new_rows], random)
            for row, other in zip(new_rows, order, strict=True):
                stand_in.setdefault(images[row], split_start + new_rows[other])
        rows_by_split[name] = np.array([stand_in[image] for image in images])
        split_start += len(images)
    return rows_by_split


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
