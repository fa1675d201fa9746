"""Words and detected objects as the nodes of one graph, joined by gated edges (Yin et al. 2020)."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from mmt.backbones.base import Backbone, Memory
from mmt.backbones.transformer import Transformer, TransformerOptions
from mmt.config import AsBefore, Positive, key
from mmt.data.batching import Rows
from mmt.data.masking import MASK, Mask
from mmt.errors import InputError
from mmt.fusions.base import Inputs, ObjectOptions, WithinTransformer
from mmt.speed.add_and_norm import AddAndNorm
from mmt.speed.attention import attend, padding_bias
from mmt.speed.dropout import Dropout
from mmt.support.console import say_once
from mmt.vision.banks import Bank
from mmt.vision.classes import grounded
from mmt.vision.training_data import TrainingData


class GmnmtOptions(ObjectOptions):
    graph_layers: Annotated[Positive, AsBefore(3)] = key(
        3, "The most layers that the encoder keeps."
    )


def links_of(sentences: list[str], objects: Bank) -> np.ndarray:
    """(N, words, K) objects: those that each word names, or those that a graph file gives."""
    if "links" in objects.own:
        links = objects.own["links"].copy()
        for word_links, sentence in zip(links, sentences, strict=True):
            words = sentence.split()[: len(word_links)]
            word_links[[n for n, word in enumerate(words) if word == MASK]] = -1
    elif objects.classes:
        links = grounded(sentences, objects.own["labels"], objects.classes)
    else:
        raise InputError(
            "gmnmt links words to objects by their classes, and these objects have none. Add "
            "their classes and classes.txt, or graph files."
        )
    # Another image may have fewer objects. An edge to an empty slot moves to a real one.
    mask, rows = objects.parts["mask"], np.arange(len(links))[:, None, None]
    moved = np.argsort(~mask, axis=1, kind="stable")[rows, links % mask.sum(1)[rows]]
    return np.where((links < 0) | mask[rows, links], links, moved).astype(np.int16)


class GraphLayer(nn.Module):
    """The objects' half of a layer, and the edges. The words' half is the backbone's own."""

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        width, self.heads = options.width, options.heads
        self.query_key = nn.Linear(width, 2 * width)
        self.to_words, self.to_objects = nn.Linear(2 * width, width), nn.Linear(2 * width, width)
        inner = nn.Linear(width, options.feed_forward), nn.Linear(options.feed_forward, width)
        self.feed_forward = nn.Sequential(inner[0], nn.ReLU(), inner[1])
        self.after_attention, self.after_words, self.after_objects, self.after_feed_forward = (
            AddAndNorm(width, options.dropout) for _ in range(4)
        )

    def forward(
        self, words: Tensor, objects: Memory, edges: Tensor, is_last: bool
    ) -> tuple[Tensor, Tensor]:
        """`edges` is (B, S K, R): for each token, K rows that are one-hot or empty."""
        nodes = self.after_attention(objects.states, self._attention(objects))
        linked = (edges @ nodes).unflatten(1, (words.size(1), -1))  # (B, S, K, D)
        ends = torch.cat([words[:, :, None].expand_as(linked), linked], dim=3)
        mixed = self.after_words(words, (self.to_words(ends).sigmoid() * linked).sum(2))
        if is_last:  # the decoder reads only the words
            return mixed, nodes
        sent = (self.to_objects(ends).sigmoid() * words[:, :, None]).flatten(1, 2)
        nodes = self.after_objects(nodes, edges.mT @ sent)
        return mixed, self.after_feed_forward(nodes, self.feed_forward(nodes))

    def _attention(self, objects: Memory) -> Tensor:
        parts = (*self.query_key(objects.states).chunk(2, dim=2), objects.states)
        queries, keys, values = (p.unflatten(2, (self.heads, -1)).transpose(1, 2) for p in parts)
        bias = padding_bias(objects.mask, values.dtype)
        return attend(queries, keys, values, bias).transpose(1, 2).flatten(2)


class Gmnmt(WithinTransformer):
    options = GmnmtOptions
    reads = "objects"
    reads_words = True
    recipes: ClassVar = {"transformer": {"dropout": 0.5}}
    relative_cost = 2

    def __init__(self, options: GmnmtOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.most_layers = options.graph_layers
        self.project = nn.Sequential(
            nn.Linear(feature_width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )

    def attach(self, backbone: Backbone) -> None:
        assert isinstance(backbone, Transformer)
        backbone.keep_encoder_layers(self.most_layers)
        self.dropout = Dropout(backbone.settings.dropout)
        self.layers = nn.ModuleList(GraphLayer(backbone.settings) for _ in backbone.encoder)

    @classmethod
    def prepare_data(
        cls, options: Any, data: TrainingData, images: Bank | None, device: torch.device
    ) -> None:
        assert images is not None
        share = (links_of(data.sentences, images) >= 0).any((1, 2)).mean()
        if not share and data.mask == Mask():
            raise InputError(
                "No word of the training text names a detected class, so no image would reach "
                "gmnmt's words. Add the source language's words to the objects' classes.txt."
            )
        say_once(f"{share:.0%} of the training sentences have a word that is linked to an object.")

    def obstacles(self, training: Bank | None) -> list[str]:
        if training is None or "links" not in training.own:
            return []
        return [
            "graph files give the controls the edges of the real image. Move them away, and words "
            "are linked to the classes of whichever image is given"
        ]

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        assert images is not None
        links = links_of(sentences, images)
        # A last row with no edges stands for every later word, the end and padding.
        links = np.pad(links, [(0, 0), (0, 1), (0, 0)], constant_values=-1)
        return {"image": images, "image_mask": images.parts["mask"], "links": links}

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        links, slots = inputs["links"], inputs["image_mask"].size(1)
        last = links.size(1) - 1
        places = inputs["word"].where(inputs["word"] >= 0, last).clamp_max(last)
        links = links.gather(1, places[..., None].expand(-1, -1, links.size(2))).flatten(1)
        edges = links[..., None] == torch.arange(slots, device=links.device)
        inputs["edges"] = edges.to(words.states.dtype)
        inputs["nodes"] = self.dropout(self.project(inputs["image"]))
        return words

    def in_encoder_layer(self, layer: int, states: Tensor, mask: Tensor, inputs: Inputs) -> Tensor:
        objects, is_last = (
            Memory(inputs["nodes"], inputs["image_mask"]),
            layer + 1 == len(self.layers),
        )
        states, inputs["nodes"] = self.layers[layer](states, objects, inputs["edges"], is_last)
        return states
