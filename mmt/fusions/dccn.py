"""Capsules of regions and of objects, routed by the decoder's context (Lin et al. 2020)."""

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
        1, "The high-level capsules that each input is routed to."
    )
    routing_rounds: Annotated[Positive, AsBefore(2), AtMost(20)] = key(
        2, "The rounds of routing at each target position."
    )


def centred(values: Tensor) -> Tensor:
    """The dot product of two such vectors is Pearson's correlation."""
    return F.normalize(values - values.mean(-1, keepdim=True), dim=-1, eps=1e-6)


class Routing(nn.Module):
    """From I low-level capsules to J high-level ones."""

    def __init__(self, options: DccnOptions, width: int, input_width: int) -> None:
        super().__init__()
        self.count, self.rounds = options.capsules, options.routing_rounds
        self.project = nn.Linear(input_width, width)
        self.predict = nn.Linear(width, self.count * width, bias=False)
        self.compare, self.update = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.output = nn.Linear(self.count * width, width)

    def capsules(self, values: Tensor, mask: Tensor) -> Tensor:
        """(B, 1 + J, I, D): each capsule centred, then its predictions. Padding is zero."""
        low = self.project(values).relu() * mask[..., None]
        predicted = self.predict(low).unflatten(2, (self.count, -1)).transpose(1, 2)
        return torch.cat([centred(low)[:, None], predicted], dim=1)

    def forward(self, context: Tensor, capsules: Tensor, mask: Tensor) -> Tensor:
        low, predicted = capsules[:, :1], capsules[:, 1:]
        high = context[:, None].expand(-1, self.count, -1, -1)  # (B, J, T, D)
        logits = mask.to(context.dtype).log()[:, None, None]  # (B, J, T, I)
        relevance = (centred(self.compare(high)) @ low.mT).tanh()
        for number in range(1, self.rounds + 1):
            gathered = (logits.softmax(-1) + relevance) @ predicted
            high = high * self.update(gathered)
            if number < self.rounds:
                relevance = (centred(self.compare(high)) @ low.mT).tanh()
                logits = logits + relevance * (gathered @ predicted.mT)
        return self.output(high.transpose(1, 2).flatten(2))


class Dccn(WithinTransformer):
    options = DccnOptions
    reads = "regions"
    reads_classes = True
    relative_cost = 2

    def __init__(self, options: DccnOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.regions = Routing(options, width, feature_width)
        self.objects = Routing(options, width, width)
        self.gate = nn.Linear(2 * width, width, bias=False)  # both sides are visual, so no `Gate`

    def attach(self, backbone: Backbone) -> None:
        assert isinstance(backbone, Transformer)
        self.embed, self.last = backbone.embed, backbone.decoder_layers - 1
        self.dropout = Dropout(backbone.settings.dropout)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        tokens, probabilities = inputs.pop("class_tokens"), inputs["image_probabilities"]
        real = tokens >= 0  # (B, R, classes, subwords)
        weights = probabilities[..., None] * real / real.sum(3, keepdim=True).clamp_min(1)
        words = self.embed(tokens.clamp_min(0).flatten(2))
        objects = (weights.flatten(2)[:, :, None] @ words)[:, :, 0]
        masks = regions_mask(inputs), probabilities[..., 0] > 0
        inputs["region mask"], inputs["object mask"] = masks
        inputs["regions"] = self.regions.capsules(self.dropout(inputs.pop("image")), masks[0])
        inputs["objects"] = self.objects.capsules(self.dropout(objects), masks[1])
        return Fused([text])

    def in_source_attention(self, layer: int, context: Tensor, inputs: Inputs) -> Tensor:
        if layer != self.last:
            return context
        regions = self.regions(context, inputs["regions"], inputs["region mask"])
        objects = self.objects(context, inputs["objects"], inputs["object mask"])
        return objects.lerp(regions, self.gate(torch.cat([regions, objects], dim=2)).sigmoid())
