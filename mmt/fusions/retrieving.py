"""The base of the fusions that look up training images, instead of reading the sentence's own.

The images that can be found are the *pool*. A retriever *ranks* the pool by its real features, and
the fusion is then *delivered* the features of the best rows. A *control*, which trains on noise or
on wrong images, changes only what is delivered. So does the test of a trained model with wrong
images. Every version of a model therefore finds the same rows.

A *fusion* brings images into a translation model, and `Fusion` in `base.py` explains the methods
that are overridden here. A *dense* retriever is a learned one, which compares BERT's vector of a
sentence with each image. A *bank* holds rows of image features.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from mmt.config import Options
from mmt.data.batching import Rows
from mmt.fusions.base import Fusion
from mmt.retrieval.building import build_pool, retriever_identity
from mmt.retrieval.dense import DenseOptions
from mmt.retrieval.pool import Pool
from mmt.vision.banks import Bank
from mmt.vision.training_data import TrainingData


class Retrieving(Fusion):
    """Builds, saves and holds the pool. A subclass finds rows of it, and uses `delivered`."""

    own_image = "never"
    borrows_images = True
    float32_buffers = ("delivered", "ranked")
    dense: ClassVar[bool]  # whether its pool comes with a dense retriever
    delivered: Tensor  # (images, F); a buffer that is never saved with the weights

    def __init__(self, options: Any, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.count: int = options.retrieved  # K, the images for each sentence

    def use_pool(self, pool: Pool) -> None:
        """Take the pool, whose features become a buffer so that they follow the model's device."""
        self.pool = pool
        self.count = min(self.count, len(pool.delivered))
        self.register_buffer("delivered", torch.from_numpy(pool.delivered), persistent=False)

    @classmethod
    def prepare_data(
        cls, options: Any, data: TrainingData, images: Bank | None, device: torch.device
    ) -> Pool:
        """Build the pool from the training images, once, before training."""
        assert images is not None
        return build_pool(options, data, images, device)

    def use_prepared(self, prepared: Pool) -> None:
        self.use_pool(prepared)

    @classmethod
    def save_prepared(cls, prepared: Pool, options: Any, folder: Path) -> None:
        """Write the pool into a saved model's folder, since the model needs it to translate."""
        prepared.save(folder / "pool", options)

    @classmethod
    def load_prepared(
        cls, options: Any, folder: Path, device: torch.device, trust_code: bool
    ) -> Pool:
        return Pool.load(folder / "pool", options, device, trust_code)

    @classmethod
    def needs_real_features(cls) -> bool:
        """Say yes for a dense retriever, which ranks the real features whatever is delivered."""
        return cls.dense

    @classmethod
    def hashed_options(cls, options: Options) -> dict[str, Any]:
        """Return the options that enter the id under which a run's result is stored.

        `bert` is left out, since it may be a path. `data_identity` covers that model's content.
        """
        if isinstance(options, DenseOptions):
            return options.hashed(without={"bert"})
        return options.hashed()

    @classmethod
    def data_identity(cls, options: Any, data: TrainingData) -> str | None:
        """Return a hash of what decides the dense retriever, for the run's id, or else None."""
        return retriever_identity(options, data)

    def images_seen(self, own: Bank | None, names: list[str]) -> tuple[Bank, list[str]]:
        """Return the whole pool, in which each image is named by its row.

        The test with wrong images shuffles these, since the sentences' own images are never read.
        """
        row_names = [str(row) for row in range(len(self.pool.delivered))]
        return Bank.of(self.pool.delivered), row_names

    @contextmanager
    def seeing_instead(self, images: Bank) -> Iterator[None]:
        """Deliver these features in place of the pool's own, while ranking stays as it was."""
        right = self.delivered
        self.delivered = torch.from_numpy(images.whole()).to(right.device)
        try:
            yield
        finally:
            self.delivered = right


class WithFrozenRetriever(Retrieving):
    """Puts the pool's rows that the dense retriever ranks first in `inputs["retrieved"]`."""

    options = DenseOptions
    dense = True

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """Retrieve for a whole split at once, since a frozen retriever always finds the same."""
        retriever = self.pool.dense()
        vectors = torch.from_numpy(retriever.encoder.encode(sentences))
        pool_features = torch.from_numpy(retriever.images)
        rows = retriever.towers.rank(vectors, pool_features, self.count)
        return {"retrieved": rows.numpy()}

    def figures(self) -> dict[str, float]:
        """Return the retriever's recall among the validation images, to log after each epoch."""
        retriever = self.pool.dense()
        return retriever.towers.recall(retriever.held_out)
