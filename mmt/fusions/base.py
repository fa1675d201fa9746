"""What a fusion is: the way an image reaches the translator."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from torch import Tensor, nn

from mmt.backbones.base import Backbone, Memory
from mmt.config import Options
from mmt.data.batching import Rows
from mmt.vision.banks import Bank
from mmt.vision.stored import Kind

Inputs = dict[str, Tensor]


class Fused(NamedTuple):
    memories: list[Memory]  # with a prior, K consecutive rows for each sentence
    log_prior: Tensor | None = None  # (B, K)
    auxiliary: Tensor | None = None  # a loss, summed over the batch
    retrieved: Tensor | None = None  # (B, K) rows of the pool, for the log; -1 is an empty slot


class Fusion(nn.Module):
    """Override `before`, `forward` or both. As it stands, it leaves the text alone."""

    options: ClassVar[type[Options]] = Options  # each field becomes a key
    reads: ClassVar[Kind | None] = "pooled"
    own_image: ClassVar[Literal["always", "training", "never"]] = "always"
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # defaults of other keys, by backbone
    revision: ClassVar[int] = 1  # raise it when results change; it is part of a trial's id
    auxiliary_share = 0.0  # of the loss

    def __init__(self, options: Any, width: int, feature_width: int) -> None:
        super().__init__()

    def attach(self, backbone: Backbone) -> None:
        """Change the backbone, before any training."""

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """One row a sentence of whatever `before` and `forward` need."""
        return {} if images is None else {"image": images}

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        """From the source's embeddings to the encoder's input."""
        return words

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """From the encoder's output to what the decoder reads."""
        return Fused([text])

    def figures(self) -> dict[str, float]:
        """Anything to log after each epoch."""
        return {}


class TextOnly(Fusion):
    reads = None
    own_image = "never"
