"""What a fusion may learn from before training starts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.vision.sources import FeatureSource


class Pictured(Protocol):
    """The data folder that a trial's images come from. Each member takes the pair."""

    splits: Callable[[str], dict[str, Split]]
    held_out: Callable[[str], list[str]]  # training images that another split has too
    captions: Callable[[str], list[tuple[int, str]]]  # each with its image's row
    captions_digest: Callable[[str], str]


@dataclass(frozen=True)
class TrainingData:
    folder: Pictured
    pair: str
    mask: Mask
    real: FeatureSource | None  # what a control stands in for; None for a fusion that reads none
    shared: Path = Path()  # for what many trials prepare alike

    @property
    def sentences(self) -> list[str]:
        """The training split's source, as the model sees it."""
        return list(map(self.mask.apply, self.folder.splits(self.pair)["train"].source))
