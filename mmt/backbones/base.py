"""What a backbone is: the encoder-decoder that translates, apart from any image.

Search, *fusions* (which bring in the image) and *objectives* (the ways to train) use a backbone
only through the `Backbone` class below, so each works with the Transformer, the LSTM, a pretrained
model or a user's own. A *recipe* is the defaults that a backbone gives to other keys, such as the
learning rate. docs/plug-ins.md has an example.

A *trial* is one run of one model with one seed, and its *keys* are its settings. Its result is
stored under an *id*, which is a hash of what decides that result. A *codec* turns text into token
ids and back. A *card* is a GPU.
"""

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
CARD_SHARES = {256: 0.25, 512: 0.5}  # the share of a GPU, under the largest width that it serves
USUAL_COST = 600_000  # multiplications for one token: about those of Transformer-Tiny

# The meanings of the keys that several backbones have.
WIDTH = "The size of embeddings and states."
DROPOUT = "The share of values that training sets to zero."


class Memory(NamedTuple):
    """A sequence for the decoder to attend over, such as the encoded source or image regions."""

    states: Tensor  # (B, S, D)
    mask: Tensor  # (B, S), true at real positions


class State(NamedTuple):
    """What a decoder carries from one step of a search to the next. Tensors have rows first.

    `running` may have several consecutive rows, which are a beam, for each row of `fixed`.
    """

    fixed: dict[str, Tensor]  # what no step changes, such as the source's keys
    running: dict[str, Tensor]  # what each step replaces
    past: tuple[Past, ...] = ()  # is only ever extended, and `running` points into it

    def select(self, rows: Tensor, sentences: Tensor | None = None) -> "State":
        """Keep these rows of `running` and, if given, these rows of `fixed`.

        A search calls this to reorder its hypotheses, and to drop the sentences that are finished.
        """
        fixed = self.fixed if sentences is None else _rows_of(self.fixed, sentences)
        return State(fixed, _rows_of(self.running, rows), self.past)


def _rows_of(tensors: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {name: tensor.index_select(0, rows) for name, tensor in tensors.items()}


def share_by_width(width: int) -> float:
    """Return the share of a GPU that a trial with a model of this width asks for.

    Narrow models leave most of a GPU idle, so several of their trials run on one at once.
    """
    for largest_width, share in CARD_SHARES.items():
        if width <= largest_width:
            return share
    return 1.0


class Backbone(nn.Module, ABC):
    """An encoder-decoder. B is sentences, S source tokens, T target tokens, D `width`, V words.

    A backbone that lets a fusion into its layers counts them in `encoder_layers` and
    `decoder_layers`. Its `encode`, `decode` and `step` then take a last argument `hook`, which is a
    `LayerHook`. No other backbone is ever passed one.
    """

    # Each field of this class becomes a key that users can set and sweep.
    options: ClassVar[type[Options]] = Options
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # defaults of other keys, by objective
    revision: ClassVar[int] = 1  # raise it when results change, since it is part of a trial's id
    untouched: ClassVar[Mapping[str, str]] = {}  # if pretrained, the keys that freeze it whole
    search_share: ClassVar[float] = 1  # the share of the usual batch that its search has room for

    # How it reads text.
    codec: ClassVar[type[Codec]] = Codec
    joint_vocabulary: ClassVar[bool] = False  # whether both languages share one
    specials = FAIRSEQ  # the special ids. The model replaces them with its codec's

    # What a fusion may use.
    width: int
    encoder_layers = 0  # the layers that call a hook
    decoder_layers = 0
    hooks_context: ClassVar[bool] = False  # `decode` and `step` also take a hook named `context`
    unplaced_tokens = 0  # the tokens at the start of the encoder's input that get no position

    @abstractmethod
    def __init__(
        self, options: Any, source_words: int, target_words: int, headless: bool = False
    ) -> None:
        """Build the network for vocabularies of these sizes.

        A `headless` copy only supplies states to another head, so it may omit its output layer.
        """
        super().__init__()

    @classmethod
    def learn_codec(cls, options: Any, source: list[str], target: list[str], merges: int) -> Codec:
        """Learn the vocabulary from the training text. `codec.from_json` reads a saved one back."""
        return cls.codec.learn(source, target, merges, cls.joint_vocabulary)

    @classmethod
    def codec_for(cls, config: Config, source: list[str], target: list[str]) -> Codec:
        """Return a trial's codec. Override this if the codec needs more than `learn_codec` gets."""
        return cls.learn_codec(config.backbone, source, target, config.system.merges)

    @classmethod
    def recipe(cls, objective: str, typed_keys: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the defaults of other keys, which may follow those that the user has typed."""
        return cls.recipes.get(objective, {})

    @classmethod
    def is_frozen(cls, options: Any) -> bool:
        """Say whether none of its weights train. Without a fusion, such a trial only translates."""
        return False

    @classmethod
    def base_revision(cls) -> str | None:
        """Return the revision of any pretrained weights that it starts from, for the trial's id."""
        return None

    @classmethod
    def saved_name(cls, name: str) -> str:
        """Return the value of `backbone` with which a saved model finds the same weights again."""
        return name

    @classmethod
    def fetch(cls) -> None:
        """Download whatever its trials will need. `mmt-grid` calls this once, before they start."""

    @classmethod
    def cost(cls, options: Any) -> float:
        """Estimate the multiplications for one token, so that costly trials can start first.

        `mmt-grid`, which runs the trials of an experiment, also estimates their times from this.
        The default is for a backbone that gives no estimate of its own.
        """
        return USUAL_COST

    @classmethod
    def card_share(cls, options: Any) -> float:
        """Return the least share of a GPU that one trial asks for. The default is all of it."""
        return 1.0

    def add_image_attention(self, serial: bool) -> None:
        """Let the decoder read a second memory, after the first if `serial`, else beside it.

        A fusion that attends over image regions calls this. The default refuses, so a backbone that
        can do it overrides this method.
        """
        raise InputError(f"The backbone {type(self).__name__} has no attention over images.")

    @abstractmethod
    def embed(self, source: Tensor) -> Tensor:
        """Turn (B, S) ids into the encoder's (B, S, D) input."""

    @abstractmethod
    def encode(self, words: Memory) -> Memory:
        """Turn the encoder's (B, S, D) input into its output. Each comes with its (B, S) mask."""

    @abstractmethod
    def decode(self, prefix: Tensor, memories: list[Memory]) -> Tensor:
        """Turn (B, T) ids into (B, T, D) states, none of which has seen a later token."""

    @abstractmethod
    def start(self, memories: list[Memory]) -> State:
        """Return the state before the first `step`, with one row a sentence."""

    @abstractmethod
    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Do one position of `decode`, from (B,) ids to (B, D). Pass `state.fixed` on unchanged."""

    @abstractmethod
    def output_layer(self) -> OutputLayer:
        """Return the (V, D) matrix, and the (V,) bias or None, that turn states into logits."""
