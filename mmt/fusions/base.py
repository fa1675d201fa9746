"""What a fusion is: the way an image reaches the translator.

Axes: B sentences, S source tokens, T target tokens, D the backbone's width, R regions, F the
features' width, K images for one sentence.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from mmt.backbones.base import Backbone, Memory
from mmt.backbones.transformer import Transformer
from mmt.config import AnyCase, AsBefore, Options, key
from mmt.data.batching import Rows
from mmt.support.files import read_versioned, write_json
from mmt.vision.banks import Bank
from mmt.vision.stored import Kind
from mmt.vision.training_data import TrainingData

# One batch's tensors, rows first. "image" is (B, F) or (B, R, F). The same dict goes to each method
# in turn, so one may add to it for the next.
Inputs = dict[str, Tensor]
FORMAT = 1  # of prepared.json


class Fused(NamedTuple):
    """What the decoder reads, and whatever else the fusion found on the way."""

    memories: list[Memory]  # the text first; with a prior, K consecutive rows for each sentence
    log_prior: Tensor | None = None  # (B, K); the model is then a mixture over K images
    auxiliary: Tensor | None = None  # a loss summed over the batch, mixed in by `auxiliary_share`
    retrieved: Tensor | None = None  # (B, K) rows of the pool, for the log; -1 is an empty slot
    losses: Mapping[str, Tensor] = {}  # each a mean over the batch, named in `extra_loss_weights`
    inputs: Inputs | None = None  # filled in by the model, for `in_decoder_layer`


class ObjectOptions(Options):
    """Those of a fusion that reads objects, or their classes."""

    objects: Annotated[str, Field(pattern=r"^\w[\w.-]*$"), AnyCase, AsBefore("detr")] = key(
        "detr", "The set of detected objects. A control in `features` applies to them too."
    )


def objects_of(options: Options) -> str:
    return options.objects if isinstance(options, ObjectOptions) else ObjectOptions().objects


class Fusion(nn.Module):
    """Override any of the methods. As it stands, a fusion leaves the text alone."""

    options: ClassVar[type[Options]] = Options  # each field becomes a key
    reads: ClassVar[Kind | None] = "pooled"  # or "regions", or "objects"
    reads_classes: ClassVar[bool] = False  # adds the classes of the image's objects to `inputs`
    reads_words: ClassVar[bool] = False  # adds inputs["word"], (B, S): each token's word, or -1
    own_image: ClassVar[Literal["always", "training", "never"]] = "always"  # when it is read
    unplaced_tokens: ClassVar[int] = 0  # that `before` puts first, and that take no position
    borrows_images: ClassVar[bool] = False  # its training images may be another corpus's
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # defaults of other keys, by backbone
    revision: ClassVar[int] = 1  # raise it when results change; it is part of a trial's id
    former_keys: ClassVar[Mapping[str, str]] = {}  # options with which it is still its revision 1
    former_forms: ClassVar[Sequence[Mapping[str, str]]] = ()  # its earlier defaults, latest first
    relative_cost: ClassVar[float] = 1  # of a step, against text-only
    extra_loss_weights: Mapping[str, float] = {}  # for each name in `Fused.losses`
    auxiliary_share = 0.0  # of the whole loss, from 0 to 1
    whole_batches = False  # never split a batch; implied by extra losses and by BatchNorm
    float32_buffers: tuple[str, ...] = ()  # those that the fusion itself casts where it must

    def __init__(self, options: Any, width: int, feature_width: int) -> None:
        """`options` is an instance of the class's `options`; `width` is D, `feature_width` F."""
        super().__init__()

    @classmethod
    def unfit(cls, backbone: type[Backbone]) -> str | None:
        """Why it cannot apply to this backbone. The user is told before anything is trained."""
        return None

    def attach(self, backbone: Backbone) -> None:
        """Called once, before training. Build a module for each of `backbone.encoder_layers`
        here, freeze a part of the backbone, or call `backbone.add_image_attention`."""

    def start_unchanged(self) -> None:
        """Called for a pretrained backbone: set the weights so that its output stays as it is."""

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """Arrays with one row for each of a split's sentences. A batch's rows become `inputs`."""
        if images is None:
            return {}
        return {"image": images} | {f"image_{name}": part for name, part in images.parts.items()}

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        """From the source's (B, S, D) embeddings to the encoder's input, of any length."""
        return words

    def in_encoder_layer(self, layer: int, states: Tensor, mask: Tensor, inputs: Inputs) -> Tensor:
        """(B, S, D) to (B, S, D), in each layer from 0, between attention and feed-forward.

        `mask` is (B, S), and true at real tokens.
        """
        return states

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """From the encoder's (B, S, D) output to what the decoder reads."""
        return Fused([text])

    def in_decoder_layer(self, layer: int, states: Tensor, inputs: Inputs) -> Tensor:
        """(B, T, D) to (B, T, D), in each layer from 0, after it has attended to the source.

        Treat each of the T states by itself: in a search they are one sentence's rival
        translations, and in training a later one would give the answer away.
        """
        return states

    def in_source_attention(self, layer: int, context: Tensor, inputs: Inputs) -> Tensor:
        """As `in_decoder_layer`, on that attention's joined heads. Only the Transformer has it."""
        return context

    def figures(self) -> dict[str, float]:
        """Plain numbers to log after each epoch."""
        return {}

    def rate_factors(self) -> dict[nn.Module | Tensor, float]:
        """Modules or parameters, each with the multiple of the scheduled rate that it learns at."""
        return {}

    def needs_float32(self) -> bool:
        """Whether to run in float32 when the backbone trains in bf16."""
        buffers = (
            buffer for name, buffer in self.named_buffers() if name not in self.float32_buffers
        )
        frozen = (parameter for parameter in self.parameters() if not parameter.requires_grad)
        return any(tensor.is_floating_point() for tensor in (*buffers, *frozen))

    # What it prepares from the training data, and keeps in a saved model.

    @classmethod
    def prepare_data(
        cls, options: Any, data: TrainingData, images: Bank | None, device: torch.device
    ) -> Any:
        """Anything to be worked out once from `data.sentences` and their `images`, or None."""
        return None

    def use_prepared(self, prepared: Any) -> None:
        """Take what `prepare_data` or `load_prepared` returned, unless that was None."""

    @classmethod
    def save_prepared(cls, prepared: Any, options: Any, folder: Path) -> None:
        """Into the model's folder. Override this and the next for what JSON cannot hold."""
        write_json(folder / "prepared.json", {"format": FORMAT, "prepared": prepared})

    @classmethod
    def load_prepared(
        cls, options: Any, folder: Path, device: torch.device, trust_code: bool
    ) -> Any:
        path = folder / "prepared.json"
        return read_versioned(path, FORMAT)["prepared"] if path.exists() else None

    @classmethod
    def needs_real_features(cls) -> bool:
        """Whether it reads the real set even when it is given a control."""
        return False

    # What it adds to a trial's id.

    @classmethod
    def revision_with(cls, options: Options) -> int:
        old = cls.former_keys
        is_old = old and all(getattr(options, name, value) == value for name, value in old.items())
        return 1 if is_old else cls.revision

    @classmethod
    def hashed_options(cls, options: Options) -> dict[str, Any]:
        """Leave out an option that is a path, and hash its content in `data_identity`."""
        return options.hashed()

    @classmethod
    def data_identity(cls, options: Any, data: TrainingData) -> str | None:
        """A hash of whatever it reads besides the trial's own text and features."""
        return None

    # How the audit gives it wrong images.

    def images_seen(self, own: Bank | None, names: list[str]) -> tuple[Bank, list[str]] | None:
        """The images that a translation rests on, with their names. `own` are the sentences'."""
        return (own, names) if own is not None and self.own_image == "always" else None

    def obstacles(self, training: Bank | None) -> list[str]:
        """Why no verdict may rest on it, as when controls keep a part of the real image."""
        return []

    @contextmanager
    def seeing_instead(self, images: Bank) -> Iterator[Bank | None]:
        """Put these in place of `images_seen`, and yield what the sentences' own now are."""
        yield images


class TextOnly(Fusion):
    reads = None
    own_image = "never"


class WithinTransformer(Fusion):
    """One whose equations are those of the Transformer's own sublayers."""

    @classmethod
    def unfit(cls, backbone: type[Backbone]) -> str | None:
        fits = issubclass(backbone, Transformer)
        return None if fits else "it is defined by the sublayers of backbone=transformer"


def silence(layer: nn.Linear) -> None:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)


def mean_state(text: Memory) -> Tensor:
    """Average each sentence's states, leaving out its padding: (B, S, D) to (B, D)."""
    is_real = text.mask[..., None]
    return (text.states * is_real).sum(1) / is_real.sum(1)


def regions_mask(inputs: Inputs) -> Tensor:
    """(B, R), true at real regions."""
    if "image_mask" in inputs:
        return inputs["image_mask"]
    return torch.ones_like(inputs["image"][..., 0], dtype=torch.bool)
