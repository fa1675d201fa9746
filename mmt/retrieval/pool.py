"""The images that a retrieving fusion may choose from: training images only."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from mmt.config import Options
from mmt.data.cache import BAD_ARRAY
from mmt.errors import damaged
from mmt.retrieval.bert import SentenceEncoder
from mmt.retrieval.dense import DenseOptions, Retriever, Towers
from mmt.support.files import read_json, write_json
from mmt.support.weights import read_weights, write_weights


def distinct_images(names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each image, in order, and for each row its image's place in that list."""
    places: dict[str, int] = {}
    image_of_row = np.array([places.setdefault(name, len(places)) for name in names])
    return np.unique(image_of_row, return_index=True)[1], image_of_row


@dataclass(frozen=True)
class Pool:
    captions: list[str]
    image_of_caption: np.ndarray
    delivered: np.ndarray  # (images, F): what the `features` key says, which may be a control
    retriever: Retriever | None = None

    def dense(self) -> Retriever:
        assert self.retriever is not None
        return self.retriever

    def save(self, folder: Path, options: Options) -> None:
        write_json(folder / "captions.json", [self.captions, self.image_of_caption.tolist()])
        np.save(folder / "delivered.npy", self.delivered)
        if self.retriever is not None and isinstance(options, DenseOptions):
            np.save(folder / "ranked.npy", self.retriever.images)
            write_weights(folder / "towers.safetensors", self.retriever.towers.state_dict())
            if Path(self.retriever.encoder.name).is_dir():  # a hub name can be fetched again
                self.retriever.encoder.save(folder / "bert")

    @classmethod
    def load(
        cls, folder: Path, options: Options, device: torch.device, trust_code: bool = False
    ) -> Self:
        captions, image_of_caption = _whole(read_json, folder / "captions.json")
        retriever = None
        if isinstance(options, DenseOptions):
            images = _whole(np.load, folder / "ranked.npy")
            towers = Towers(options, images.shape[1])
            towers.load_state_dict(read_weights(folder / "towers.safetensors"))
            name = str(folder / "bert") if (folder / "bert").is_dir() else options.bert
            encoder = SentenceEncoder(name, device, remember=False, trust_code=trust_code)
            retriever = Retriever(encoder, towers, images)
        delivered = _whole(np.load, folder / "delivered.npy")
        return cls(captions, np.array(image_of_caption), delivered, retriever)


def _whole(read: Callable[[Path], Any], path: Path) -> Any:
    try:
        return read(path)
    except BAD_ARRAY:
        raise damaged(path, "Copy it again, or train the model again.") from None
