"""RMMT, Wu et al.'s model with retrieval: the image is latent, and the retriever is its prior.

RMMT is retrieval-augmented multimodal machine translation. Each of K retrieved images is gated into
a copy of the sentence's encoder states, and the model is a mixture of those K translators. The
retriever's two projections, its *towers*, give the weights of the mixture, and so are trained with
the translator.

The *pool* is the training images that can be retrieved. Its `ranked` features are the real ones, by
which images are chosen. Its `delivered` features are what the translator then gets, which an
experiment may replace by noise. `Fusion` in `base.py` explains when each method is called. B is the
number of sentences, D the width of a state, and F that of the features.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from mmt.backbones.base import Memory
from mmt.data.batching import Rows
from mmt.fusions.base import Fused, Inputs, silence
from mmt.fusions.retrieving import Retrieving
from mmt.gate import Gate
from mmt.retrieval.dense import DenseOptions, Towers
from mmt.retrieval.pool import Pool
from mmt.vision.banks import Bank


class Rmmt(Retrieving):
    """Gives the decoder K fused copies of each sentence, with the retriever's weight for each."""

    options = DenseOptions
    dense = True
    relative_cost = 4
    recipes: ClassVar = {"transformer": {"max_updates": 15_000}}
    ranked: Tensor  # (images, F); real features, whatever is delivered

    def __init__(self, options: DenseOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)
        self.gate = Gate(width, convex=False)
        self.towers = Towers(options, feature_width)

    def start_unchanged(self) -> None:
        """Zero the projection, so that a pretrained translator starts as it was released."""
        silence(self.project)

    def use_pool(self, pool: Pool) -> None:
        """Take the pool, and start this model's own towers from the pre-trained retriever's."""
        super().use_pool(pool)
        retriever = pool.dense()
        self.towers.load_state_dict(retriever.towers.state_dict())
        self.register_buffer("ranked", torch.from_numpy(retriever.images), persistent=False)

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """Encode each sentence with BERT. Retrieval itself must wait, since the towers change."""
        return {"sentence": self.pool.dense().encoder.encode(sentences)}

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Retrieve K images, and return the sentence fused with each, and their log-weights."""
        sentences = inputs["sentence"]
        rows = self.towers.rank(sentences, self.ranked, self.count)  # (B, K)
        # Ranking has no gradient, so the images that it chose are scored again.
        scores = self.towers(sentences[:, None], self.ranked[rows])[:, 0]  # (B, K)

        images = self.delivered[rows.flatten()].to(text.states.dtype)
        visual = self.project(images)[:, None]  # (B K, 1, D)
        states = text.states.repeat_interleave(self.count, dim=0)
        mask = text.mask.repeat_interleave(self.count, dim=0)
        fused = Memory(self.gate(states, visual), mask)
        return Fused([fused], log_prior=scores.log_softmax(1), retrieved=rows)

    def figures(self) -> dict[str, float]:
        """Return the towers' recall among the validation images, to log after each epoch."""
        return self.towers.recall(self.pool.dense().held_out)
