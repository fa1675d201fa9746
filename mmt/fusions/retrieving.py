"""The base of the fusions that look up training images, instead of reading the sentence's own.

The images that can be found are the *pool*. A retriever *ranks* the pool by its real features, and
the fusion is then *delivered* the features of the best rows. A control or the test with wrong
images changes only what is delivered, so every version of a system finds the same rows.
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
        assert images is not None
        return build_pool(options, data, images, device)

    def use_prepared(self, prepared: Pool) -> None:
        self.use_pool(prepared)

    @classmethod
    def save_prepared(cls, prepared: Pool, options: Any, folder: Path) -> None:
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
        """Leave out `bert`, which may be a path. `data_identity` covers that model's content."""
        if isinstance(options, DenseOptions):
            return options.hashed(without={"bert"})
        return options.hashed()

    @classmethod
    def data_identity(cls, options: Any, data: TrainingData) -> str | None:
        return retriever_identity(options, data)

    def images_seen(self, own: Bank | None, names: list[str]) -> tuple[Bank, list[str]]:
        """Return the whole pool, in which each image is named by its row."""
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
        """Return the retriever's recall among the validation images."""
        retriever = self.pool.dense()
        return retriever.towers.recall(retriever.held_out)
