"""Qian et al.'s translator: a bidirectional LSTM, and an attentive decoder with input feeding.

*Input feeding* means that the decoder's output at one position, which has what it attended to, is
part of its input at the next. B is sentences, S source tokens, T target tokens and D the width.

`Lstm` is a *backbone*, whose methods `Backbone` in `base.py` explains. A *memory* is a sequence
that the decoder attends over: the encoded source, and perhaps the image's regions. A *hook* is a
function with which a *fusion*, the part that brings in the image, changes a layer's states.
"""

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
from mmt.speed.recurrence import FastLstmCell, UnbiasedLinear, repeating
from mmt.speed.sinks import Embedding

INITIAL_RANGE = 0.1  # every weight starts within this of zero
RECIPE = {  # Qian et al.'s values of the keys of training and search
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
    """The LSTM's settings. The width is even, since each direction of the encoder has half."""

    width: Annotated[int, Field(gt=0, multiple_of=2)] = key(256, WIDTH)
    dropout: Share = key(0, DROPOUT)


def initialize(module: nn.Module) -> None:
    """Draw every weight of a module uniformly from near zero, in place of torch's defaults."""
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -INITIAL_RANGE, INITIAL_RANGE)


def reverse(states: Tensor, mask: Tensor) -> Tensor:
    """Turn each sentence's (B, S, D) states backwards, with its padding still at the end."""
    padded_length = mask.size(1)
    positions = torch.arange(padded_length, device=mask.device)
    last_positions = mask.sum(1, keepdim=True) - 1
    mirrored = (last_positions - positions).where(mask, positions)  # (B, S)

    # The states are picked from the batch laid end to end, in one `index_select`.
    sentence_starts = torch.arange(0, mask.numel(), padded_length, device=mask.device)
    rows = (sentence_starts[:, None] + mirrored).flatten()
    return states.flatten(0, 1).index_select(0, rows).view_as(states)


def final_state(text: Memory) -> Tensor:
    """Join the states at which the encoder's two directions ended: (B, S, D) to (B, D).

    The decoder starts from this summary of the sentence.
    """
    forwards, backwards = text.states.chunk(2, dim=2)
    at_last_word = reverse(forwards, text.mask)[:, 0]
    at_first_word = backwards[:, 0]
    return torch.cat([at_last_word, at_first_word], dim=1)


class Lstm(Backbone):
    """One layer on each side. The decoder attends to the source, and perhaps to image regions."""

    options = LstmOptions
    joint_vocabulary = False
    encoder_layers = 1
    decoder_layers = 1
    is_given_first_state = False  # if so, the last memory is the decoder's first hidden state
    recipes: ClassVar = {"mle": RECIPE | {"max_epochs": 40}, "a2c": RECIPE | {"max_epochs": 20}}

    def __init__(
        self, options: LstmOptions, source_words: int, target_words: int, headless: bool = False
    ) -> None:
        """Build the layers. A `headless` copy, such as a critic, has no output layer."""
        super().__init__(options, source_words, target_words, headless)
        width = options.width
        self.width = width
        self.source_embedding = Embedding(source_words, width)
        self.forwards = nn.LSTM(width, width // 2, batch_first=True)
        self.backwards = nn.LSTM(width, width // 2, batch_first=True)
        self.target_embedding = Embedding(target_words, width)
        self.cell = FastLstmCell(2 * width, width)
        self.keys = nn.ModuleList([Linear(width, width, bias=False)])  # one for each memory
        self.combine = UnbiasedLinear(2 * width, width)
        self.output: Any = None if headless else nn.Linear(width, target_words)
        self.gate: Gate | None = None  # mixes the two contexts, if there is attention over images
        self.serial = False
        self.dropout = Dropout(options.dropout)
        initialize(self)

    @classmethod
    def cost(cls, options: LstmOptions) -> float:
        """Estimate the multiplications for one token, so that costly runs can start first."""
        # The second term stands for the output layer, which all backbones have.
        return options.width * (4 * options.width + 2000)

    @classmethod
    def card_share(cls, options: LstmOptions) -> float:
        """Return the share of a GPU that one run asks for, so that small models can share one."""
        return share_by_width(options.width)

    def add_image_attention(self, serial: bool) -> None:
        """Add keys for a second memory, and a gate between its context and the source's."""
        self.keys.append(Linear(self.width, self.width, bias=False))
        initialize(self.keys[1])
        self.gate = Gate(self.width, convex=True)
        self.serial = serial

    def embed(self, source: Tensor) -> Tensor:
        return self.source_embedding(source)

    def encode(self, words: Memory, hook: LayerHook | None = None) -> Memory:
        """Read each sentence in both directions, and join the two states at each word."""
        mask = words.mask
        embedded = self.dropout(words.states)
        # A sentence is reversed within its own length, so that no LSTM reads padding first.
        backwards, _ = self.backwards(reverse(embedded, mask))
        backwards = reverse(backwards, mask)
        forwards, _ = self.forwards(embedded)
        states = torch.cat([forwards, backwards], dim=2)
        return Memory(hook(0, states) if hook else states, mask)

    def start(self, memories: list[Memory]) -> State:
        """Start the decoder from the encoder's final state, and prepare each memory's keys.

        If `is_given_first_state`, the last memory is not attended over, and gives the first hidden
        state instead. In the running state, "fed" is the output that input feeding passes on.
        """
        cell = final_state(memories[0])
        hidden = cell
        if self.is_given_first_state:
            hidden = memories[-1].states[:, 0]
            memories = memories[:-1]

        fixed: dict[str, Tensor] = {}
        for number, (to_keys, memory) in enumerate(zip(self.keys, memories, strict=True)):
            states = memory.states.contiguous()[:, None]  # (B, one head, S, D)
            fixed[f"keys {number}"] = to_keys(states)
            fixed[f"values {number}"] = states
            fixed[f"bias {number}"] = padding_bias(memory.mask, states.dtype)
        return State(fixed, {"hidden": hidden, "cell": cell, "fed": torch.zeros_like(cell)})

    def _context(self, query: Tensor, state: State, memory_number: int) -> Tensor:
        """Attend over one memory, bilinearly, and return what each (rows, D) query gathers."""
        keys = state.fixed[f"keys {memory_number}"]
        values = state.fixed[f"values {memory_number}"]
        bias = state.fixed[f"bias {memory_number}"]
        # A sentence's whole beam reads one copy of its memory, as if it were several positions.
        queries = query.view(len(keys), 1, -1, self.width)  # (B, one head, beam, D)
        return attend(queries, keys, values, bias, scale=1).reshape_as(query)

    def _advance(self, words: Tensor, state: State, hook: LayerHook | None) -> tuple[Tensor, State]:
        """Run the decoder for one position, on that position's (rows, D) embedded `words`."""
        running = state.running
        with_last_output = torch.cat([words, running["fed"]], dim=1)
        hidden, cell = self.cell(with_last_output, (running["hidden"], running["cell"]))

        context = self._context(hidden, state, memory_number=0)
        if self.gate is not None:
            image_query = hidden + context if self.serial else hidden
            image_context = self._context(image_query, state, memory_number=1)
            context = self.gate(context[:, None], image_context[:, None])[:, 0]

        output = self.combine(torch.cat([context, hidden], dim=1)).tanh()
        if hook:
            output = hook(0, output)
        output = self.dropout(output)
        return output, State(state.fixed, {"hidden": hidden, "cell": cell, "fed": output})

    def step(
        self, tokens: Tensor, state: State, hook: LayerHook | None = None
    ) -> tuple[Tensor, State]:
        """Decode one more position from each row's last token, as a search does."""
        words = self.dropout(self.target_embedding(tokens))
        return self._advance(words, state, hook)

    def decode(
        self, prefix: Tensor, memories: list[Memory], hook: LayerHook | None = None
    ) -> Tensor:
        """Decode a whole known prefix. Input feeding makes that one position at a time too."""
        state = self.start(memories)
        outputs = []
        # Within this, the two layers take their weights' gradient once for all the positions.
        with repeating(self.cell, self.combine):
            embedded = self.dropout(self.target_embedding(prefix))  # (B, T, D)
            for words in embedded.unbind(1):
                output, state = self._advance(words, state, hook)
                outputs.append(output)
        return torch.stack(outputs, dim=1)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.output.weight, self.output.bias)
