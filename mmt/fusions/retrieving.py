"""What the fusions share that look up training images instead of reading the sentence's own."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from mmt.fusions.base import Fusion
from mmt.retrieval.pool import Pool


class Retrieving(Fusion):
    own_image = "never"
    dense: ClassVar[bool]  # whether its pool comes with a dense retriever
    delivered: Tensor  # (images, F); a buffer that is never saved with the weights

    def __init__(self, options: Any, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.count: int = options.retrieved

    def use_pool(self, pool: Pool) -> None:
        self.pool = pool
        self.count = min(self.count, len(pool.delivered))
        self.register_buffer("delivered", torch.from_numpy(pool.delivered), persistent=False)
