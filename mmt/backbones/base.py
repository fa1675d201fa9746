"""What search, fusions and objectives may ask of an encoder-decoder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from mmt.config import Options
from mmt.speed.output_loss import OutputLayer
from mmt.speed.past import Past


class Memory(NamedTuple):
    """Something for the decoder to attend over."""

    states: Tensor  # (B, S, D)
    mask: Tensor  # (B, S), true at real positions


class State(NamedTuple):
    """A decoder between steps. Every tensor has its rows first.

    `running` may have several consecutive rows (a beam) for each row of `fixed`.
    """

    fixed: dict[str, Tensor]
    running: dict[str, Tensor]
    past: tuple[Past, ...] = ()  # only ever extended; `running` points into it

    def select(self, rows: Tensor, sentences: Tensor | None = None) -> "State":
        """Keep these rows of `running` and, if given, these rows of `fixed`."""
        fixed = self.fixed if sentences is None else _rows_of(self.fixed, sentences)
        return State(fixed, _rows_of(self.running, rows), self.past)


def _rows_of(tensors: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {name: tensor.index_select(0, rows) for name, tensor in tensors.items()}


class Backbone(nn.Module, ABC):
    options: ClassVar[type[Options]]
    joint_vocabulary: ClassVar[bool]
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]]  # defaults of other keys, by objective
    revision: ClassVar[int] = 1  # raise it when results change; it is part of a trial's id
    width: int

    @abstractmethod
    def __init__(self, options: Any, source_words: int, target_words: int, critic: bool) -> None:
        """A critic has no output layer over words."""
        super().__init__()

    @abstractmethod
    def add_image_attention(self, serial: bool) -> None:
        """Let the decoder read a second memory."""

    @abstractmethod
    def embed(self, source: Tensor) -> Tensor:
        """(B, S) ids to the encoder's (B, S, D) input."""

    @abstractmethod
    def encode(self, words: Memory) -> Memory: ...

    @abstractmethod
    def decode(self, prefix: Tensor, memories: list[Memory]) -> Tensor:
        """(B, T) ids to (B, T, D) states, each of which has seen no later token."""

    @abstractmethod
    def start(self, memories: list[Memory]) -> State: ...

    @abstractmethod
    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """One position of `decode`: (B,) ids to (B, D)."""

    @abstractmethod
    def output_layer(self) -> OutputLayer: ...
