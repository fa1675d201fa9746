"""What a fusion is: the way in which an image reaches the translator.

`mmt/model/network.py` joins a fusion to a *backbone*, which is the text-only encoder-decoder, and
calls the fusion's methods at fixed points of each pass. Every shipped fusion, and every user's,
extends `Fusion`. docs/fusions.md has an example.

A *trial* is one run of one model with one seed. Its *keys* are its settings, and its *id* is a hash
of what decides its result. A *bank* holds a row of image features for each sentence. A *control* is
the same model trained on noise or on wrong images, and a *verdict* says from such comparisons
whether the model gains from its image.

The axes of a tensor are named by letters throughout this package: B sentences, S source tokens,
T target tokens, D the backbone's width, R regions of an image, F the features' width, and K images
for one sentence.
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

# One batch's tensors, each with a row for each sentence. "image" is (B, F) or (B, R, F). The same
# dict goes to each method in turn, so one method may add to it for the next.
Inputs = dict[str, Tensor]
FORMAT = 1  # of prepared.json


class Fused(NamedTuple):
    """What the decoder reads, and whatever else the fusion found on the way."""

    # The text comes first. With a prior, each sentence has K consecutive rows.
    memories: list[Memory]
    # (B, K). The model is then a mixture over K images, and these are the images' log-weights.
    log_prior: Tensor | None = None
    # A loss that is summed over the batch, and that gets the `auxiliary_share` of the whole loss.
    auxiliary: Tensor | None = None
    # (B, K) rows of the pool of training images, for the log. -1 is an empty slot.
    retrieved: Tensor | None = None
    # Further losses, each a mean over the batch and each named in `extra_loss_weights`.
    losses: Mapping[str, Tensor] = {}
    # The model fills this in, so that the hooks in the decoder get the same inputs.
    inputs: Inputs | None = None


class ObjectOptions(Options):
    """The keys of a fusion that reads detected objects, or their classes."""

    # `AsBefore` keeps this value out of ids, so that trials from before the key keep theirs.
    objects: Annotated[str, Field(pattern=r"^\w[\w.-]*$"), AnyCase, AsBefore("detr")] = key(
        "detr", "The set of detected objects. A control in `features` applies to them too."
    )


def objects_of(options: Options) -> str:
    """Return the name of the set of detected objects that a fusion with these options reads.

    Options that lack the key `objects` give the default name. A user's fusion may read objects
    without offering that key, and the code that opens their files still needs a name.
    """
    if isinstance(options, ObjectOptions):
        return options.objects
    return ObjectOptions().objects


class Fusion(nn.Module):
    """The base of every fusion. It leaves the text alone, and any method may be overridden."""

    # Each field of this class becomes a key that users can set and sweep.
    options: ClassVar[type[Options]] = Options

    # What it reads.
    reads: ClassVar[Kind | None] = "pooled"  # or "regions", "objects", or None for no features
    reads_classes: ClassVar[bool] = False  # adds the classes of the image's objects to `inputs`
    reads_words: ClassVar[bool] = False  # adds inputs["word"], (B, S): each token's word, or -1
    # When it reads the sentence's own image. One that retrieves other images never does.
    own_image: ClassVar[Literal["always", "training", "never"]] = "always"
    borrows_images: ClassVar[bool] = False  # its training images may be another corpus's
    # How many tokens `before` puts in front of the source that should get no position encoding.
    unplaced_tokens: ClassVar[int] = 0

    # How it is trained.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # defaults of other keys, by backbone
    relative_cost: ClassVar[float] = 1  # the time of a step, as a multiple of text-only's
    extra_loss_weights: Mapping[str, float] = {}  # a weight for each name in `Fused.losses`
    auxiliary_share = 0.0  # the share of the whole loss that `Fused.auxiliary` has, from 0 to 1
    whole_batches = False  # never split a batch. Extra losses and BatchNorm imply this
    float32_buffers: tuple[str, ...] = ()  # buffers that the fusion itself casts where it must

    # How its stored trials are found again.
    revision: ClassVar[int] = 1  # raise it when results change, since it is part of a trial's id
    former_keys: ClassVar[Mapping[str, str]] = {}  # options with which it is still its revision 1
    former_forms: ClassVar[Sequence[Mapping[str, str]]] = ()  # its earlier defaults, latest first

    def __init__(self, options: Any, width: int, feature_width: int) -> None:
        """Build the fusion's modules, from an instance of its `options`, D and F."""
        super().__init__()

    @classmethod
    def unfit(cls, backbone: type[Backbone]) -> str | None:
        """Return why the fusion cannot apply to this backbone, or None if it can.

        The user is told before any training.
        """
        return None

    def attach(self, backbone: Backbone) -> None:
        """Fit the fusion to its backbone, once, before training.

        This is the place to build a module for each of `backbone.encoder_layers`, to freeze a part
        of the backbone, or to call `backbone.add_image_attention`.
        """

    def start_unchanged(self) -> None:
        """Let a subclass set its initial weights so that the backbone's output starts unchanged.

        The model calls this only if its backbone is pretrained. Here it does nothing. A fusion
        whose random initial weights would disturb that backbone overrides it, and can use `silence`
        to zero a layer.
        """

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """Return arrays with a row for each sentence of a split. A batch's rows become `inputs`."""
        if images is None:
            return {}
        arrays: dict[str, Rows] = {"image": images}
        for name, part in images.parts.items():  # such as the mask and the boxes of objects
            arrays[f"image_{name}"] = part
        return arrays

    # The hooks, in the order in which a pass calls them.

    def before(self, words: Memory, inputs: Inputs) -> Memory:
        """Turn the source's (B, S, D) embeddings into the encoder's input, of any length."""
        return words

    def in_encoder_layer(self, layer: int, states: Tensor, mask: Tensor, inputs: Inputs) -> Tensor:
        """Change the (B, S, D) states of an encoder layer, between attention and feed-forward.

        Layers count from 0. `mask` is (B, S), and true at real tokens.
        """
        return states

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Turn the encoder's (B, S, D) output into what the decoder reads."""
        return Fused([text])

    def in_source_attention(self, layer: int, context: Tensor, inputs: Inputs) -> Tensor:
        """Change the (B, T, D) joined heads of a decoder layer's attention to the source.

        Only the Transformer has this hook. What `in_decoder_layer` says of T holds here too.
        """
        return context

    def in_decoder_layer(self, layer: int, states: Tensor, inputs: Inputs) -> Tensor:
        """Change the (B, T, D) states of a decoder layer, after it has attended to the source.

        Treat each of the T states by itself. In a search they are one sentence's competing
        hypotheses, and in training a later one would give the answer away.
        """
        return states

    # What the trainer asks of it.

    def figures(self) -> dict[str, float]:
        """Return plain numbers to log after each epoch."""
        return {}

    def rate_factors(self) -> dict[nn.Module | Tensor, float]:
        """Return the modules or parameters that learn at a multiple of the scheduled rate."""
        return {}

    def needs_float32(self) -> bool:
        """Say whether to run the fusion in float32 when the backbone trains in bf16.

        By default it does if it has frozen parameters, or floating-point buffers such as
        BatchNorm's statistics, which bf16 would round.
        """
        for name, buffer in self.named_buffers():
            if buffer.is_floating_point() and name not in self.float32_buffers:
                return True
        for parameter in self.parameters():
            if parameter.is_floating_point() and not parameter.requires_grad:
                return True
        return False

    # What it prepares from the training data, and keeps in a saved model.

    @classmethod
    def prepare_data(
        cls, options: Any, data: TrainingData, images: Bank | None, device: torch.device
    ) -> Any:
        """Work out anything that it needs once, from `data.sentences` and their `images`.

        An example is a pool of images to retrieve from. The result goes to `use_prepared`, and is
        saved with the model. None means that there is nothing to keep.
        """
        return None

    def use_prepared(self, prepared: Any) -> None:
        """Take what `prepare_data` or `load_prepared` returned, unless that was None."""

    @classmethod
    def save_prepared(cls, prepared: Any, options: Any, folder: Path) -> None:
        """Write what was prepared into the model's folder.

        Override this and `load_prepared` for anything that JSON cannot hold.
        """
        write_json(folder / "prepared.json", {"format": FORMAT, "prepared": prepared})

    @classmethod
    def load_prepared(
        cls, options: Any, folder: Path, device: torch.device, trust_code: bool
    ) -> Any:
        """Read back what `save_prepared` wrote, or return None if it wrote nothing."""
        path = folder / "prepared.json"
        if not path.exists():
            return None
        return read_versioned(path, FORMAT)["prepared"]

    @classmethod
    def needs_real_features(cls) -> bool:
        """Say whether it reads the corpus's features even when it is given noise in their place.

        If so, even a control cannot run without those features.
        """
        return False

    # What it adds to a trial's id.

    @classmethod
    def revision_with(cls, options: Options) -> int:
        """Return the revision that enters a trial's id.

        Options that select the fusion's first form give 1, so that those trials keep their ids.
        """
        if not cls.former_keys:
            return cls.revision
        for name, former_value in cls.former_keys.items():
            # A stored plug-in's options may lack the key, and then it has the first form.
            if getattr(options, name, former_value) != former_value:
                return cls.revision
        return 1

    @classmethod
    def hashed_options(cls, options: Options) -> dict[str, Any]:
        """Return the options that enter a trial's id.

        Leave out an option that is a path, and hash the file's content in `data_identity`.
        """
        return options.hashed()

    @classmethod
    def data_identity(cls, options: Any, data: TrainingData) -> str | None:
        """Return a hash of whatever it reads besides the trial's own text and features."""
        return None

    # How a trained model is tested with wrong images.

    def images_seen(self, own: Bank | None, names: list[str]) -> tuple[Bank, list[str]] | None:
        """Return the images that its translations rest on, with their names, or None if none.

        These are the images that the test with wrong images shuffles. `own` are the images of the
        sentences themselves, and `names` are their names.
        """
        if own is None or self.own_image != "always":
            return None
        return own, names

    @contextmanager
    def seeing_instead(self, images: Bank) -> Iterator[Bank | None]:
        """Have the model see these images in place of `images_seen`, until the block ends.

        Yield the bank to pass as the sentences' own images meanwhile. By default that is `images`.
        A fusion that keeps its images itself swaps them, and yields None.
        """
        yield images

    def obstacles(self, training: Bank | None) -> list[str]:
        """List the reasons why no verdict may rest on a trial with these training images.

        One reason is that a control would keep a part of the right image. The list is stored with
        the trial's result.
        """
        return []


class TextOnly(Fusion):
    """The fusion of a system that is given no image."""

    reads = None
    own_image = "never"


class WithinTransformer(Fusion):
    """The base of a fusion whose equations are those of the Transformer's own sublayers."""

    @classmethod
    def unfit(cls, backbone: type[Backbone]) -> str | None:
        """Return why any backbone but the Transformer is refused."""
        if issubclass(backbone, Transformer):
            return None
        return "it is defined by the sublayers of backbone=transformer"


def silence(layer: nn.Linear) -> None:
    """Set a layer's weights to zero, so that whatever it adds to the text starts as nothing."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)


def mean_state(text: Memory) -> Tensor:
    """Average each sentence's states, leaving out its padding: (B, S, D) to (B, D)."""
    is_real = text.mask[..., None]
    return (text.states * is_real).sum(1) / is_real.sum(1)


def regions_mask(inputs: Inputs) -> Tensor:
    """Return a (B, R) mask that is true at real regions. Only detected objects come padded."""
    if "image_mask" in inputs:
        return inputs["image_mask"]
    return torch.ones_like(inputs["image"][..., 0], dtype=torch.bool)
