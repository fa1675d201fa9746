"""DCCN, the dynamic context-guided capsule network (Lin et al. 2020).

In the last decoder layer, each target position gathers what it needs from the image by *routing*.
Every region of the image is a *low-level capsule*, which is just a vector. A few *high-level
capsules* start as that position's context from the source, and over some rounds take in the
low-level capsules that correlate with them. The same is done with the detected objects, each
represented by the embeddings of its class names. A gate mixes the two results.

`Fusion` in `base.py` explains when the model calls each method of `Dccn`. In shapes, B is the
number of sentences, T of target tokens, I of low-level capsules and J of high-level ones, and D is
the width of a state.
"""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.base import Backbone, Memory
from mmt.backbones.transformer import Transformer
from mmt.config import AsBefore, AtMost, Positive, key
from mmt.fusions.base import Fused, Inputs, ObjectOptions, WithinTransformer, regions_mask
from mmt.speed.dropout import Dropout


class DccnOptions(ObjectOptions):
    capsules: Annotated[Positive, AsBefore(1), AtMost(64)] = key(
        1, "The number of high-level capsules that each input is routed to."
    )
    routing_rounds: Annotated[Positive, AsBefore(2), AtMost(20)] = key(
        2, "The number of rounds of routing at each target position."
    )


def centred(values: Tensor) -> Tensor:
    """Give vectors mean 0 and length 1, so that the dot product of two is their correlation."""
    return F.normalize(values - values.mean(-1, keepdim=True), dim=-1, eps=1e-6)


class Routing(nn.Module):
    """Routes I low-level capsules to J high-level ones, guided by the decoder's context."""

    def __init__(self, options: DccnOptions, width: int, input_width: int) -> None:
        super().__init__()
        self.count = options.capsules
        self.rounds = options.routing_rounds
        self.project = nn.Linear(input_width, width)
        self.predict = nn.Linear(width, self.count * width, bias=False)
        self.compare = nn.Linear(width, width, bias=False)
        self.update = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(self.count * width, width)

    def capsules(self, values: Tensor, mask: Tensor) -> Tensor:
        """Compute the part of routing that no target position changes, once for each sentence.

        The result is (B, 1 + J, I, D): first the centred low-level capsules, and then what each
        predicts for each high-level capsule. It is one tensor so that a search can carry it as one
        input. Padding is zero.
        """
        low = self.project(values).relu() * mask[..., None]  # (B, I, D)
        predicted = self.predict(low).unflatten(2, (self.count, -1))  # (B, I, J, D)
        predicted = predicted.transpose(1, 2)
        return torch.cat([centred(low)[:, None], predicted], dim=1)

    def forward(self, context: Tensor, capsules: Tensor, mask: Tensor) -> Tensor:
        """Return what each position of the (B, T, D) context gathers from these `capsules`."""
        low = capsules[:, :1]  # (B, 1, I, D)
        predicted = capsules[:, 1:]  # (B, J, I, D)
        high = context[:, None].expand(-1, self.count, -1, -1)  # (B, J, T, D)
        # The logits of routing grow to (B, J, T, I). They start at 0, and at -inf for padding.
        logits = mask.to(context.dtype).log()[:, None, None]
        relevance = self._relevance(high, low)
        for round_number in range(1, self.rounds + 1):
            gathered = (logits.softmax(-1) + relevance) @ predicted  # (B, J, T, D)
            high = high * self.update(gathered)
            if round_number < self.rounds:
                relevance = self._relevance(high, low)
                agreement = gathered @ predicted.mT
                logits = logits + relevance * agreement
        return self.output(high.transpose(1, 2).flatten(2))

    def _relevance(self, high: Tensor, low: Tensor) -> Tensor:
        """Return the squashed correlation of each high-level capsule with each low-level one."""
        return (centred(self.compare(high)) @ low.mT).tanh()  # (B, J, T, I)


class Dccn(WithinTransformer):
    """Routes the image's regions and objects into the last decoder layer's context."""

    options = DccnOptions
    reads = "regions"
    reads_classes = True
    relative_cost = 2

    def __init__(self, options: DccnOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.regions = Routing(options, width, feature_width)
        self.objects = Routing(options, width, width)
        # Other fusions use `mmt.gate.Gate`, which logs how far the image outweighs the text. This
        # gate only weighs two visual inputs against each other, so it is a plain layer.
        self.gate = nn.Linear(2 * width, width, bias=False)

    def attach(self, backbone: Backbone) -> None:
        """Take from the Transformer its embedding, its dropout and the number of its last layer.

        The model calls this once, when it is built. The embedding is for the names of classes.
        """
        assert isinstance(backbone, Transformer)
        self.embed = backbone.embed
        self.last = backbone.decoder_layers - 1
        self.dropout = Dropout(backbone.settings.dropout)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Leave the text alone, and put both kinds of capsule in `inputs` for the decoder."""
        # What is popped is not needed again, and a search would otherwise copy it at each step.
        probabilities = inputs["image_probabilities"]  # (B, objects, classes), the likeliest first
        objects = self._embedded_classes(inputs.pop("class_tokens"), probabilities)
        region_mask = regions_mask(inputs)
        object_mask = probabilities[..., 0] > 0

        inputs["region mask"] = region_mask
        inputs["object mask"] = object_mask
        inputs["regions"] = self.regions.capsules(self.dropout(inputs.pop("image")), region_mask)
        inputs["objects"] = self.objects.capsules(self.dropout(objects), object_mask)
        return Fused([text])

    def _embedded_classes(self, tokens: Tensor, probabilities: Tensor) -> Tensor:
        """Represent each object by its class names' embeddings, weighted by their probabilities.

        `tokens` is (B, objects, classes, subwords), with -1 for padding. A name of several subwords
        has their mean. The result is (B, objects, D).
        """
        is_real = tokens >= 0
        subwords_in_name = is_real.sum(3, keepdim=True).clamp_min(1)
        weights = probabilities[..., None] * is_real / subwords_in_name
        embeddings = self.embed(tokens.clamp_min(0).flatten(2))  # (B, objects, all subwords, D)
        return (weights.flatten(2)[:, :, None] @ embeddings)[:, :, 0]

    def in_source_attention(self, layer: int, context: Tensor, inputs: Inputs) -> Tensor:
        """Replace the last decoder layer's context by a gated mix of the two routings."""
        if layer != self.last:
            return context
        regions = self.regions(context, inputs["regions"], inputs["region mask"])
        objects = self.objects(context, inputs["objects"], inputs["object mask"])
        share_of_regions = self.gate(torch.cat([regions, objects], dim=2)).sigmoid()
        return objects.lerp(regions, share_of_regions)
