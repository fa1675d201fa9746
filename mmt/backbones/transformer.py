"""Wu et al.'s Transformer: post-norm, with one matrix for both embeddings and the output."""

import math
from collections.abc import Callable, Container
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.base import DROPOUT, WIDTH, Backbone, LayerHook, Memory, State, share_by_width
from mmt.config import AnyCase, AtMost, Options, Positive, Share, key
from mmt.data.vocabulary import FAIRSEQ
from mmt.gate import Gate
from mmt.speed.add_and_norm import AddAndNorm
from mmt.speed.attention import attend, padding_bias
from mmt.speed.dropout import Dropout
from mmt.speed.kv_cache import Past
from mmt.speed.linear import Linear
from mmt.speed.output_loss import OutputLayer
from mmt.speed.sinks import Embedding

SIZES = {
    "tiny": {"layers": 4, "width": 128, "feed_forward": 256, "heads": 4},
    "small": {"layers": 6, "width": 512, "feed_forward": 1024, "heads": 4},
    "base": {"layers": 6, "width": 512, "feed_forward": 2048, "heads": 8},
}
FIRST_POSITION = 2  # as in fairseq
Change = Callable[[Tensor], Tensor]  # what a fusion does inside one layer


class TransformerOptions(Options):
    size: Annotated[Literal["tiny", "small", "base"], AnyCase] = key(
        "tiny", "Gives the defaults of layers, width, feed_forward and heads."
    )
    layers: Annotated[Positive, AtMost(200)] = key(..., "Of the encoder, and of the decoder.")
    width: Positive = key(..., WIDTH)
    feed_forward: Positive = key(..., "The inner size of each feed-forward sublayer.")
    heads: Positive = key(..., "The number of attention heads.")
    dropout: Share = key(0.3, DROPOUT)

    def without_effect(self, given: Container[str]) -> set[str]:
        return {"size"} if all(name in given for name in SIZES["tiny"]) else set()

    @model_validator(mode="before")
    @classmethod
    def fill_from_size(cls, given: dict[str, Any]) -> dict[str, Any]:
        return SIZES.get(str(given.get("size")).strip().lower(), SIZES["tiny"]) | given

    @model_validator(mode="after")
    def check_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and divide into {self.heads} heads")
        return self


def sinusoids(start: int, length: int, like: Tensor) -> Tensor:
    count = 256 << ((start + length) // 256).bit_length()
    return _positions(count, like.size(-1), like.dtype, like.device)[start : start + length]


@cache
def _positions(count: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    frequencies = torch.logspace(0, -4, width // 2, device=device)
    angles = (torch.arange(count, device=device) + FIRST_POSITION)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(dtype)


class Projection(Linear):
    """Any of Q, K and V as one product: (B, length, D) to `parts` x (B, H, length, D / H)."""

    def __init__(self, options: TransformerOptions, parts: int) -> None:
        super().__init__(options.width, parts * options.width)
        self.layout = (parts, options.heads, -1)
        for part in self.weight.data.chunk(parts):
            nn.init.xavier_uniform_(part, gain=1 / math.sqrt(2))

    def heads(self, states: Tensor) -> list[Tensor]:
        joined = self(states).unflatten(2, self.layout)
        parts = joined.unbind(2) if self.layout[0] > 1 else [joined.squeeze(2)]  # spares a copy
        return [part.transpose(1, 2) for part in parts]


def attention_output(width: int) -> Linear:
    linear = Linear(width, width)
    nn.init.xavier_uniform_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


class SelfAttention(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.projection = Projection(options, parts=3)
        self.output = attention_output(options.width)

    def forward(self, states: Tensor, bias: Tensor | None) -> Tensor:
        """With no padding bias, the attention is causal."""
        queries, keys, values = self.projection.heads(states)
        attended = attend(queries, keys, values, bias, causal=bias is None)
        return self.output(attended.transpose(1, 2).flatten(2))

    def step(self, states: Tensor, past: Past, slots: Tensor) -> tuple[Tensor, Past]:
        parts = self.projection(states[:, 0]).unflatten(1, self.projection.layout)
        past = past.extended(parts[:, 1:])
        return self.output(past.attend(parts[:, 0], slots).reshape(states.shape)), past


class CrossAttention(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.query = Projection(options, parts=1)
        self.key_value = Projection(options, parts=2)
        self.output = attention_output(options.width)

    def forward(
        self,
        states: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor,
        context: Change | None = None,
    ) -> Tensor:
        # A sentence's whole beam reads one copy of its memory, as if it were several positions.
        (queries,) = self.query.heads(states.view(len(keys), -1, states.size(-1)))
        attended = attend(queries, keys, values, bias).transpose(1, 2).reshape(states.shape)
        return self.output(context(attended) if context else attended)


class EncoderLayer(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.attention = SelfAttention(options)
        self.after_attention = AddAndNorm(options.width, options.dropout)
        self.expand = Linear(options.width, options.feed_forward)
        self.contract = Linear(options.feed_forward, options.width)
        self.after_feed_forward = AddAndNorm(options.width, options.dropout)

    def feed_forward(self, states: Tensor) -> Tensor:
        return self.after_feed_forward(states, self.contract(self.expand(states).relu()))

    def forward(self, states: Tensor, bias: Tensor, change: Change | None = None) -> Tensor:
        states = self.after_attention(states, self.attention(states, bias))
        return self.feed_forward(change(states) if change else states)


class DecoderLayer(EncoderLayer):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__(options)
        self.readers = nn.ModuleList([CrossAttention(options)])  # one for each memory
        self.after_readers = nn.ModuleList([AddAndNorm(options.width, options.dropout)])
        self.gate: Gate | None = None

    def read(
        self,
        states: Tensor,
        memories: list[list[Any]],
        change: Change | None = None,
        context: Change | None = None,
    ) -> Tensor:
        """The sublayers after self-attention. Each memory is its keys, values and bias."""
        if context:
            memories = [[*memories[0], context], *memories[1:]]
        if self.gate is None:
            for reader, add, memory in zip(self.readers, self.after_readers, memories, strict=True):
                states = add(states, reader(states, *memory))
        else:
            add = self.after_readers[0]
            assert isinstance(add, AddAndNorm)
            pairs = zip(self.readers, memories, strict=True)
            text, image = (add.dropout(reader(states, *memory)) for reader, memory in pairs)
            states = add.norm(states + self.gate(text, image))
        return self.feed_forward(change(states) if change else states)


def _within(layer: int, **hooks: LayerHook | None) -> dict[str, Change]:
    """A layer's further arguments. With no hook there are none, so any module may replace it."""
    return {name: partial(hook, layer) for name, hook in hooks.items() if hook}


class Transformer(Backbone):
    options = TransformerOptions
    joint_vocabulary = True
    hooks_context = True
    recipes: ClassVar = {"mle": {}, "a2c": {"joint_epochs": 5, "joint_rate": 1e-4}}

    def __init__(
        self,
        options: TransformerOptions,
        source_words: int,
        target_words: int,
        headless: bool = False,
    ) -> None:
        super().__init__(options, source_words, target_words, headless)
        self.width, self._options = options.width, options
        self.encoder_layers = self.decoder_layers = options.layers
        self.embedding = Embedding(target_words, options.width)
        nn.init.normal_(self.embedding.weight, std=options.width**-0.5)
        nn.init.zeros_(self.embedding.weight[FAIRSEQ.pad])
        self.dropout = Dropout(options.dropout)
        self.encoder = nn.ModuleList(EncoderLayer(options) for _ in range(options.layers))
        self.decoder: Any = nn.ModuleList(DecoderLayer(options) for _ in range(options.layers))

    @classmethod
    def cost(cls, options: TransformerOptions) -> float:
        return options.width * (options.layers * (3 * options.width + options.feed_forward) + 2000)

    @classmethod
    def card_share(cls, options: TransformerOptions) -> float:
        return share_by_width(options.width)

    def add_image_attention(self, serial: bool) -> None:
        for layer in self.decoder:
            layer.readers.append(CrossAttention(self._options))
            if serial:
                layer.after_readers.append(AddAndNorm(self.width, self._options.dropout))
            else:
                layer.gate = Gate(self.width, convex=True)

    @property
    def settings(self) -> TransformerOptions:
        return self._options

    def keep_encoder_layers(self, most: int) -> None:
        del self.encoder[most:]
        self.encoder_layers = len(self.encoder)

    def embed(self, source: Tensor) -> Tensor:
        return self.embedding(source) * math.sqrt(self.width)

    def _placed(self, words: Tensor, start: int = 0, unplaced: int = 0) -> Tensor:
        places = sinusoids(start, words.size(1) - unplaced, words)
        return self.dropout(words + (F.pad(places, (0, 0, unplaced, 0)) if unplaced else places))

    def encode(self, words: Memory, hook: LayerHook | None = None) -> Memory:
        states = self._placed(words.states, unplaced=self.unplaced_tokens)
        bias = padding_bias(words.mask, states.dtype)
        for n, layer in enumerate(self.encoder):
            states = layer(states, bias, **_within(n, change=hook))
        return Memory(states, words.mask)

    def start(self, memories: list[Memory]) -> State:
        fixed = {}
        for m, memory in enumerate(memories):
            fixed[f"bias {m}"] = padding_bias(memory.mask, memory.states.dtype)
            for n, layer in enumerate(self.decoder):
                keys, values = layer.readers[m].key_value.heads(memory.states)
                fixed[f"keys {m} {n}"], fixed[f"values {m} {n}"] = keys, values
        return State(fixed, {})

    def _memories(self, state: State, n: int) -> list[list[Tensor]]:
        return [
            [state.fixed[name] for name in (f"keys {m} {n}", f"values {m} {n}", f"bias {m}")]
            for m in range(len(self.decoder[n].readers))
        ]

    def decode(
        self,
        prefix: Tensor,
        memories: list[Memory],
        hook: LayerHook | None = None,
        context: LayerHook | None = None,
    ) -> Tensor:
        state = self.start(memories)
        states = self._placed(self.embed(prefix))
        for n, layer in enumerate(self.decoder):
            states = layer.after_attention(states, layer.attention(states, None))
            hooks = _within(n, change=hook, context=context)
            states = layer.read(states, self._memories(state, n), **hooks)
        return states

    def step(
        self,
        tokens: Tensor,
        state: State,
        hook: LayerHook | None = None,
        context: LayerHook | None = None,
    ) -> tuple[Tensor, State]:
        pasts = list(state.past or [Past.empty()] * len(self.decoder))
        slots = pasts[0].next_slots(state.running.get("slots"), tokens)  # (B, T)
        states = self._placed(self.embed(tokens[:, None]), slots.size(1) - 1)
        for n, layer in enumerate(self.decoder):
            change, pasts[n] = layer.attention.step(states, pasts[n], slots)
            states = layer.after_attention(states, change)
            hooks = _within(n, change=hook, context=context)
            states = layer.read(states, self._memories(state, n), **hooks)
        return states[:, 0], State(state.fixed, {"slots": slots}, tuple(pasts))

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.embedding.weight, None)
