"""The translation model: a backbone joined with a fusion.

The *backbone* is a text-only encoder-decoder, and the *fusion* brings the image into it. Encoding
gives `Fused`, which holds the *memories* that the decoder attends over. `Network` goes as far as
the decoder's states, which is all that the critic of reinforcement learning needs. `Model` adds the
losses and the search.

A fusion may make the model a mixture over several retrieved images. It then gives a `log_prior`,
and the calls to `mixture` deal with that. Without one, those calls change nothing.

In shapes, B is the number of sentences, T of target tokens, and D the width of a state. NLL is the
negative log-likelihood of a target token.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmt.backbones import backbone_of
from mmt.backbones.base import Backbone, Memory
from mmt.config import Config, Decoding
from mmt.data.batching import Batch, shift_right
from mmt.data.vocabulary import FAIRSEQ, Codec, Specials
from mmt.fusions import fusion_of
from mmt.fusions.base import Fused, Inputs
from mmt.model import contract, hooks, mixture, search
from mmt.model.extra_losses import ExtraLosses
from mmt.speed.output_loss import Losses, RealTokens, token_losses, weighted_loss
from mmt.speed.precision import normalizes_batches
from mmt.support.randomness import stream_seed

ACTOR = "actor"  # the translation model's name, among an objective's networks and in checkpoints


class Sizes(NamedTuple):
    """The sizes of a network that follow from the data, and not from the user's keys."""

    source_words: int
    target_words: int
    feature_width: int  # 0 for a model that reads no image

    @classmethod
    def of(cls, codec: Codec, feature_shape: tuple[int, ...]) -> "Sizes":
        """Read the sizes off the vocabularies, and off the shape of one image's features."""
        feature_width = feature_shape[-1] if feature_shape else 0
        return cls(len(codec.source), len(codec.target), feature_width)


def trained_parameters(network: nn.Module) -> int:
    """Count the values of the network's parameters that are not frozen."""
    return sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the network's weights on the CPU, to save or to average.

    They must be copied, because in training all parameters are views of one buffer.
    """
    weights = {}
    for name, value in network.state_dict().items():
        weights[name] = value.to("cpu", copy=True).contiguous()
    return weights


def _cast(memory: Memory, dtype: torch.dtype) -> Memory:
    """Convert a memory's states to `dtype`, since a fusion and its backbone may differ in type."""
    return Memory(memory.states.to(dtype), memory.mask)


def _cast_inputs(inputs: Inputs, dtype: torch.dtype) -> Inputs:
    """Convert a fusion's floating-point inputs to `dtype`. Ids and masks stay as they are."""
    converted = {}
    for name, values in inputs.items():
        converted[name] = values.to(dtype) if values.is_floating_point() else values
    return converted


class Network(nn.Module):
    """A backbone with a fusion, which turns a batch into the decoder's states.

    `role` is the network's name in its objective, such as the actor or the critic. Each role starts
    from random weights of its own.
    """

    def __init__(
        self, config: Config, sizes: Sizes, role: str, specials: Specials = FAIRSEQ
    ) -> None:
        """Build the backbone and the fusion that the config names, and fit them together."""
        super().__init__()
        self.sizes = sizes
        self.specials = specials
        self.prepared: Any = None
        seed = config.system.seed

        # The two parts are seeded apart, so one seed gives every fusion the same backbone.
        torch.default_generator.manual_seed(stream_seed(seed, role, "backbone"))
        headless = role != ACTOR  # Only the actor needs an output layer.
        self.backbone = backbone_of(config).kind(
            config.backbone, sizes.source_words, sizes.target_words, headless
        )
        torch.default_generator.manual_seed(stream_seed(seed, role, "fusion"))
        self.fusion = fusion_of(config).kind(
            config.fusion, self.backbone.width, sizes.feature_width
        )

        hooks.check_reachable(self.fusion, self.backbone)
        self.backbone.unplaced_tokens = self.fusion.unplaced_tokens
        self.backbone.specials = specials
        self.fusion.attach(self.backbone)
        is_pretrained = bool(self.backbone.untouched)
        if is_pretrained:  # A new fusion must not disturb what the backbone has learned.
            self.fusion.start_unchanged()

    def use_prepared(self, prepared: Any) -> None:
        """Hand the fusion what its class has prepared from the training data, if anything.

        An example is a pool of images to retrieve from. It is kept here too, to be saved with the
        model.
        """
        if prepared is not None:
            self.prepared = prepared
            self.fusion.use_prepared(prepared)

    @property
    def compares_sentences(self) -> bool:
        """Whether one sentence's loss may depend on the others in its batch.

        If so, a batch must not be split into pieces, which would not have the whole's gradient.
        """
        fusion = self.fusion
        if fusion.whole_batches or fusion.auxiliary_share or fusion.extra_loss_weights:
            return True
        return any(normalizes_batches(module) for module in self.modules())

    def count_parameters(self) -> int:
        """Count the values of the parameters that are trained."""
        return trained_parameters(self)

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the weights on the CPU."""
        return weights_of(self)

    def real(self, tokens: Tensor) -> Tensor:
        """Return a mask for (B, length) ids that is true at real tokens, and false at padding."""
        return tokens != self.specials.pad

    def encode(self, batch: Batch) -> Fused:
        """Encode the source sentences with their images, into memories for the decoder.

        The fusion can act before the encoder, inside its layers and after it. Either part may be a
        user's class, so each result is checked.
        """
        backbone = self.backbone
        fusion = self.fusion
        sentences = len(batch.source)

        words = Memory(backbone.embed(batch.source), self.real(batch.source))
        contract.check_memory(backbone, "embed", words, sentences, backbone.width)

        # A fusion may need float32 while the backbone runs in bf16.
        backbone_dtype = words.states.dtype
        fusion_dtype = hooks.fusion_dtype(fusion, backbone_dtype)
        inputs = _cast_inputs(batch.inputs, fusion_dtype)

        words = fusion.before(_cast(words, fusion_dtype), inputs)
        contract.check_memory(fusion, "before", words, sentences, backbone.width)

        hook = hooks.encoder_hook(fusion, words.mask, inputs)
        text = backbone.encode(_cast(words, backbone_dtype), **hook)
        contract.check_memory(backbone, "encode", text, sentences, backbone.width)

        fused = fusion(_cast(text, fusion_dtype), inputs)
        contract.check_fused(fusion, fused, sentences, backbone.width)
        memories = [_cast(memory, backbone_dtype) for memory in fused.memories]
        return fused._replace(memories=memories, inputs=inputs)

    def decoder(self, fused: Fused) -> Backbone | hooks.HookedDecoder:
        """Return what decodes this batch: the backbone, wrapped if the fusion acts inside it."""
        if not hooks.enters_decoder(self.fusion):
            return self.backbone
        inputs = {}
        for name, values in (fused.inputs or {}).items():
            inputs[name] = mixture.per_image(values, fused.log_prior)
        return hooks.HookedDecoder(self.backbone, self.fusion, inputs)

    def decode(self, fused: Fused, target: Tensor) -> Tensor:
        """Return the (B, T, D) states from which each of the (B, T) target tokens is predicted."""
        prefix = shift_right(target, self.specials)
        prefix = mixture.per_image(prefix, fused.log_prior)
        states = self.decoder(fused).decode(prefix, fused.memories)
        contract.check_states(self.backbone, "decode", states, (*prefix.shape, self.backbone.width))
        return states


class Model(Network):
    """The translation model: a network with its losses, its beam search and its sampling."""

    def __init__(self, config: Config, sizes: Sizes, specials: Specials = FAIRSEQ) -> None:
        super().__init__(config, sizes, ACTOR, specials)
        self.extra_losses = ExtraLosses()

    def losses(self, fused: Fused, target: Tensor, mask: Tensor, smoothing: float = 0) -> Losses:
        """Return each token's `smoothed` loss and its `nll`: both (B, T), and zero outside `mask`.

        Only the first has a gradient. With no smoothing they are equal.
        """
        states = self.decode(fused, target)
        target = mixture.per_image(target, fused.log_prior)
        tokens = RealTokens(mixture.per_image(mask, fused.log_prior))
        layer = self.backbone.output_layer()
        losses = token_losses(tokens.take(states), layer, tokens.take(target), smoothing)
        return Losses(
            smoothed=mixture.mix_losses(tokens.put(losses.smoothed), fused.log_prior),
            nll=mixture.mix_losses(tokens.put(losses.nll), fused.log_prior),
        )

    def loss(
        self, batch: Batch, mask: Tensor, weights: Tensor, smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the training loss and the NLL, each summed over the tokens in the (B, T) `mask`.

        In the loss, tokens count by their (B, T) `weights`, and the fusion's own losses are added.
        Those weights are 1 for maximum likelihood, and the advantages in reinforcement learning.
        """
        fused = self.encode(batch)
        # The two branches give `nll` different shapes, but only its sum is used.
        if fused.log_prior is None:  # The model is no mixture over images.
            loss, nll = self._loss_in_one_pass(fused, batch.target, mask, weights, smoothing)
        else:
            smoothed, nll = self.losses(fused, batch.target, mask, smoothing)
            loss = (smoothed * weights * mask).sum()
        loss = self.extra_losses.added(loss, self.fusion, fused, mask)
        return loss, nll.detach().sum()

    def _loss_in_one_pass(
        self, fused: Fused, target: Tensor, mask: Tensor, weights: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of the losses, and each token's NLL, faster than `losses` can.

        The NLL is flat, with a value for each token that `RealTokens` takes, and zero at padding.

        `weighted_loss` works out the gradient along with the loss, so the logits are computed only
        once. A mixture cannot do that, since there a token's part in the gradient depends on the
        losses under the other images.
        """
        tokens = RealTokens(mask)
        layer = self.backbone.output_layer()
        states = self.decode(fused, target)
        weights = weights * mask
        loss, nll = weighted_loss(
            tokens.take(states), layer, tokens.take(target), smoothing, tokens.take(weights)
        )
        return loss, nll * tokens.take(mask)  # On a GPU, padding is among the tokens taken.

    @torch.no_grad()
    def translate(
        self, batch: Batch, decoding: Decoding, longest: int | None = None
    ) -> list[list[search.Hypothesis]]:
        """Return each sentence's hypotheses from beam search, best first.

        A translation's length is limited by that of its source, and by `longest` if that is given.
        """
        fused = self.encode(batch)
        source_tokens = self.real(batch.source).sum(1) - 1  # without the end of the sentence
        most_tokens = (decoding.output_ratio * source_tokens).long() + decoding.output_margin
        if longest:
            most_tokens = most_tokens.clamp_max(longest)
        most_tokens = mixture.per_image(most_tokens, fused.log_prior)

        hypothesis_lists = search.beam_search(
            self.decoder(fused), fused.memories, most_tokens, decoding.beam, self.specials
        )
        hypothesis_lists = mixture.merge_hypotheses(hypothesis_lists, fused.log_prior)

        def cost(hypothesis: search.Hypothesis) -> float:
            return -hypothesis.score(decoding.length_penalty)

        return [sorted(hypotheses, key=cost) for hypotheses in hypothesis_lists]

    @torch.no_grad()
    def sample(self, batch: Batch, limit: int) -> tuple[Tensor, Tensor]:
        """Draw one translation of each sentence. Return the (B, limit) ids and the (B,) lengths.

        Reinforcement learning trains on these samples.
        """
        fused = self.encode(batch)
        memories = mixture.draw_image(fused.memories, fused.log_prior)
        # With one image drawn for each sentence, there is no mixture left.
        decoder = self.decoder(fused._replace(log_prior=None))
        return search.sample(decoder, memories, limit, self.specials)
