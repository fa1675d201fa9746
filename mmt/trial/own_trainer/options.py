"""The settings, or *keys*, of a run of a user's own training program, the *trainer*.

`kinds.py` makes a `TrainerConfig` of a user's keys when they name a trainer. The key `fusion` names
the image module of our own models, and here says only whether the trainer gets images. A *control*
is noise or shuffled images in place of the real ones. Reading these keys needs no torch.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from mmt.config import (
    AnyCase,
    Component,
    Count,
    Decoding,
    Images,
    Options,
    SystemOptions,
    key,
    section,
)
from mmt.data.masking import canonical_mask
from mmt.errors import InputError
from mmt.vision.sources import format_features, parse_features

PHOTOS = "photos"  # the value of `features` with which a trainer is given the photos themselves
OPTION_PREFIX = "trainer."  # starts each key that is passed on to the trainer
OPTION_NAME = re.compile(r"[a-z0-9_]+")  # it must fit in the name of an environment variable


class TrainerTask(Options):
    """The keys that a user's trainer shares with our own models."""

    pair: Annotated[str, SystemOptions.model_fields["pair"]] = "en-de"
    fusion: Annotated[Literal["trainer", "none"], AnyCase] = "trainer"  # `none` is text-only
    seed: Count = 1
    mask: str = "none"
    min_test_sentences: Annotated[int, SystemOptions.model_fields["min_test_sentences"]] = 0


class TrainerRegions(Options):
    """The one key about images that only a trainer has. Our own fusions know what they read."""

    trainer_regions: bool = key(
        False, "Give the trainer a vector for each region of an image, and not one pooled vector."
    )


class TrainerImages(TrainerRegions):
    """The keys that say which images a trainer is given. A text-only trial has none of them."""

    features: Annotated[str, Images.model_fields["features"]] = "resnet"
    audit_shuffles: Annotated[int, Decoding.model_fields["audit_shuffles"]] = 3

    def without_effect(self, typed_keys: Container[str]) -> set[str]:
        """Name the keys that change nothing here, for a warning. Photos have no regions."""
        return {"trainer_regions"} if self.are_photos else set()

    @property
    def control(self) -> str | None:
        """The control that takes the place of the real images, if any."""
        return parse_features(self.features)[0]

    @property
    def are_photos(self) -> bool:
        return parse_features(self.features)[1] == PHOTOS


class TrainerProgram(Options):
    """The keys that name the trainer, and the text that it is given."""

    trainer: str = key(
        "none",
        "Your own training program, to run in place of ours as `TRAINER DATA OUT SEED`. A key "
        "such as trainer.lr reaches it as the environment variable TRAINER_LR.",
    )
    trainer_raw: bool = key(
        False, "Give the trainer cased, untokenised text, even if the corpus is tokenised."
    )
    trainer_contrastive: str = key(
        "", "A contrastive set for the trainer to score. A space's `contrastive` sets this."
    )
    trainer_contrastive_images: str = key("", "The folder with the photos of that set.")
    trainer_contrastive_weights: str = key("", "The weights that turn those photos into features.")


@dataclass(frozen=True)
class TrainerConfig:
    """The resolved keys of a trial that a user's trainer runs."""

    system: TrainerTask
    program: TrainerProgram
    images: TrainerImages | None
    passed_on: Mapping[str, str] = field(hash=False)  # the keys `trainer.NAME`, as they were typed
    script_hash: str = ""  # of the trainer's file, when the command began
    plug_ins: ClassVar[Mapping[str, Component[Any]]] = {}

    @classmethod
    def of(cls, typed_keys: Mapping[str, Any], script_hash: str = "") -> "TrainerConfig":
        """Resolve a user's keys, and drop those that are meant for our own models."""
        values = dict(typed_keys)
        fusion = str(values.get("fusion", "trainer"))
        if fusion.strip().lower() not in ("trainer", "none"):
            raise InputError(
                f"fusion={fusion} is for our own models. Beside the key `trainer`, fusion is "
                "`trainer`, or `none` for text-only."
            )
        values["mask"] = canonical_mask(section(TrainerTask, values).mask)
        task = section(TrainerTask, values)
        images = None if task.fusion == "none" else _images_of(values)
        program = section(TrainerProgram, values)
        return cls(task, program, images, _passed_on(typed_keys), script_hash)

    @property
    def script(self) -> Path:
        return Path(self.program.trainer)

    @property
    def labels(self) -> dict[str, str]:
        """By key, what a system's name shows in place of a value that is a path."""
        return {"trainer": self.script.name}

    def sections(self) -> list[Options]:
        """List the groups of keys that this config has, as every kind of config does."""
        return [self.system, self.program, *([self.images] if self.images else [])]

    def flat(self) -> dict[str, Any]:
        """Return every key with its value. A text key that was not set is left out."""
        values: dict[str, Any] = {}
        for options in self.sections():
            values |= {name: value for name, value in vars(options).items() if value != ""}
        return values | dict(self.passed_on)


def is_passed_on(name: str) -> bool:
    """Say whether a key is passed on to the trainer as an environment variable, without being read.

    Such a key is written `trainer.NAME`. In contrast, `trainer` names the program, and keys such as
    `trainer_contrastive` are ours and say how it is run.
    """
    return name.lower().startswith(OPTION_PREFIX)


def _images_of(values: Mapping[str, Any]) -> TrainerImages:
    """Read the keys of the images, with `features` in its one canonical spelling.

    Two spellings of the same features then give the same trial.
    """
    control, name = parse_features(section(TrainerImages, values).features)
    return section(TrainerImages, {**values, "features": format_features(control, name)})


def _passed_on(typed_keys: Mapping[str, Any]) -> dict[str, str]:
    """Pick out the trainer's own options, and refuse any that no environment variable can hold."""
    options = {name.lower(): str(value) for name, value in typed_keys.items() if is_passed_on(name)}
    for name, value in options.items():
        if not OPTION_NAME.fullmatch(name.removeprefix(OPTION_PREFIX)):
            raise InputError(
                f"The key '{name}' cannot become an environment variable. After `trainer.`, use "
                "only letters, digits and underscores."
            )
        if "\0" in value:
            raise InputError(f"Bad value of {name}: it holds a zero byte.")
    return dict(sorted(options.items()))


TRAINER_KEYS = {*TrainerProgram.model_fields, *TrainerRegions.model_fields}
