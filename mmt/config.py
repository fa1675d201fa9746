"""The keys of a trial. Users see one flat list; each section here belongs to one component."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mmt.errors import InputError

Kind = TypeVar("Kind", covariant=True)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _none_by_name(value: Any) -> Any:
    return None if _lower(value) in ("none", "null") else value


def canonical_pair(value: Any) -> Any:
    """In lower case, with a language's region or script joined on: en-zh-CN is en-zh_cn."""
    if not isinstance(value, str):
        return value
    pair = re.sub(r"(?<=[a-z])-([A-Z]{2}|[A-Z][a-z]{3}|\d{3})\b", r"_\1", value.strip())
    return (pair if pair.count("-") == 1 else value.strip()).lower()


MAX_BEAM = 1000
AnyCase = BeforeValidator(_lower)
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Limit = Annotated[Positive | None, BeforeValidator(_none_by_name)]
Share = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class AsBefore:
    """Marks a key added after the first release.

    At this value it is left out of ids, so they stay. It also gives way to a plug-in's option of
    the same name.
    """

    value: Any


@dataclass(frozen=True)
class AtMost:
    """A new trial may not pass this value. A stored one that did still opens."""

    limit: float


def key(default: Any, meaning: str) -> Any:
    """An option's default, or `...` for none, and the meaning that `mmt keys` shows."""
    return Field(default, description=meaning)


class Options(BaseModel):
    """A group of keys. Each annotated field of a subclass is one, and can be set and swept."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    def hashed(self, without: Container[str] = ()) -> dict[str, Any]:
        """The keys and values that enter a trial's id."""
        fields = type(self).model_fields
        return {
            key: value
            for key, value in vars(self).items()
            if key not in without and AsBefore(value) not in fields[key].metadata
        }

    def without_effect(self, given: Container[str]) -> set[str]:
        """The keys that change nothing beside the others, when the user has set those `given`."""
        return set()


Section = TypeVar("Section", bound=Options)


def section(
    options: type[Section], values: Mapping[str, Any], without: Iterable[str] = ()
) -> Section:
    """Fill a group of keys from `values`. A bad value is refused by name."""
    keys = [key for key in options.model_fields if key in values and key not in without]
    try:
        return options(**{key: values[key] for key in keys})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise InputError(f"Bad settings: {cause}.") from None
        key = str(fault["loc"][0])
        if fault["type"] == "missing":
            raise InputError(f"The key {key} has no default, so it must be set.") from None
        raise InputError(f"Bad value {key}={values.get(key)}: {cause}.") from None


class System(Options):
    pair: Annotated[str, Field(pattern=r"^\w+-\w+$"), BeforeValidator(canonical_pair)] = key(
        "en-de", "The source and target languages: any pair that the data has, either way round."
    )
    backbone: str = key("transformer", "The encoder-decoder. Each brings its paper's recipe.")
    fusion: str = key("none", "How the image reaches the translator. `none` is text-only.")
    objective: str = key(
        "mle", "What training optimises: likelihood, or likelihood and then a reward (`a2c`)."
    )
    seed: Count = key(1, "Decides the first weights, the order of batches, dropout and noise.")
    merges: Count = key(10_000, "The number of byte-pair merges. 0 keeps whole words.")
    mask: str = key(
        "none",
        "Source words to hide, in training and test: none, keep:N (all but the first N), colors, "
        "people, words:FILE or positions:FILE.",
    )
    min_test_sentences: Annotated[Count, AsBefore(0)] = key(
        0,
        "If the test sets that have images hold fewer sentences, training images and their "
        "sentences make up the rest, as the test set held_out. At most a fifth of training is "
        "taken, and nothing learns from it.",
    )


class Images(Options):
    features: Annotated[str, Field(pattern=r"^\w[\w.-]*(:\w[\w.-]*)?$"), AnyCase] = key(
        "resnet",
        "What the fusion is given: an extracted set such as resnet or vit, or one of the controls "
        "noise, matched_noise and shuffled. shuffled:vit is a control for the set vit.",
    )
    feature_norm: Annotated[Literal["none", "l2", "standardize"], AnyCase] = key(
        "none", "Scale each vector to length 1, or each dimension by its spread in training."
    )


class Training(Options):
    """The defaults are Wu et al.'s recipe."""

    label_smoothing: Share = key(0.1, "The share of each target that is spread over all words.")
    weight_decay: Amount = key(0, "AdamW's decoupled decay, on every trained parameter.")
    learning_rate: Rate = key(0.005, "The highest rate of likelihood training.")
    schedule: Annotated[Literal["inverse_sqrt", "linear", "plateau"], AnyCase] = key(
        "inverse_sqrt",
        "After a warm-up the rate falls with the root of the update (inverse_sqrt), or in a line "
        "to zero at the last update (linear). plateau halves it when validation loss rises.",
    )
    initial_rate: Amount = key(1e-7, "The rate at which the warm-up starts.")
    warmup_updates: Positive = key(2000, "The length of the warm-up. plateau has none.")
    halve_from_epoch: Positive = key(5, "The first epoch after which plateau may halve the rate.")
    adam_beta1: Share = key(0.9, "The decay of Adam's mean gradient.")
    adam_beta2: Share = key(0.98, "The decay of Adam's mean squared gradient.")
    clip_norm: Rate = key(25, "A longer gradient is scaled down to this length.")
    batch_tokens: Limit = key(4096, "The most tokens on either side of a batch, with padding.")
    batch_sentences: Limit = key(None, "The most sentences in a batch.")
    batches_per_update: Positive = key(2, "How many batches' gradients make one update.")
    max_training_tokens: Positive = key(250, "Longer training pairs are left out.")
    max_updates: Limit = key(8000, "Each stage of training ends after this many updates.")
    max_epochs: Limit = key(None, "Each stage of training ends after this many epochs.")
    patience: Limit = key(10, "End after this many epochs with no better validation loss.")
    average_last: Positive = key(
        10, "The model is the mean of this many last epochs' weights, unless the last is better."
    )
    validate_bleu: bool = key(False, "Also translate validation after each epoch, greedily.")

    def without_effect(self, given: Container[str]) -> set[str]:
        warms_up = self.schedule != "plateau"
        return {"halve_from_epoch"} if warms_up else {"initial_rate", "warmup_updates"}


class Decoding(Options):
    beam: Annotated[int, Field(gt=0, le=MAX_BEAM)] = key(
        5, "The width of beam search. 1 is greedy."
    )
    length_penalty: Annotated[Amount, AtMost(50)] = key(
        1, "A translation's log-probability is divided by its length to this power."
    )
    output_ratio: Annotated[Amount, AtMost(100)] = key(
        2, "A translation has at most this many tokens for each source token, plus output_margin."
    )
    output_margin: Annotated[Positive, AtMost(10_000)] = key(
        10, "The tokens that a translation may have beyond output_ratio times the source's."
    )
    audit_shuffles: Annotated[int, Field(ge=0, le=100)] = key(
        3, "How often the trained model is scored with wrong images. 0 skips the image audit."
    )


SHARED: list[type[Options]] = [System, Images, Training, Decoding]  # by every backbone and fusion


@dataclass(frozen=True)
class Component(Generic[Kind]):
    """A backbone, fusion, objective or reward. A plug-in comes with its code as it was read."""

    name: str  # canonical, with any path absolute
    kind: type[Kind]
    identity: str  # what stands for it in a trial's id: never a path
    source: str | None = None  # of a single file
    files: dict[str, str] | None = field(default=None, hash=False, repr=False)  # its modules
    member: str | None = None  # a plug-in's name in its module

    @property
    def is_plug_in(self) -> bool:
        return self.member is not None


class SystemKeys(Protocol):
    """The keys that every kind of trial has."""

    @property
    def pair(self) -> str: ...

    @property
    def seed(self) -> int: ...

    @property
    def mask(self) -> str: ...


class ImageKeys(Protocol):
    """The key that says which images a trial trains on: real ones, or a control."""

    @property
    def features(self) -> str: ...


class TrialConfig(Protocol):
    """The resolved keys of any kind of trial. `mmt.trial.kinds` lists the kinds."""

    @property
    def system(self) -> SystemKeys: ...

    @property
    def images(self) -> ImageKeys | None:
        """None unless it trains on images, and so can have controls."""

    @property
    def plug_ins(self) -> Mapping[str, Component[Any]]:
        """The components that a user wrote, by the key that names each."""

    @property
    def labels(self) -> dict[str, str]:
        """By key, what a system's name shows in place of a value that is a path."""

    def sections(self) -> list[Options]:
        """List its groups of keys."""

    def flat(self) -> dict[str, Any]:
        """Return every key with its value, as a trial stores them."""


@dataclass(frozen=True)
class Config:
    """A resolved trial. Sections that do not apply to it are None."""

    system: System
    backbone: Options
    fusion: Options
    images: Images | None
    training: Training
    objective: Options | None
    decoding: Decoding
    reward: Options | None = None  # the options of a plug-in reward
    components: Mapping[str, Component[Any]] = field(default_factory=dict, hash=False, repr=False)

    @property
    def plug_ins(self) -> dict[str, Component[Any]]:
        return {
            name: component for name, component in self.components.items() if component.is_plug_in
        }

    @property
    def trains_nothing(self) -> bool:
        """A pretrained model as it comes."""
        backbone = self.components.get("backbone")
        is_text_only = self.system.fusion == "none"
        return bool(backbone and is_text_only and backbone.kind.is_frozen(self.backbone))

    @property
    def labels(self) -> dict[str, str]:
        """By key, what a name shows in place of a value that is a path."""
        names = {key: plug_in.name for key, plug_in in self.plug_ins.items()}
        return {key: Path(name).name for key, name in names.items()}

    def sections(self) -> list[Options]:
        return [options for options in vars(self).values() if isinstance(options, Options)]

    def flat(self) -> dict[str, Any]:
        """Every key with its value. Where one of ours has given way, the value is the plug-in's."""
        theirs = (getattr(self, name) or Options() for name in self.plug_ins)
        sections = [*self.sections(), *theirs]
        return {key: value for options in sections for key, value in vars(options).items()}
