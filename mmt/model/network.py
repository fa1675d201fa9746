"""A backbone joined with a fusion: the translator, and the critic that mirrors it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mmt.backbones import BACKBONES
from mmt.backbones.base import Memory
from mmt.config import Config, Decoding
from mmt.data.batching import Batch, shift_right
from mmt.data.vocabulary import PAD, Codec
from mmt.fusions.base import Fused
from mmt.fusions.lookup import find_fusion
from mmt.model import mixture, search
from mmt.speed.output_loss import Losses, token_losses, weighted_loss
from mmt.support.randomness import stream_seed


class Sizes(NamedTuple):
    source_words: int
    target_words: int
    feature_width: int

    @classmethod
    def of(cls, codec: Codec, feature_shape: tuple[int, ...]) -> "Sizes":
        return cls(len(codec.source), len(codec.target), feature_shape[-1] if feature_shape else 0)


class Network(nn.Module):
    def __init__(self, config: Config, sizes: Sizes, role: str) -> None:
        super().__init__()
        system = config.system
        torch.manual_seed(stream_seed(system.seed, role, "backbone"))
        self.backbone = BACKBONES[system.backbone](
            config.backbone, sizes.source_words, sizes.target_words, critic=role == "critic"
        )
        torch.manual_seed(stream_seed(system.seed, role, "fusion"))
        self.fusion = find_fusion(system.fusion).kind(
            config.fusion, self.backbone.width, sizes.feature_width
        )
        self.fusion.attach(self.backbone)

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)

    def weights(self) -> dict[str, Tensor]:
        """Copies on the CPU. In training the parameters are views of one buffer."""
        return {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()}

    def encode(self, batch: Batch) -> Fused:
        words = Memory(self.backbone.embed(batch.source), batch.source != PAD)
        inputs = {
            name: values.to(words.states.dtype) if values.is_floating_point() else values
            for name, values in batch.inputs.items()
        }
        return self.fusion(self.backbone.encode(self.fusion.before(words, inputs)), inputs)

    def decode(self, fused: Fused, target: Tensor) -> Tensor:
        """The state before each target token."""
        prefix = mixture.per_image(shift_right(target), fused.log_prior)
        return self.backbone.decode(prefix, fused.memories)


class Model(Network):
    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__(config, sizes, "actor")

    def losses(self, fused: Fused, target: Tensor, mask: Tensor, smoothing: float = 0) -> Losses:
        """Both (B, T), and zero outside `mask`."""
        states = self.decode(fused, target)
        target, mask = (mixture.per_image(part, fused.log_prior) for part in (target, mask))
        rows = _counted(mask)
        layer = self.backbone.output_layer()
        losses = token_losses(_take(states, rows), layer, _take(target, rows), smoothing)
        return Losses(*(mixture.mix_losses(_put(x, rows, mask), fused.log_prior) for x in losses))

    def loss(
        self, batch: Batch, mask: Tensor, weights: Tensor, smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        """The training loss, its tokens weighted by (B, T) `weights`, and their summed NLL."""
        fused = self.encode(batch)
        if fused.log_prior is None:
            rows = _counted(mask)
            states, target, weights = (
                _take(part, rows)
                for part in (self.decode(fused, batch.target), batch.target, weights * mask)
            )
            layer = self.backbone.output_layer()
            loss, nll = weighted_loss(states, layer, target, smoothing, weights)
            nll = nll * _take(mask, rows)
        else:
            smoothed, nll = self.losses(fused, batch.target, mask, smoothing)
            loss = (smoothed * weights * mask).sum()
        if fused.auxiliary is not None:
            share = self.fusion.auxiliary_share
            loss = (1 - share) * loss + share * fused.auxiliary
        return loss, nll.detach().sum()

    @torch.no_grad()
    def translate(self, batch: Batch, decoding: Decoding) -> list[list[search.Hypothesis]]:
        """Each sentence's hypotheses, best first."""
        fused = self.encode(batch)
        source_tokens = (batch.source != PAD).sum(1) - 1
        caps = (decoding.output_ratio * source_tokens).long() + decoding.output_margin
        caps = mixture.per_image(caps, fused.log_prior)
        found = search.beam_search(self.backbone, fused.memories, caps, decoding.beam)
        return [
            sorted(hypotheses, key=lambda each: -each.score(decoding.length_penalty))
            for hypotheses in mixture.merge_hypotheses(found, fused.log_prior)
        ]

    @torch.no_grad()
    def sample(self, batch: Batch, limit: int) -> tuple[Tensor, Tensor]:
        fused = self.encode(batch)
        memories = mixture.draw_image(fused.memories, fused.log_prior)
        return search.sample(self.backbone, memories, limit)


class Critic(Network):
    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__(config, sizes, "critic")
        self.value = nn.Linear(self.backbone.width, 1)
        # Returns lie within about one of zero; a random head would swamp them at first.
        nn.init.zeros_(self.value.bias)
        nn.init.normal_(self.value.weight, std=0.1 / self.backbone.width**0.5)

    def forward(self, batch: Batch) -> Tensor:
        """The (B, T) return expected before each target token is chosen."""
        fused = self.encode(batch)
        values = self.value(self.decode(fused, batch.target))[..., 0]
        return mixture.mix_values(values, fused.log_prior)


def _counted(mask: Tensor) -> Tensor | None:
    """The tokens worth scoring. On a GPU that is all: finding them would stall it."""
    return None if mask.is_cuda else mask.flatten().nonzero()[:, 0]


def _take(values: Tensor, rows: Tensor | None) -> Tensor:
    return values.flatten(0, 1) if rows is None else values.flatten(0, 1).index_select(0, rows)


def _put(values: Tensor, rows: Tensor | None, mask: Tensor) -> Tensor:
    if rows is not None:
        values = values.new_zeros(mask.numel()).index_copy(0, rows, values)
    return values.view_as(mask) * mask
