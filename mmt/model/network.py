"""A backbone joined with a fusion."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmt.backbones import backbone_of
from mmt.backbones.base import Backbone, Memory
from mmt.config import Config, Decoding
from mmt.data.batching import Batch, shift_right
from mmt.data.vocabulary import FAIRSEQ, Codec, Specials
from mmt.fusions import fusion_of
from mmt.fusions.base import Fused
from mmt.model import contract, hooks, mixture, search
from mmt.model.extra_losses import ExtraLosses
from mmt.speed.output_loss import Losses, RealTokens, token_losses, weighted_loss
from mmt.speed.precision import normalizes_batches
from mmt.support.randomness import stream_seed

ACTOR = "actor"  # the translation model's name, among an objective's networks and in checkpoints


class Sizes(NamedTuple):
    source_words: int
    target_words: int
    feature_width: int

    @classmethod
    def of(cls, codec: Codec, feature_shape: tuple[int, ...]) -> "Sizes":
        return cls(len(codec.source), len(codec.target), feature_shape[-1] if feature_shape else 0)


def trained_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """Copies on the CPU. In training the parameters are views of one buffer."""
    weights = network.state_dict().items()
    return {name: value.to("cpu", copy=True).contiguous() for name, value in weights}


def _cast(memory: Memory, dtype: torch.dtype) -> Memory:
    return Memory(memory.states.to(dtype), memory.mask)


class Network(nn.Module):
    """From a batch to the decoder's states. Each `role` starts from weights of its own."""

    def __init__(
        self, config: Config, sizes: Sizes, role: str, specials: Specials = FAIRSEQ
    ) -> None:
        super().__init__()
        self.sizes, self.specials = sizes, specials
        self.prepared: Any = None
        torch.default_generator.manual_seed(stream_seed(config.system.seed, role, "backbone"))
        self.backbone = backbone_of(config).kind(
            config.backbone, sizes.source_words, sizes.target_words, role != ACTOR
        )
        torch.default_generator.manual_seed(stream_seed(config.system.seed, role, "fusion"))
        self.fusion = fusion_of(config).kind(
            config.fusion, self.backbone.width, sizes.feature_width
        )
        hooks.check_reachable(self.fusion, self.backbone)
        self.backbone.unplaced_tokens = self.fusion.unplaced_tokens
        self.backbone.specials = specials
        self.fusion.attach(self.backbone)
        if self.backbone.untouched:
            self.fusion.start_unchanged()

    def use_prepared(self, prepared: Any) -> None:
        """Hand the fusion what its class has prepared from the training data."""
        if prepared is not None:
            self.prepared = prepared
            self.fusion.use_prepared(prepared)

    @property
    def compares_sentences(self) -> bool:
        """If so, a batch in pieces would not have the gradient of the whole."""
        fusion = self.fusion
        asked = fusion.whole_batches or fusion.auxiliary_share or fusion.extra_loss_weights
        return bool(asked) or any(map(normalizes_batches, self.modules()))

    def count_parameters(self) -> int:
        return trained_parameters(self)

    def weights(self) -> dict[str, Tensor]:
        return weights_of(self)

    def real(self, tokens: Tensor) -> Tensor:
        """(B, length) ids to a mask that is false at padding."""
        return tokens != self.specials.pad

    def encode(self, batch: Batch) -> Fused:
        backbone, fusion, shape = (
            self.backbone,
            self.fusion,
            (len(batch.source), self.backbone.width),
        )
        words = Memory(backbone.embed(batch.source), self.real(batch.source))
        contract.check_memory(backbone, "embed", words, *shape)
        working = words.states.dtype
        dtype = hooks.fusion_dtype(fusion, working)
        inputs = {k: v.to(dtype) if v.is_floating_point() else v for k, v in batch.inputs.items()}

        words = fusion.before(_cast(words, dtype), inputs)
        contract.check_memory(fusion, "before", words, *shape)
        hook = hooks.encoder_hook(fusion, words.mask, inputs)
        text = backbone.encode(_cast(words, working), **hook)
        contract.check_memory(backbone, "encode", text, *shape)
        fused = fusion(_cast(text, dtype), inputs)
        contract.check_fused(fusion, fused, *shape)
        memories = [_cast(memory, working) for memory in fused.memories]
        return fused._replace(memories=memories, inputs=inputs)

    def decoder(self, fused: Fused) -> Backbone | hooks.HookedDecoder:
        if not hooks.enters_decoder(self.fusion):
            return self.backbone
        inputs = {k: mixture.per_image(v, fused.log_prior) for k, v in (fused.inputs or {}).items()}
        return hooks.HookedDecoder(self.backbone, self.fusion, inputs)

    def decode(self, fused: Fused, target: Tensor) -> Tensor:
        """The (B, T, D) state before each target token."""
        prefix = mixture.per_image(shift_right(target, self.specials), fused.log_prior)
        states = self.decoder(fused).decode(prefix, fused.memories)
        contract.check_states(self.backbone, "decode", states, (*prefix.shape, self.backbone.width))
        return states


class Model(Network):
    """The translation model. B is sentences and T target tokens."""

    def __init__(self, config: Config, sizes: Sizes, specials: Specials = FAIRSEQ) -> None:
        super().__init__(config, sizes, ACTOR, specials)
        self.extra_losses = ExtraLosses()

    def losses(self, fused: Fused, target: Tensor, mask: Tensor, smoothing: float = 0) -> Losses:
        """Each token's `smoothed` loss and its `nll`: both (B, T), and zero outside `mask`.

        Only the first has a gradient. With no smoothing they are equal.
        """
        states = self.decode(fused, target)
        target, mask = (mixture.per_image(part, fused.log_prior) for part in (target, mask))
        tokens, layer = RealTokens(mask), self.backbone.output_layer()
        losses = token_losses(tokens.take(states), layer, tokens.take(target), smoothing)
        return Losses(*(mixture.mix_losses(tokens.put(loss), fused.log_prior) for loss in losses))

    def loss(
        self, batch: Batch, mask: Tensor, weights: Tensor, smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        """The training loss and the NLL, each summed over the tokens in the (B, T) `mask`.

        In the loss, tokens count by their (B, T) `weights`, and the fusion's own losses are added.
        """
        fused = self.encode(batch)
        if fused.log_prior is None:
            tokens, layer = RealTokens(mask), self.backbone.output_layer()
            parts = self.decode(fused, batch.target), batch.target, weights * mask
            states, target, weights = map(tokens.take, parts)
            loss, nll = weighted_loss(states, layer, target, smoothing, weights)
            nll = nll * tokens.take(mask)
        else:
            smoothed, nll = self.losses(fused, batch.target, mask, smoothing)
            loss = (smoothed * weights * mask).sum()
        return self.extra_losses.added(loss, self.fusion, fused, mask), nll.detach().sum()

    @torch.no_grad()
    def translate(
        self, batch: Batch, decoding: Decoding, longest: int | None = None
    ) -> list[list[search.Hypothesis]]:
        """Each sentence's hypotheses, best first."""
        fused = self.encode(batch)
        source_tokens = self.real(batch.source).sum(1) - 1
        caps = (decoding.output_ratio * source_tokens).long() + decoding.output_margin
        caps = mixture.per_image(caps.clamp_max(longest or 2**62), fused.log_prior)
        decoder = self.decoder(fused)
        found = search.beam_search(decoder, fused.memories, caps, decoding.beam, self.specials)
        return [
            sorted(hypotheses, key=lambda each: -each.score(decoding.length_penalty))
            for hypotheses in mixture.merge_hypotheses(found, fused.log_prior)
        ]

    @torch.no_grad()
    def sample(self, batch: Batch, limit: int) -> tuple[Tensor, Tensor]:
        """(B, limit) ids drawn from the model, and their (B,) lengths."""
        fused = self.encode(batch)
        memories = mixture.draw_image(fused.memories, fused.log_prior)
        decoder = self.decoder(fused._replace(log_prior=None))
        return search.sample(decoder, memories, limit, self.specials)
