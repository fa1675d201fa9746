"""Wu et al.'s model with retrieval: the image is latent, and the retriever is its prior."""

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
        silence(self.project)

    def use_pool(self, pool: Pool) -> None:
        super().use_pool(pool)
        self.towers.load_state_dict(pool.dense().towers.state_dict())
        self.register_buffer("ranked", torch.from_numpy(pool.dense().images), persistent=False)

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        return {"sentence": self.pool.dense().encoder.encode(sentences)}

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        dtype = text.states.dtype
        rows = self.towers.rank(inputs["sentence"], self.ranked, self.count)  # (B, K)
        scores = self.towers(inputs["sentence"][:, None], self.ranked[rows])[:, 0]
        visual = self.project(self.delivered[rows.flatten()].to(dtype))[:, None]  # (B K, 1, D)
        states, mask = (part.repeat_interleave(self.count, dim=0) for part in text)
        return Fused([Memory(self.gate(states, visual), mask)], scores.log_softmax(1), None, rows)

    def figures(self) -> dict[str, float]:
        return self.towers.recall(self.pool.dense().held_out)
