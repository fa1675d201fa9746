"""What search, fusions and objectives may ask of an encoder-decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from mmt.config import Config, Options
from mmt.data.vocabulary import FAIRSEQ, Codec
from mmt.errors import InputError
from mmt.speed.kv_cache import Past
from mmt.speed.output_loss import OutputLayer

LayerHook = Callable[[int, Tensor], Tensor]  # a layer's number and its states, to new states
CARD_SHARES = {256: 0.25, 512: 0.5}  # by the largest width that gets the share
WIDTH = "The size of embeddings and states."  # the meanings of keys that backbones share
DROPOUT = "The share of values that training sets to zero."
USUAL_COST = 600_000  # about that of Transformer-Tiny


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


def share_by_width(width: int) -> float:
    return next((share for most, share in CARD_SHARES.items() if width <= most), 1.0)


class Backbone(nn.Module, ABC):
    """An encoder-decoder. B is sentences, S source tokens, T target tokens, D `width`, V words.

    One that lets a fusion into its layers counts them, and takes a last argument `hook`, a
    `LayerHook`, in `encode`, `decode` and `step`. It is passed only to such a backbone.
    """

    options: ClassVar[type[Options]] = Options  # each field becomes a key
    codec: ClassVar[type[Codec]] = Codec
    joint_vocabulary: ClassVar[bool] = False  # one for both languages
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # defaults of other keys, by objective
    revision: ClassVar[int] = 1  # raise it when results change; it is part of a trial's id
    untouched: ClassVar[Mapping[str, str]] = {}  # if it is pretrained, the keys that leave it so
    search_share: ClassVar[float] = 1  # of the usual batch of a search
    specials = FAIRSEQ  # the model sets its codec's
    width: int
    encoder_layers = decoder_layers = 0  # that call a hook
    hooks_context: ClassVar[bool] = False  # `decode` and `step` also take a hook named `context`
    unplaced_tokens = 0  # at the start of the encoder's input, which should take no position

    @abstractmethod
    def __init__(
        self, options: Any, source_words: int, target_words: int, headless: bool = False
    ) -> None:
        """A `headless` copy only supplies states, so it may leave out its output layer."""
        super().__init__()

    @classmethod
    def learn_codec(cls, options: Any, source: list[str], target: list[str], merges: int) -> Codec:
        """From the training text. A saved model's is read back by `codec.from_json`."""
        return cls.codec.learn(source, target, merges, cls.joint_vocabulary)

    @classmethod
    def codec_for(cls, config: Config, source: list[str], target: list[str]) -> Codec:
        return cls.learn_codec(config.backbone, source, target, config.system.merges)

    @classmethod
    def recipe(cls, objective: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The defaults of other keys, which may follow those that the user has `given`."""
        return cls.recipes.get(objective, {})

    @classmethod
    def is_frozen(cls, options: Any) -> bool:
        return False

    @classmethod
    def base_revision(cls) -> str | None:
        """Of the pretrained weights that it starts from. It is part of a trial's id."""
        return None

    @classmethod
    def saved_name(cls, name: str) -> str:
        """The value of `backbone` that finds the same weights again."""
        return name

    @classmethod
    def fetch(cls) -> None:
        """Download whatever its trials will need. The grid calls it once, before they start."""

    @classmethod
    def cost(cls, options: Any) -> float:
        """Roughly the multiplications for one token. The grid starts costly trials first."""
        return USUAL_COST

    @classmethod
    def card_share(cls, options: Any) -> float:
        """The share of a GPU that one trial asks for."""
        return 1.0

    def add_image_attention(self, serial: bool) -> None:
        """Let the decoder read a second memory, after the first if `serial`, else beside it."""
        raise InputError(f"The backbone {type(self).__name__} has no attention over images.")

    @abstractmethod
    def embed(self, source: Tensor) -> Tensor:
        """(B, S) ids to the encoder's (B, S, D) input."""

    @abstractmethod
    def encode(self, words: Memory) -> Memory:
        """The encoder's (B, S, D) input to its (B, S, D) output, each with its (B, S) mask."""

    @abstractmethod
    def decode(self, prefix: Tensor, memories: list[Memory]) -> Tensor:
        """(B, T) ids to (B, T, D) states, each of which has seen no later token."""

    @abstractmethod
    def start(self, memories: list[Memory]) -> State:
        """The state before the first `step`, with one row a sentence."""

    @abstractmethod
    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """One position of `decode`: (B,) ids to (B, D). Pass `state.fixed` on as it came."""

    @abstractmethod
    def output_layer(self) -> OutputLayer:
        """The (V, D) matrix, and the (V,) bias or None, that turn states into logits."""
