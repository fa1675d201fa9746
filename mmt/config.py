"""The keys of a trial, and the config that holds their values once they are resolved.

A *trial* is one run of one model with one seed, and a *key* is one of its settings. A trial's *id*
is a hash that covers its keys, by which its stored result is found again. Users see one flat list
of keys. Here the keys come in groups, or *sections*, each a subclass of `Options`. This file has
the sections that all our models share. The *backbone* (the encoder-decoder), the *fusion* (which
brings the image into it) and the *objective* (the way to train) each define a section beside their
code, and `mmt.resolve` puts them together. A *plug-in* is such a part that a user wrote. A
*control* is a model that trains on noise or on wrong images.
"""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mmt.errors import InputError

Kind = TypeVar("Kind", covariant=True)
# What may follow a language in its tag, as in zh-CN, zh-Hans and es-419.
REGION_OR_SCRIPT = re.compile(r"(?<=[a-z])-([A-Z]{2}|[A-Z][a-z]{3}|\d{3})\b")


def _lower(value: Any) -> Any:
    """Strip and lower-case text, so that case does not matter. Leave other values to pydantic."""
    return value.strip().lower() if isinstance(value, str) else value


def _none_by_name(value: Any) -> Any:
    """Read the word `none` or `null` as None, since a command line can give only text."""
    return None if _lower(value) in ("none", "null") else value


def canonical_pair(value: Any) -> Any:
    """Spell a language pair in lower case and with one hyphen, so that en-zh-CN is en-zh_cn.

    Two spellings of a pair must give one trial id, and other code splits a pair at its hyphen. A
    value that is not text is returned as it is, for pydantic to refuse.
    """
    if not isinstance(value, str):
        return value
    typed = value.strip()
    joined = REGION_OR_SCRIPT.sub(r"_\1", typed)
    if joined.count("-") != 1:  # as in en-DE, where the capitals are the second language
        return typed.lower()
    return joined.lower()


MAX_BEAM = 1000

# The types of keys' values. Plug-ins use them too.
AnyCase = BeforeValidator(_lower)
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Limit = Annotated[Positive | None, BeforeValidator(_none_by_name)]  # `none` is no limit
Share = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class AsBefore:
    """Marks a key that was added after the first release, with the value that acts as before.

    At that value the key is left out of ids, so that stored trials keep theirs. Such a key also
    gives way to a plug-in's option of the same name.
    """

    value: Any


@dataclass(frozen=True)
class AtMost:
    """Marks a key's upper limit for new trials. A stored trial that is above it still opens."""

    limit: float


def key(default: Any, meaning: str) -> Any:
    """Define a key by its default, or `...` for none, and the meaning that `mmt keys` shows."""
    return Field(default, description=meaning)


class Options(BaseModel):
    """A group of keys. Each annotated field of a subclass is one, and can be set and swept."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    def hashed(self, without: Container[str] = ()) -> dict[str, Any]:
        """Return the keys and values that enter a trial's id, leaving out those in `without`."""
        fields = type(self).model_fields
        values = {}
        for name, value in vars(self).items():
            is_as_before = AsBefore(value) in fields[name].metadata
            if name not in without and not is_as_before:
                values[name] = value
        return values

    def without_effect(self, typed_keys: Container[str]) -> set[str]:
        """Return the keys that change nothing, given the values of this section's other keys.

        `typed_keys` names the keys that the user has set. A section overrides this method so that
        the user can be warned of a key that was set in vain.
        """
        return set()


Section = TypeVar("Section", bound=Options)


def section(
    options: type[Section], values: Mapping[str, Any], without: Iterable[str] = ()
) -> Section:
    """Fill a group of keys from the flat `values`, and refuse a bad value by its key's name.

    The keys in `without` keep their defaults. Keys of other groups in `values` are ignored.
    """
    keys = [key for key in options.model_fields if key in values and key not in without]
    try:
        return options(**{key: values[key] for key in keys})
    except ValidationError as error:
        raise InputError(_first_fault(error, values)) from None


def _first_fault(error: ValidationError, values: Mapping[str, Any]) -> str:
    """Put the first fault that pydantic found into one sentence about the user's keys."""
    fault = error.errors()[0]
    cause = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:  # it lies in several keys together
        return f"Bad settings: {cause}."
    name = str(fault["loc"][0])
    if fault["type"] == "missing":
        return f"The key {name} has no default, so it must be set."
    return f"Bad value {name}={values.get(name)}: {cause}."


class SystemOptions(Options):
    """The keys that say which model is trained, and on which text."""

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
    """The keys that say which images a fusion is given. A text-only trial has none of them."""

    features: Annotated[str, Field(pattern=r"^\w[\w.-]*(:\w[\w.-]*)?$"), AnyCase] = key(
        "resnet",
        "What the fusion is given: an extracted set such as resnet or vit, or one of the controls "
        "noise, matched_noise and shuffled. shuffled:vit is a control for the set vit.",
    )
    feature_norm: Annotated[Literal["none", "l2", "standardize"], AnyCase] = key(
        "none", "Scale each vector to length 1, or each dimension by its spread in training."
    )


class Training(Options):
    """The keys of likelihood training. The defaults are Wu et al.'s recipe."""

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

    def without_effect(self, typed_keys: Container[str]) -> set[str]:
        """Return the keys that only another `schedule` would read."""
        if self.schedule == "plateau":  # which has no warm-up
            return {"initial_rate", "warmup_updates"}
        return {"halve_from_epoch"}


class Decoding(Options):
    """The keys of translating and scoring. Changing one reuses a trial's training."""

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


SHARED: list[type[Options]] = [
    SystemOptions,
    Images,
    Training,
    Decoding,
]  # by every backbone and fusion


@dataclass(frozen=True)
class Component(Generic[Kind]):
    """A backbone, fusion, objective or reward. A plug-in comes with its code as it was read."""

    name: str  # canonical, with any path absolute
    kind: type[Kind]
    identity: str  # what stands for it in a trial's id: never a path
    source: str | None = None  # a plug-in's code, if that is a single file
    # The code of a plug-in's modules.
    files: dict[str, str] | None = field(default=None, hash=False, repr=False)
    member: str | None = None  # a plug-in's name in its module

    @property
    def is_plug_in(self) -> bool:
        """Whether a user wrote this component."""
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
        """The keys of its images, or None if it trains on none and so can have no controls."""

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
    """The resolved keys of a trial that trains a model of ours. Unused sections are None."""

    system: SystemOptions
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
        """The components that a user wrote, by the key that names each."""
        return {
            name: component for name, component in self.components.items() if component.is_plug_in
        }

    @property
    def trains_nothing(self) -> bool:
        """Whether it is a pretrained model as it comes, with no fusion and every weight frozen.

        Such a trial makes no update, and is only scored.
        """
        backbone = self.components.get("backbone")
        is_text_only = self.system.fusion == "none"
        return bool(backbone and is_text_only and backbone.kind.is_frozen(self.backbone))

    @property
    def labels(self) -> dict[str, str]:
        """By key, the short text that stands for a plug-in's path in the name of a model."""
        return {key: Path(plug_in.name).name for key, plug_in in self.plug_ins.items()}

    def sections(self) -> list[Options]:
        """List its groups of keys."""
        return [options for options in vars(self).values() if isinstance(options, Options)]

    def flat(self) -> dict[str, Any]:
        """Return every key with its value, as a trial stores them.

        `mmt.resolve.restore` turns the result back into a config.
        """
        values: dict[str, Any] = {}
        for options in self.sections():
            values |= vars(options)
        # Where a plug-in's option has the name of one of our keys, the plug-in's value counts.
        for name in self.plug_ins:
            values |= vars(getattr(self, name) or Options())
        return values
