"""Holds the data that a fusion may learn from before training starts.

A fusion is the part of a model that brings the image into the translator. One that retrieves images
for a sentence, for example, first builds its index from this data. A trial is one training run, and
a control is a trial that gets noise or shuffled images in place of the real ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mmt.data.masking import Mask
from mmt.data.split import Split
from mmt.vision.sources import FeatureSource


class Pictured(Protocol):
    """The data folder that a trial's images come from. Each member takes the language pair.

    This is the part of `trial.data_folder.DataFolder` that fusions use. Fusions lie in a lower
    layer of the package, and cannot import that class.
    """

    splits: Callable[[str], dict[str, Split]]
    held_out: Callable[[str], list[str]]  # the training images that another split has too
    captions: Callable[[str], list[tuple[int, str]]]  # pairs of a training row and a caption
    captions_digest: Callable[[str], str]


@dataclass(frozen=True)
class TrainingData:
    """The text and the real images of a trial, as its fusion's hooks are given them."""

    folder: Pictured
    pair: str
    mask: Mask  # hides source words
    real: FeatureSource | None  # the real features, even in a control; None if none are read
    shared: Path = Path()  # a folder for what many trials prepare alike

    @property
    def sentences(self) -> list[str]:
        """Return the training split's source sentences as the model sees them, with the mask."""
        train = self.folder.splits(self.pair)["train"]
        return [self.mask.apply(sentence) for sentence in train.source]
