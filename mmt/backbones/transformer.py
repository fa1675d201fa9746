"""Wu et al.'s Transformer: post-norm, with one matrix for both embeddings and the output.

It computes what fairseq's does, and `Backbone` in `base.py` explains the methods that it overrides.
A *fusion*, which is the part of a model that brings in the image, can enter it through *hooks*,
which are functions that each layer calls on its states, or by giving the decoder a second *memory*,
which is a sequence to attend over beside the source. B is sentences, S source tokens, T target
tokens, D the width and H the attention heads.
"""

import math
from collections.abc import Callable, Container
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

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
SMALLEST_TABLE = 256  # of position encodings. A longer sentence doubles it
Change = Callable[[Tensor], Tensor]  # what a fusion does inside one layer


class TransformerOptions(Options):
    """The keys of the Transformer. The four without a default take theirs from `size`."""

    size: Annotated[Literal["tiny", "small", "base"], AnyCase] = key(
        "tiny", "A named size, which gives the defaults of layers, width, feed_forward and heads."
    )
    layers: Annotated[Positive, AtMost(200)] = key(
        ..., "The number of layers of the encoder, and of the decoder."
    )
    width: Positive = key(..., WIDTH)
    feed_forward: Positive = key(..., "The inner size of each feed-forward sublayer.")
    heads: Positive = key(..., "The number of attention heads.")
    dropout: Share = key(0.3, DROPOUT)

    def without_effect(self, typed_keys: Container[str]) -> set[str]:
        """Return `size` if the user has set every key that it would give a default to.

        The user is then warned that this setting changes nothing.
        """
        return {"size"} if all(name in typed_keys for name in SIZES["tiny"]) else set()

    @model_validator(mode="before")
    @classmethod
    def fill_from_size(cls, typed_keys: dict[str, Any]) -> dict[str, Any]:
        """Give each key that is not set the value of the named size."""
        size = str(typed_keys.get("size")).strip().lower()
        # An unknown size is refused later, by its own field.
        return SIZES.get(size, SIZES["tiny"]) | typed_keys

    @model_validator(mode="after")
    def check_width(self) -> Self:
        """Refuse a width that cannot be split among the heads, or into sines and cosines."""
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and divide into {self.heads} heads")
        return self


def sinusoids(start: int, length: int, like: Tensor) -> Tensor:
    """Return the encodings of `length` positions from `start`, in the width and type of `like`."""
    end = start + length
    # Tables come in a few sizes only, so that the cache stays small.
    table_size = SMALLEST_TABLE << (end // SMALLEST_TABLE).bit_length()
    return _position_table(table_size, like.size(-1), like.dtype, like.device)[start:end]


@cache
def _position_table(count: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Compute (count, width) position encodings, with all the sines before the cosines."""
    frequencies = torch.logspace(0, -4, width // 2, device=device)
    positions = torch.arange(count, device=device) + FIRST_POSITION
    angles = positions[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(dtype)


class Projection(Linear):
    """Several of attention's queries, keys and values, which are its `parts`, in one product."""

    def __init__(self, options: TransformerOptions, parts: int) -> None:
        super().__init__(options.width, parts * options.width)
        self.layout = (parts, options.heads, -1)  # what the output's last axis unfolds into
        # Each part starts as a matrix of its own would in fairseq.
        for part in self.weight.data.chunk(parts):
            nn.init.xavier_uniform_(part, gain=1 / math.sqrt(2))

    def heads(self, states: Tensor) -> list[Tensor]:
        """Project (B, length, D) states, and return each part as (B, H, length, D / H)."""
        joined = self(states).unflatten(2, self.layout)
        is_one_part = self.layout[0] == 1
        # For one part, `squeeze` spares the copy that the gradient of `unbind` makes.
        parts = [joined.squeeze(2)] if is_one_part else joined.unbind(2)
        return [part.transpose(1, 2) for part in parts]


def attention_output(width: int) -> Linear:
    """Build the layer that follows attention's joined heads, with fairseq's initial weights."""
    linear = Linear(width, width)
    nn.init.xavier_uniform_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


class SelfAttention(nn.Module):
    """A sequence's attention to itself, in the encoder or in the decoder."""

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.projection = Projection(options, parts=3)
        self.output = attention_output(options.width)

    def forward(self, states: Tensor, bias: Tensor | None) -> Tensor:
        """Attend at every position at once. With no padding `bias`, the attention is causal."""
        queries, keys, values = self.projection.heads(states)
        attended = attend(queries, keys, values, bias, causal=bias is None)
        return self.output(attended.transpose(1, 2).flatten(2))

    def step(self, states: Tensor, past: Past, slots: Tensor) -> tuple[Tensor, Past]:
        """Attend from one new (B, 1, D) position, and add its keys and values to the `past`.

        `slots` is (B, T), and says where in the past each row's own prefix lies.
        """
        parts = self.projection(states[:, 0]).unflatten(1, self.projection.layout)
        queries = parts[:, 0]  # (B, H, D / H)
        past = past.extended(parts[:, 1:])
        attended = past.attend(queries, slots)
        return self.output(attended.reshape(states.shape)), past


class ProjectedMemory(NamedTuple):
    """A memory as one decoder layer attends over it."""

    keys: Tensor  # (B, H, S, D / H)
    values: Tensor
    bias: Tensor  # shuts out the padding


class CrossAttention(nn.Module):
    """The decoder's attention to one memory."""

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.query = Projection(options, parts=1)
        self.key_value = Projection(options, parts=2)  # applied once, by `Transformer.start`
        self.output = attention_output(options.width)

    def forward(
        self,
        states: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor,
        context: Change | None = None,
    ) -> Tensor:
        """Attend over the memory. `context` is a fusion's change to the joined heads, if any."""
        # A sentence's whole beam reads one copy of its memory, as if it were several positions.
        by_sentence = states.view(len(keys), -1, states.size(-1))
        (queries,) = self.query.heads(by_sentence)
        attended = attend(queries, keys, values, bias).transpose(1, 2).reshape(states.shape)
        if context:
            attended = context(attended)
        return self.output(attended)


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward sublayer, each added to its input and then normalised."""

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.attention = SelfAttention(options)
        self.after_attention = AddAndNorm(options.width, options.dropout)
        self.expand = Linear(options.width, options.feed_forward)
        self.contract = Linear(options.feed_forward, options.width)
        self.after_feed_forward = AddAndNorm(options.width, options.dropout)

    def feed_forward(self, states: Tensor) -> Tensor:
        """Apply the feed-forward sublayer, with its residual connection and its normalisation."""
        hidden = self.expand(states).relu()
        return self.after_feed_forward(states, self.contract(hidden))

    def forward(self, states: Tensor, bias: Tensor, change: Change | None = None) -> Tensor:
        """Apply both sublayers, with a fusion's `change` between them if there is one."""
        states = self.after_attention(states, self.attention(states, bias))
        if change:
            states = change(states)
        return self.feed_forward(states)


class DecoderLayer(EncoderLayer):
    """An encoder layer's two sublayers, with attention to each memory between them.

    `Transformer` calls the self-attention itself, since a whole prefix and one step need it in
    different forms. It then calls `read` for the rest.
    """

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__(options)
        self.readers = nn.ModuleList([CrossAttention(options)])  # one for each memory
        self.after_readers = nn.ModuleList([AddAndNorm(options.width, options.dropout)])
        self.gate: Gate | None = None  # mixes two memories that are read side by side

    def read(
        self,
        states: Tensor,
        memories: list[ProjectedMemory],
        change: Change | None = None,
        context: Change | None = None,
    ) -> Tensor:
        """Apply the sublayers that follow self-attention: the memories, and then feed-forward.

        A fusion's `context` acts within the attention to the source, and its `change` after all
        the attention.
        """
        if self.gate is None:
            states = self._read_in_turn(states, memories, context)
        else:
            states = self._read_side_by_side(states, memories, context)
        if change:
            states = change(states)
        return self.feed_forward(states)

    def _read_in_turn(
        self, states: Tensor, memories: list[ProjectedMemory], context: Change | None
    ) -> Tensor:
        """Give each memory a sublayer of its own, starting with the source."""
        sublayers = zip(self.readers, self.after_readers, memories, strict=True)
        for number, (reader, add_and_norm, memory) in enumerate(sublayers):
            gathered = _gather(reader, states, memory, context if number == 0 else None)
            states = add_and_norm(states, gathered)
        return states

    def _read_side_by_side(
        self, states: Tensor, memories: list[ProjectedMemory], context: Change | None
    ) -> Tensor:
        """Attend to the source and to the image from the same states, and gate the two results."""
        add_and_norm = self.after_readers[0]
        assert isinstance(add_and_norm, AddAndNorm) and self.gate is not None
        source, regions = memories
        text = add_and_norm.dropout(_gather(self.readers[0], states, source, context))
        image = add_and_norm.dropout(self.readers[1](states, *regions))
        return add_and_norm.norm(states + self.gate(text, image))


def _gather(
    reader: nn.Module, states: Tensor, memory: ProjectedMemory, context: Change | None
) -> Tensor:
    """Attend over a memory with `reader`, and return what the states gather from it.

    `context` is passed only if it is given, so that a user may put a module that does not take it
    in the reader's place.
    """
    if context:
        return reader(states, *memory, context)
    return reader(states, *memory)


def _changes_in(layer_number: int, **hooks: LayerHook | None) -> dict[str, Change]:
    """Bind each hook to one layer, and return them as that layer's further arguments.

    With no hook there are no such arguments, so a user's code may put any module in a layer's
    place.
    """
    return {name: partial(hook, layer_number) for name, hook in hooks.items() if hook}


class Transformer(Backbone):
    """The encoder and the decoder, whose embedding matrix is also the output layer."""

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
        """Build the layers. Both languages share one vocabulary, so only `target_words` is read.

        `headless` changes nothing, since the output layer has no weights of its own to omit.
        """
        super().__init__(options, source_words, target_words, headless)
        self.width = options.width
        self._options = options
        self.encoder_layers = options.layers
        self.decoder_layers = options.layers
        self.embedding = Embedding(target_words, options.width)
        nn.init.normal_(self.embedding.weight, std=options.width**-0.5)
        nn.init.zeros_(self.embedding.weight[FAIRSEQ.pad])
        self.dropout = Dropout(options.dropout)
        self.encoder = nn.ModuleList(EncoderLayer(options) for _ in range(options.layers))
        self.decoder: Any = nn.ModuleList(DecoderLayer(options) for _ in range(options.layers))

    @classmethod
    def cost(cls, options: TransformerOptions) -> float:
        """Estimate the multiplications for one token, so that costly runs can start first."""
        of_one_layer = 3 * options.width + options.feed_forward
        # The second term stands for the output layer, which all backbones have.
        return options.width * (options.layers * of_one_layer + 2000)

    @classmethod
    def card_share(cls, options: TransformerOptions) -> float:
        """Return the share of a GPU that one run asks for, so that small models can share one."""
        return share_by_width(options.width)

    def add_image_attention(self, serial: bool) -> None:
        """Give each decoder layer a second attention, in a sublayer of its own or behind a gate."""
        for layer in self.decoder:
            layer.readers.append(CrossAttention(self._options))
            if serial:
                layer.after_readers.append(AddAndNorm(self.width, self._options.dropout))
            else:
                layer.gate = Gate(self.width, convex=True)

    @property
    def settings(self) -> TransformerOptions:
        """Its options, for a fusion that builds layers to match the backbone's."""
        return self._options

    def keep_encoder_layers(self, most: int) -> None:
        """Drop the encoder's layers beyond the first few, for a fusion with a shallower encoder."""
        del self.encoder[most:]
        self.encoder_layers = len(self.encoder)

    def embed(self, source: Tensor) -> Tensor:
        return self.embedding(source) * math.sqrt(self.width)

    def _with_positions(self, words: Tensor, start: int = 0, unplaced: int = 0) -> Tensor:
        """Add position encodings from `start` on, and apply dropout.

        The first `unplaced` tokens, which a fusion has put before the words, get no position.
        """
        encodings = sinusoids(start, words.size(1) - unplaced, words)
        if unplaced:
            encodings = F.pad(encodings, (0, 0, unplaced, 0))
        return self.dropout(words + encodings)

    def encode(self, words: Memory, hook: LayerHook | None = None) -> Memory:
        """Add positions to the embedded words and run the layers, each with any fusion's hook."""
        states = self._with_positions(words.states, unplaced=self.unplaced_tokens)
        bias = padding_bias(words.mask, states.dtype)
        for layer_number, layer in enumerate(self.encoder):
            states = layer(states, bias, **_changes_in(layer_number, change=hook))
        return Memory(states, words.mask)

    def start(self, memories: list[Memory]) -> State:
        """Project each memory into every layer's keys and values, which no step changes."""
        fixed = {}
        for memory_number, memory in enumerate(memories):
            fixed[f"bias {memory_number}"] = padding_bias(memory.mask, memory.states.dtype)
            for layer_number, layer in enumerate(self.decoder):
                keys, values = layer.readers[memory_number].key_value.heads(memory.states)
                fixed[f"keys {memory_number} {layer_number}"] = keys
                fixed[f"values {memory_number} {layer_number}"] = values
        return State(fixed, {})

    def _memories(self, state: State, layer_number: int) -> list[ProjectedMemory]:
        """Take one layer's memories back out of the state that `start` put them in."""
        memories = []
        for memory_number in range(len(self.decoder[layer_number].readers)):
            keys = state.fixed[f"keys {memory_number} {layer_number}"]
            values = state.fixed[f"values {memory_number} {layer_number}"]
            memories.append(ProjectedMemory(keys, values, state.fixed[f"bias {memory_number}"]))
        return memories

    def decode(
        self,
        prefix: Tensor,
        memories: list[Memory],
        hook: LayerHook | None = None,
        context: LayerHook | None = None,
    ) -> Tensor:
        """Decode every position of a known prefix at once, as training and scoring do."""
        state = self.start(memories)
        states = self._with_positions(self.embed(prefix))
        for layer_number, layer in enumerate(self.decoder):
            attended = layer.attention(states, None)  # With no bias, the attention is causal.
            states = layer.after_attention(states, attended)
            changes = _changes_in(layer_number, change=hook, context=context)
            states = layer.read(states, self._memories(state, layer_number), **changes)
        return states

    def step(
        self,
        tokens: Tensor,
        state: State,
        hook: LayerHook | None = None,
        context: LayerHook | None = None,
    ) -> tuple[Tensor, State]:
        """Decode one more position, as a search does, reusing the earlier keys and values.

        Each layer keeps those in a `Past`. A row's `slots` say where in it that row's prefix lies.
        """
        pasts = list(state.past or [Past.empty()] * len(self.decoder))  # one for each layer
        slots = pasts[0].next_slots(state.running.get("slots"), tokens)  # (B, T)
        position = slots.size(1) - 1
        states = self._with_positions(self.embed(tokens[:, None]), start=position)
        for layer_number, layer in enumerate(self.decoder):
            attended, pasts[layer_number] = layer.attention.step(states, pasts[layer_number], slots)
            states = layer.after_attention(states, attended)
            changes = _changes_in(layer_number, change=hook, context=context)
            states = layer.read(states, self._memories(state, layer_number), **changes)
        return states[:, 0], State(state.fixed, {"slots": slots}, tuple(pasts))

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.embedding.weight, None)
