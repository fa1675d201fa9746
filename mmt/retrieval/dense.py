"""Wu et al.'s dense retriever, which finds the training images that best suit a sentence.

It has two *towers*: one projects BERT's vector of the sentence, and the other an image's features.
An image's score is the dot product of the two projections. `pretraining.py` trains the towers, and
the models in `mmt/fusions/` that retrieve images use them.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.config import AtMost, Options, Positive, Rate, key
from mmt.retrieval.bert import SentenceEncoder

BLOCK_SENTENCES = 2048  # ranked at once, which bounds the memory of their scores
RECALL_RANKS = (1, 5, 10)
RETRIEVED = "How many training images are found for each sentence."  # the meaning of that key


class DenseOptions(Options):
    """The keys of a fusion that uses this retriever."""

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

    sentences: np.ndarray  # (sentences, BERT's width)
    images: np.ndarray  # (images, feature width)
    image_of_sentence: np.ndarray  # each sentence's own image, as a row of `images`


class Towers(nn.Module):
    """The retriever's trained part: two projections into one space, for text and for images."""

    def __init__(self, options: DenseOptions, feature_width: int) -> None:
        super().__init__()
        self.text = nn.Linear(options.bert_width, options.retriever_width, bias=False)
        self.image = nn.Linear(feature_width, options.retriever_width, bias=False)

    @staticmethod
    def _project(layer: nn.Linear, values: Tensor) -> Tensor:
        """Apply a tower in at least float32, since in bf16 most scores would tie."""
        wide_dtype = torch.promote_types(values.dtype, torch.float32)
        return F.linear(values.to(wide_dtype), layer.weight.to(wide_dtype))

    def forward(self, sentences: Tensor, images: Tensor) -> Tensor:
        """Score every image for every sentence, in a tensor of shape (..., sentences, images)."""
        queries = self._project(self.text, sentences)
        keys = self._project(self.image, images)
        return queries @ keys.mT

    @torch.no_grad()
    def rank(self, sentences: Tensor, images: Tensor, count: int) -> Tensor:
        """Return the rows of each sentence's `count` best images, best first."""
        keys = self._project(self.image, images)
        queries = self._project(self.text, sentences)
        count = min(count, len(keys))

        best_rows = []
        for block in queries.split(BLOCK_SENTENCES):
            best_rows.append((block @ keys.T).topk(count).indices)
        return torch.cat(best_rows)

    def recall(self, held_out: HeldOut | None) -> dict[str, float]:
        """Return the share of validation sentences whose own image is in the best 1, 5 and 10.

        Training logs these, to show how good retrieval is. Without validation images there are
        none.
        """
        if held_out is None:
            return {}
        device = self.text.weight.device
        sentences = torch.from_numpy(held_out.sentences).to(device)
        images = torch.from_numpy(held_out.images).to(device)
        own_images = torch.from_numpy(held_out.image_of_sentence).to(device)
        is_own = self.rank(sentences, images, max(RECALL_RANKS)) == own_images[:, None]

        recalls = {}
        for rank in RECALL_RANKS:
            is_found = is_own[:, :rank].any(1)
            recalls[f"recall_at_{rank}"] = is_found.double().mean().item()
        return recalls


@dataclass(frozen=True)
class Retriever:
    """All that is needed to find images for a sentence: BERT, the towers, and the candidates."""

    encoder: SentenceEncoder
    towers: Towers
    images: np.ndarray  # the candidates' real features, even if the translator is given noise
    held_out: HeldOut | None = None
