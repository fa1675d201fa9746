"""Delivers what the setting `features` asks for: a real set of image features, or a control.

A control has the shape of a real set, and says nothing about the sentence. A model that gains as
much from a control does not gain from seeing the image. `noise` is Gaussian, `matched_noise` has
the real features' mean and deviation, and `shuffled` gives each sentence another's image.

Pooled features have one vector for each image, and regions and objects have several.

A set is what one vision network, such as `resnet`, gave for a corpus's photos. A split is a
training, validation or test set. A `Bank` hands a model the features of any sentences of a split. A
trial is one training run, and its id is a hash of its settings and its data. `trial.data_folder`
makes each trial's `FeatureSource`.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.split import Split
from mmt.errors import MissingFeatures, unknown
from mmt.support.files import digest
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement, noise
from mmt.vision.objects import as_noise, with_classes
from mmt.vision.stored import LAYERS, FeatureFile, Kind, feature_path

CONTROLS = ("noise", "matched_noise", "shuffled")
NETWORKS = ("vit", "clip", "siglip")  # besides ResNet, those that a set may be named after
# The shape of one image's features where there is no real set to take it from.
USUAL_SHAPES: dict[Kind, tuple[int, ...]] = {
    "pooled": (2048,),  # ResNet-50's
    "regions": (49, 2048),  # ResNet-50's
    "objects": (36, 2048),  # bottom-up attention's, which serves only to count parameters
}
LEAST_NORM = 1e-12
LEAST_DEVIATION = 1e-6


def parse_features(value: str) -> tuple[str | None, str]:
    """Split a value of `features` into its control, if any, and the name of its real set.

    `vit` gives (None, "vit"), `noise:vit` gives ("noise", "vit"), and `noise` stands in for resnet.
    """
    first, _, second = value.partition(":")
    if first in CONTROLS:
        control = first
        name = second or "resnet"
    elif second:
        raise unknown("control", first, CONTROLS)
    else:
        control = None
        name = first
    if name == "resnet50":
        name = "resnet"
    return control, name


def format_features(control: str | None, name: str) -> str:
    """Return the shortest value of `features` that `parse_features` would split into these.

    Two spellings of one value, such as `noise` and `noise:resnet`, then name the same trial.
    """
    if control is None:
        return name
    return control if name == "resnet" else f"{control}:{name}"


def no_features(root: Path, name: str, kind: Kind, split: Split) -> MissingFeatures:
    """Return the error for a split without features. It says where they go and how to get them."""
    path = feature_path(root, name, split.name, LAYERS[kind][0])
    if kind == "objects":
        return MissingFeatures(
            f"No objects '{name}': expected {path}, and such a file for each other split. Extract "
            "them from the photos with `mmt features --network detr`, or put bottom-up attention's "
            "TSV files in that folder.",
            name,
            kind,
        )
    shape = (len(split), *USUAL_SHAPES[kind]) if name == "resnet" else f"({len(split)}, ...)"
    return MissingFeatures(
        f"No {kind} '{name}' features: expected {path} with shape {shape}, and such a file for "
        f"each other split. {_how_to_extract(name, kind)}"
    )


def _how_to_extract(name: str, kind: Kind) -> str:
    """Return a sentence with the command that makes a missing set of features."""
    layer = "res5c" if name == "resnet" else "patches"
    flags = f" --regions {layer}" if kind == "regions" else ""
    if name == "resnet":
        return (
            "For Multi30k, download the photos with `mmt fetch multi30k`, and leave out --data. "
            "Once the photos are there, `mmt-grid` extracts the features by itself, or you can run "
            f"`mmt features{flags}`."
        )
    network = name if name in NETWORKS else f"NETWORK --weights WEIGHTS --name {name}"
    return f"Extract them from the photos with `mmt features --network {network}{flags}`."


@dataclass(frozen=True)
class FeatureSource:
    """The image features of one trial, real or a control, for every split that can have them."""

    control: str | None
    files: dict[str, FeatureFile]  # the real set, by split
    corpus: dict[str, Split]
    kind: Kind
    seed: int
    objects: "FeatureSource | None" = None  # detected objects, whose classes are delivered too

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of one image's features."""
        if not self.files:
            return USUAL_SHAPES[self.kind]
        any_file = next(iter(self.files.values()))
        return any_file.shape[1:]

    def covers(self, split: str) -> bool:
        """Say whether a split can be given its features, and the classes of any objects too."""
        if not self.has_own(split):
            return False
        return self.objects is None or self.objects.covers(split)

    def has_own(self, split: str) -> bool:
        """Say whether a split can be given its features, whether or not `objects` covers it.

        Plain noise needs no file, and matched noise needs only the training file, for its scale.
        Everything else needs the split's own file.
        """
        if self.kind == "objects":  # even noise keeps the links of a real graph file
            return split in self.files
        if self.control == "noise":
            return True
        if self.control == "matched_noise":
            return "train" in self.files
        return split in self.files

    def fingerprint(self, split: str) -> Any:
        """Return whatever decides a split's features besides the config, for a trial's id.

        With it, a stored result is not reused once the features have changed. Return None for a
        split that is not covered.
        """
        if not self.covers(split):
            return None
        fingerprint = [self._images_fingerprint(split)]
        objects = [self.objects.fingerprint(split)] if self.objects else []
        if self.kind == "objects":
            fingerprint.append(self.files["train"].checked_digest)
            fingerprint.append(self.files[split].checked_digest)
            return fingerprint

        if self.control == "noise":
            fingerprint.append(self.shape)
        elif self.control == "matched_noise":
            fingerprint.append(self.files["train"].checked_digest)
        else:
            fingerprint.append(self.files[split].checked_digest)
        return fingerprint + objects

    def _images_fingerprint(self, name: str) -> Any:
        """Hash the images' names and, where that changes a control, which images are the same.

        A copy is one photo under a second name, which a control treats as the same image. Without
        copies the result is the hash of the names alone, which stored trials have in their ids.
        """
        split = self.corpus[name]
        has_copies = split.image_ids != split.image_names
        repeats_images = self.control == "shuffled" and self._shares_earlier_images(name)
        if self.control and (has_copies or repeats_images):
            return [split.images_digest, digest(split.image_ids)]
        return split.images_digest

    def _shares_earlier_images(self, name: str) -> bool:
        """Say whether a split has an image that a split before it has too.

        The shuffled control gives such an image the stand-in that it had in the earlier split.
        """
        earlier_images = set()
        for other in self.files:
            if other == name:
                break
            earlier_images.update(self.corpus[other].image_ids)
        return not earlier_images.isdisjoint(self.corpus[name].image_ids)

    def banks(self, splits: list[str] | None = None) -> dict[str, Bank]:
        """Return the features of each of these splits that is covered, or of all that are."""
        covered = [name for name in splits or self.corpus if self.covers(name)]
        moments: tuple[np.ndarray, ...] = ()
        if self.control == "matched_noise":
            moments = self.files["train"].bank().moments()
        banks = {name: self._bank(name, moments) for name in covered}
        if self.objects and covered:
            object_banks = self.objects.banks(covered)
            banks = {name: with_classes(bank, object_banks[name]) for name, bank in banks.items()}
        return banks

    def _bank(self, split: str, moments: tuple[np.ndarray, ...]) -> Bank:
        """Return one split's features. `moments` is the mean and deviation of any matched noise."""
        if self.control is None:
            return self.files[split].bank()
        if self.control == "shuffled":
            return self._shuffled(split)
        images = self.corpus[split].image_ids
        vectors = noise(images, self.shape, self.seed, *moments)
        if self.kind != "objects":
            return vectors
        real = self.files[split].bank()
        training = self.files["train"].bank()
        return as_noise(real, vectors, training, images, self.seed)

    def _shuffled(self, split: str) -> Bank:
        """Return a split's features with another image's in each row."""
        split_names = list(self.files)
        # A split never takes an image from a later one.
        split_names = split_names[: split_names.index(split) + 1]
        image_ids = {name: self.corpus[name].image_ids for name in split_names}
        rows = shuffled_rows(image_ids, self.seed)[split]
        banks = [self.files[name].bank() for name in split_names]
        shuffled = Bank.end_to_end(banks).taken(rows)
        return replace(shuffled, own=banks[-1].own)  # a graph's links stay with their sentence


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
            generator = stream(seed, "shuffled", name)
            order = derangement([images[row] for row in new_rows], generator)
            for row, other in zip(new_rows, order, strict=True):
                stand_in.setdefault(images[row], split_start + new_rows[other])
        rows_by_split[name] = np.array([stand_in[image] for image in images])
        split_start += len(images)
    return rows_by_split


@dataclass(frozen=True)
class Normalizer:
    """Rescales features as the key `feature_norm` asks: `none`, `l2` or `standardize`."""

    method: str = "none"
    mean: np.ndarray | None = None  # of each feature in training, for `standardize`
    deviation: np.ndarray | None = None

    @classmethod
    def fit(cls, method: str, training: Bank) -> "Normalizer":
        """Return a normalizer with whatever its method must know of the training features."""
        if method != "standardize":
            return cls(method)
        mean, deviation = training.moments()
        return cls(method, mean, deviation)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the features at unit length (`l2`), standardised, or as they are (`none`)."""
        if self.method == "l2":
            norms = np.linalg.norm(values, axis=-1, keepdims=True)
            return values / np.maximum(norms, LEAST_NORM)
        if self.mean is not None and self.deviation is not None:
            # A feature that never varied in training is left unscaled.
            scale = np.where(self.deviation > LEAST_DEVIATION, self.deviation, 1)
            return (values - self.mean) / scale
        return values
