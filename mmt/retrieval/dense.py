"""Wu et al.'s dense retriever: a dot product between projected BERT and image vectors."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.config import AtMost, Options, Positive, Rate, key
from mmt.retrieval.bert import SentenceEncoder

BLOCK_SENTENCES = 2048
RECALL_RANKS = (1, 5, 10)
RETRIEVED = "How many training images are found for each sentence."


class DenseOptions(Options):
    retrieved: Positive = key(5, RETRIEVED)
    bert: str = key(
        "google-bert/bert-base-uncased", "The retriever's text encoder: a hub name or a folder."
    )
    bert_width: Positive = key(768, "The size of that encoder's pooled output.")
    fine_tune_bert: bool = key(
        False, "Train BERT too while the retriever is pre-trained. Later it is always frozen."
    )
    retriever_width: Positive = key(128, "The size of the vectors that the retriever compares.")
    retriever_epochs: Annotated[Positive, AtMost(10_000)] = key(
        20, "The length of the retriever's pre-training."
    )
    retriever_rate: Rate = key(1e-3, "The learning rate of that pre-training.")
    retriever_batch: Positive = key(512, "The captions in one batch of that pre-training.")


class HeldOut(NamedTuple):
    """The validation split, on which recall is measured. It is never searched to translate."""

    sentences: np.ndarray  # BERT's vectors
    images: np.ndarray
    image_of_sentence: np.ndarray


class Towers(nn.Module):
    def __init__(self, options: DenseOptions, feature_width: int) -> None:
        super().__init__()
        self.text = nn.Linear(options.bert_width, options.retriever_width, bias=False)
        self.image = nn.Linear(feature_width, options.retriever_width, bias=False)

    @staticmethod
    def _project(layer: nn.Linear, values: Tensor) -> Tensor:
        wide = torch.promote_types(values.dtype, torch.float32)  # bf16 would tie most scores
        return F.linear(values.to(wide), layer.weight.to(wide))

    def forward(self, sentences: Tensor, images: Tensor) -> Tensor:
        """Scores of shape (..., sentences, images)."""
        return self._project(self.text, sentences) @ self._project(self.image, images).mT

    @torch.no_grad()
    def rank(self, sentences: Tensor, images: Tensor, count: int) -> Tensor:
        """The rows of each sentence's best images, best first."""
        keys = self._project(self.image, images)
        blocks = self._project(self.text, sentences).split(BLOCK_SENTENCES)
        return torch.cat([(block @ keys.T).topk(min(count, len(keys))).indices for block in blocks])

    def recall(self, held_out: HeldOut | None) -> dict[str, float]:
        if held_out is None:
            return {}
        device = self.text.weight.device
        sentences, images, wanted = (torch.from_numpy(part).to(device) for part in held_out)
        hits = self.rank(sentences, images, max(RECALL_RANKS)) == wanted[:, None]
        return {f"recall_at_{k}": hits[:, :k].any(1).double().mean().item() for k in RECALL_RANKS}


@dataclass(frozen=True)
class Retriever:
    encoder: SentenceEncoder
    towers: Towers
    images: np.ndarray  # the real features of the pool
    held_out: HeldOut | None = None
