"""GMNMT, the graph-based multimodal encoder (Yin et al. 2020).

A sentence's words and its image's detected objects are the nodes of one graph. A word is *linked*
to the objects that it names. In each encoder layer, words attend to words and objects to objects,
and then gated messages pass both ways along the links. The decoder reads only the words.

`Fusion` in `base.py` explains when the model calls each method of `Gmnmt`. The *backbone* is the
Transformer that it is built into. A *bank* holds each sentence's objects, and its `own` arrays are
those that link words to them. A *mask* hides source words, so that a model needs the image.

In shapes, B is the number of sentences, S of source tokens and R of slots for objects. K is the
most links that a word has, and D is the width of a state.
"""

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

NO_LINK = -1


class GmnmtOptions(ObjectOptions):
    graph_layers: Annotated[Positive, AsBefore(3)] = key(
        3, "The most layers that the encoder keeps."
    )


def links_of(sentences: list[str], objects: Bank) -> np.ndarray:
    """Return the slots of the objects that each word is linked to, as (sentences, words, K).

    The links come from the corpus's graph files if it has them, and otherwise from the words that
    name an object's class.
    """
    if "links" in objects.own:
        links = _without_hidden_words(objects.own["links"], sentences)
    elif objects.classes:
        links = grounded(sentences, objects.own["labels"], objects.classes)
    else:
        raise InputError(
            "gmnmt links words to objects by their classes, and these objects have none. Add "
            "their classes and classes.txt, or graph files."
        )
    return _onto_real_objects(links, objects.parts["mask"]).astype(np.int16)


def _without_hidden_words(links: np.ndarray, sentences: list[str]) -> np.ndarray:
    """Cut the links of the words that a mask hides, since a link would give such a word away."""
    links = links.copy()
    for word_links, sentence in zip(links, sentences, strict=True):
        words = sentence.split()[: len(word_links)]
        hidden_positions = [position for position, word in enumerate(words) if word == MASK]
        word_links[hidden_positions] = NO_LINK
    return links


def _onto_real_objects(links: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """Move each link that points at an empty slot to a real object of the same image.

    That happens when a sentence is given another image, which may have fewer objects than its own.
    `is_real` is (sentences, R).
    """
    rows = np.arange(len(links))[:, None, None]
    real_slots_first = np.argsort(~is_real, axis=1, kind="stable")
    object_counts = is_real.sum(1)
    moved = real_slots_first[rows, links % object_counts[rows]]
    stays = (links < 0) | is_real[rows, links]
    return np.where(stays, links, moved)


class GraphLayer(nn.Module):
    """The objects' half of a layer, and the messages. The words' half is the backbone's own."""

    def __init__(self, options: TransformerOptions) -> None:
        """Build the objects' sublayers and the messages' gates, in the Transformer's own sizes."""
        super().__init__()
        width = options.width
        self.heads = options.heads
        self.query_key = nn.Linear(width, 2 * width)
        # The gates of the messages, each of which looks at both ends of its link.
        self.to_words = nn.Linear(2 * width, width)
        self.to_objects = nn.Linear(2 * width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, options.feed_forward),
            nn.ReLU(),
            nn.Linear(options.feed_forward, width),
        )
        self.after_attention = AddAndNorm(width, options.dropout)
        self.after_words = AddAndNorm(width, options.dropout)
        self.after_objects = AddAndNorm(width, options.dropout)
        self.after_feed_forward = AddAndNorm(width, options.dropout)

    def forward(
        self, words: Tensor, objects: Memory, edges: Tensor, is_last: bool
    ) -> tuple[Tensor, Tensor]:
        """Pass messages along the links, and return the new states of the words and the objects.

        `edges` is (B, S K, R). Each token has K rows, which are one-hot for a link and else zero.
        """
        nodes = self.after_attention(objects.states, self._attention(objects))  # (B, R, D)
        linked = (edges @ nodes).unflatten(1, (words.size(1), -1))  # (B, S, K, D)
        both_ends = torch.cat([words[:, :, None].expand_as(linked), linked], dim=3)

        to_words = (self.to_words(both_ends).sigmoid() * linked).sum(2)
        new_words = self.after_words(words, to_words)
        if is_last:  # Nothing reads the objects again.
            return new_words, nodes

        to_objects = (self.to_objects(both_ends).sigmoid() * words[:, :, None]).flatten(1, 2)
        nodes = self.after_objects(nodes, edges.mT @ to_objects)
        return new_words, self.after_feed_forward(nodes, self.feed_forward(nodes))

    def _attention(self, objects: Memory) -> Tensor:
        """Let the objects attend to each other. Neither values nor output are projected."""
        queries, keys = self.query_key(objects.states).chunk(2, dim=2)
        queries = self._in_heads(queries)
        keys = self._in_heads(keys)
        values = self._in_heads(objects.states)
        bias = padding_bias(objects.mask, values.dtype)
        return attend(queries, keys, values, bias).transpose(1, 2).flatten(2)

    def _in_heads(self, states: Tensor) -> Tensor:
        """Split (B, R, D) into (B, heads, R, D / heads)."""
        return states.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Gmnmt(WithinTransformer):
    """Builds each sentence's graph, and passes its messages inside the encoder's layers."""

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
        """Shorten the encoder to the graph's depth, and give each of its layers a `GraphLayer`."""
        assert isinstance(backbone, Transformer)
        backbone.keep_encoder_layers(self.most_layers)
        self.dropout = Dropout(backbone.settings.dropout)
        self.layers = nn.ModuleList(GraphLayer(backbone.settings) for _ in backbone.encoder)

    @classmethod
    def prepare_data(
        cls, options: Any, data: TrainingData, images: Bank | None, device: torch.device
    ) -> None:
        """Say how many training sentences have a link, and refuse a corpus in which none has.

        Without links the model would silently be text-only. If a mask is in use, that may be meant,
        and so it is allowed.
        """
        assert images is not None
        has_link = (links_of(data.sentences, images) >= 0).any((1, 2))
        share = has_link.mean()
        hides_no_word = data.mask == Mask()  # A mask may be meant to hide every linked word.
        if not share and hides_no_word:
            raise InputError(
                "No word of the training text names a detected class, so no image would reach "
                "gmnmt's words. Add the source language's words to the objects' classes.txt."
            )
        say_once(f"{share:.0%} of the training sentences have a word that is linked to an object.")

    def obstacles(self, training: Bank | None) -> list[str]:
        """Return the reason why no gain may be claimed, if the links come from graph files.

        A gain is shown against *controls*, which train on noise or on wrong images. Graph files
        describe the right image, so those controls would not be blind to it.
        """
        if training is None or "links" not in training.own:
            return []
        return [
            "graph files give the controls the edges of the real image. Move them away, and words "
            "are linked to the classes of whichever image is given"
        ]

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """Return a split's objects, their mask and each word's links, to be cut into batches."""
        assert images is not None
        links = links_of(sentences, images)
        # One more word, with no links, stands for every later word, for the end and for padding.
        links = np.pad(links, [(0, 0), (0, 1), (0, 0)], constant_values=NO_LINK)
        return {"image": images, "image_mask": images.parts["mask"], "links": links}

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        """Leave the words alone, and put the graph's edges and its objects' states in `inputs`."""
        inputs["edges"] = _edges_of_tokens(inputs).to(words.states.dtype)
        inputs["nodes"] = self.dropout(self.project(inputs["image"]))
        return words

    def in_encoder_layer(self, layer: int, states: Tensor, mask: Tensor, inputs: Inputs) -> Tensor:
        """Exchange messages with the objects, whose new states stay in `inputs`."""
        objects = Memory(inputs["nodes"], inputs["image_mask"])
        is_last = layer + 1 == len(self.layers)
        states, inputs["nodes"] = self.layers[layer](states, objects, inputs["edges"], is_last)
        return states


def _edges_of_tokens(inputs: Inputs) -> Tensor:
    """Give each subword token its word's links, as (B, S K, R) rows that are one-hot or empty."""
    word_links = inputs["links"]  # (B, words, K)
    unlinked_word = word_links.size(1) - 1
    word_of_token = inputs["word"]  # (B, S)
    word_of_token = word_of_token.where(word_of_token >= 0, unlinked_word).clamp_max(unlinked_word)

    index = word_of_token[..., None].expand(-1, -1, word_links.size(2))
    token_links = word_links.gather(1, index).flatten(1)  # (B, S K)
    slots = torch.arange(inputs["image_mask"].size(1), device=token_links.device)
    return token_links[..., None] == slots
