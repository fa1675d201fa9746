"""Qian et al.'s system: a bidirectional LSTM, and an attentive decoder with input feeding."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from mmt.backbones.base import DROPOUT, WIDTH, Backbone, LayerHook, Memory, State, share_by_width
from mmt.config import Options, Share, key
from mmt.gate import Gate
from mmt.speed.attention import attend, padding_bias
from mmt.speed.dropout import Dropout
from mmt.speed.linear import Linear
from mmt.speed.output_loss import OutputLayer
from mmt.speed.recurrence import Cell, UnbiasedLinear, repeating
from mmt.speed.sinks import Embedding

RECIPE = {
    "merges": 0,
    "label_smoothing": 0,
    "learning_rate": 1e-3,
    "schedule": "plateau",
    "adam_beta2": 0.999,
    "clip_norm": 5,
    "batch_tokens": None,
    "batch_sentences": 64,
    "batches_per_update": 1,
    "max_updates": None,
    "patience": None,
    "average_last": 1,
    "validate_bleu": True,
    "beam": 1,
}


class LstmOptions(Options):
    width: Annotated[int, Field(gt=0, multiple_of=2)] = key(256, WIDTH)
    dropout: Share = key(0, DROPOUT)


def initialize(module: nn.Module) -> None:
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -0.1, 0.1)


def reverse(states: Tensor, mask: Tensor) -> Tensor:
    """Each sentence backwards, with its padding still at the end."""
    positions = torch.arange(mask.size(1), device=mask.device)
    mirrored = (mask.sum(1, keepdim=True) - 1 - positions).where(mask, positions)
    starts = torch.arange(0, mask.numel(), mask.size(1), device=mask.device)
    return (
        states.flatten(0, 1).index_select(0, (starts[:, None] + mirrored).flatten()).view_as(states)
    )


def final_state(text: Memory) -> Tensor:
    """Join the states at which the encoder's two directions ended: (B, S, D) to (B, D)."""
    forwards, backwards = text.states.chunk(2, dim=2)
    return torch.cat([reverse(forwards, text.mask)[:, 0], backwards[:, 0]], dim=1)


class Lstm(Backbone):
    options = LstmOptions
    joint_vocabulary = False
    encoder_layers = decoder_layers = 1
    is_given_first_state = False  # if so, the last memory is the decoder's first hidden state
    recipes: ClassVar = {"mle": RECIPE | {"max_epochs": 40}, "a2c": RECIPE | {"max_epochs": 20}}

    def __init__(
        self, options: LstmOptions, source_words: int, target_words: int, headless: bool = False
    ) -> None:
        super().__init__(options, source_words, target_words, headless)
        self.width = width = options.width
        self.source_embedding = Embedding(source_words, width)
        self.forwards = nn.LSTM(width, width // 2, batch_first=True)
        self.backwards = nn.LSTM(width, width // 2, batch_first=True)
        self.target_embedding = Embedding(target_words, width)
        self.cell = Cell(2 * width, width)
        self.keys = nn.ModuleList([Linear(width, width, bias=False)])  # one for each memory
        self.combine = UnbiasedLinear(2 * width, width)
        self.output: Any = None if headless else nn.Linear(width, target_words)
        self.gate: Gate | None = None
        self.serial = False
        self.dropout = Dropout(options.dropout)
        initialize(self)

    @classmethod
    def cost(cls, options: LstmOptions) -> float:
        return options.width * (4 * options.width + 2000)

    @classmethod
    def card_share(cls, options: LstmOptions) -> float:
        return share_by_width(options.width)

    def add_image_attention(self, serial: bool) -> None:
        self.keys.append(Linear(self.width, self.width, bias=False))
        initialize(self.keys[1])
        self.gate, self.serial = Gate(self.width, convex=True), serial

    def embed(self, source: Tensor) -> Tensor:
        return self.source_embedding(source)

    def encode(self, words: Memory, hook: LayerHook | None = None) -> Memory:
        states, mask = self.dropout(words.states), words.mask
        backwards = reverse(self.backwards(reverse(states, mask))[0], mask)
        states = torch.cat([self.forwards(states)[0], backwards], dim=2)
        return Memory(hook(0, states) if hook else states, mask)

    def start(self, memories: list[Memory]) -> State:
        hidden = cell = final_state(memories[0])
        if self.is_given_first_state:
            *memories, first = memories
            hidden = first.states[:, 0]
        fixed: dict[str, Tensor] = {}
        for m, (keys, memory) in enumerate(zip(self.keys, memories, strict=True)):
            states = memory.states.contiguous()[:, None]  # (B, one head, S, D)
            fixed |= {f"keys {m}": keys(states), f"values {m}": states}
            fixed[f"bias {m}"] = padding_bias(memory.mask, states.dtype)
        return State(fixed, {"hidden": hidden, "cell": cell, "fed": torch.zeros_like(cell)})

    def _context(self, query: Tensor, state: State, m: int) -> Tensor:
        keys, values, bias = (state.fixed[f"{name} {m}"] for name in ("keys", "values", "bias"))
        queries = query.view(len(keys), 1, -1, self.width)  # (B, 1, beam, D)
        return attend(queries, keys, values, bias, scale=1).reshape_as(query)

    def _advance(self, words: Tensor, state: State, hook: LayerHook | None) -> tuple[Tensor, State]:
        running = state.running
        joined = torch.cat([words, running["fed"]], dim=1)
        hidden, cell = self.cell(joined, (running["hidden"], running["cell"]))
        context = self._context(hidden, state, 0)
        if self.gate is not None:
            image = self._context(hidden + context if self.serial else hidden, state, 1)
            context = self.gate(context[:, None], image[:, None])[:, 0]
        fed = self.combine(torch.cat([context, hidden], dim=1)).tanh()
        fed = self.dropout(hook(0, fed) if hook else fed)
        return fed, State(state.fixed, {"hidden": hidden, "cell": cell, "fed": fed})

    def step(
        self, tokens: Tensor, state: State, hook: LayerHook | None = None
    ) -> tuple[Tensor, State]:
        return self._advance(self.dropout(self.target_embedding(tokens)), state, hook)

    def decode(
        self, prefix: Tensor, memories: list[Memory], hook: LayerHook | None = None
    ) -> Tensor:
        state, outputs = self.start(memories), []
        with repeating(self.cell, self.combine):
            for words in self.dropout(self.target_embedding(prefix)).unbind(1):
                output, state = self._advance(words, state, hook)
                outputs.append(output)
        return torch.stack(outputs, dim=1)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.output.weight, self.output.bias)
