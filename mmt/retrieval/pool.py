"""The pool of images that a retrieving fusion may choose from, and its files in a saved model.

A *fusion* is the part of a model that brings in images. A retrieving one looks up images for each
sentence, in place of reading the sentence's own. The pool holds training images only. A saved model
keeps its pool, since it needs that to translate.
"""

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
    """Number the distinct images among some rows' names, in the order in which they first occur.

    Returns the first row of each image, and the number of each row's image.

    Several sentences may describe one image, which the pool must hold only once.
    """
    number_of: dict[str, int] = {}
    first_rows: list[int] = []
    image_of_row = []
    for row, name in enumerate(names):
        if name not in number_of:
            number_of[name] = len(first_rows)
            first_rows.append(row)
        image_of_row.append(number_of[name])
    return np.array(first_rows, dtype=np.intp), np.array(image_of_row)


@dataclass(frozen=True)
class Pool:
    """The images that can be retrieved, with their captions and any learned retriever."""

    captions: list[str]
    image_of_caption: np.ndarray  # each caption's image, as a row of `delivered`
    # (images, feature width): what the model receives, which an experiment may replace by noise.
    delivered: np.ndarray
    retriever: Retriever | None = None

    def dense(self) -> Retriever:
        """Return the learned retriever, for a fusion that is known to have one."""
        assert self.retriever is not None
        return self.retriever

    def save(self, folder: Path, options: Options) -> None:
        """Write the pool into a saved model's folder."""
        write_json(folder / "captions.json", [self.captions, self.image_of_caption.tolist()])
        np.save(folder / "delivered.npy", self.delivered)
        if self.retriever is None or not isinstance(options, DenseOptions):
            return

        np.save(folder / "ranked.npy", self.retriever.images)
        write_weights(folder / "towers.safetensors", self.retriever.towers.state_dict())
        # A BERT from the hub can be fetched again, so only one from a folder is copied.
        if Path(self.retriever.encoder.name).is_dir():
            self.retriever.encoder.save(folder / "bert")

    @classmethod
    def load(
        cls, folder: Path, options: Options, device: torch.device, trust_code: bool = False
    ) -> Self:
        """Read the pool that `save` has written."""
        captions, image_of_caption = _read_undamaged(read_json, folder / "captions.json")
        retriever = None
        if isinstance(options, DenseOptions):
            retriever = _load_retriever(folder, options, device, trust_code)
        delivered = _read_undamaged(np.load, folder / "delivered.npy")
        return cls(captions, np.array(image_of_caption), delivered, retriever)


def _load_retriever(
    folder: Path, options: DenseOptions, device: torch.device, trust_code: bool
) -> Retriever:
    """Read a saved pool's retriever, with the folder's own BERT if it has one."""
    images = _read_undamaged(np.load, folder / "ranked.npy")
    towers = Towers(options, images.shape[1])
    towers.load_state_dict(read_weights(folder / "towers.safetensors"))

    saved_bert = folder / "bert"
    name = str(saved_bert) if saved_bert.is_dir() else options.bert
    encoder = SentenceEncoder(name, device, remember=False, trust_code=trust_code)
    return Retriever(encoder, towers, images)


def _read_undamaged(read: Callable[[Path], Any], path: Path) -> Any:
    """Read a file with `read`, and tell the user what to do if it is damaged."""
    try:
        return read(path)
    except BAD_ARRAY:
        raise damaged(path, "Copy it again, or train the model again.") from None
