"""The keys of a trial. Users see one flat list; each section here belongs to one component."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _none_by_name(value: Any) -> Any:
    return None if _lower(value) in ("none", "null") else value


AnyCase = BeforeValidator(_lower)
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Limit = Annotated[Positive | None, BeforeValidator(_none_by_name)]
Share = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class AsBefore:
    """Marks a key added after a release. At this value it is left out of ids, so they stay."""

    value: Any


class Options(BaseModel):
    """A group of keys with their types and defaults."""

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


class System(Options):
    pair: Annotated[str, Field(pattern=r"^\w+-\w+$"), AnyCase] = "en-de"
    backbone: Annotated[str, AnyCase] = "transformer"
    fusion: str = "none"
    objective: Annotated[Literal["mle", "a2c"], AnyCase] = "mle"
    seed: Count = 1
    merges: Count = 10_000  # 0 keeps whole words
    mask: str = "none"


class Images(Options):
    features: Annotated[str, Field(pattern=r"^\w[\w.-]*(:\w[\w.-]*)?$"), AnyCase] = "resnet"
    feature_norm: Annotated[Literal["none", "l2", "standardize"], AnyCase] = "none"


class Training(Options):
    """The defaults are P1's recipe."""

    label_smoothing: Share = 0.1
    weight_decay: Amount = 0
    learning_rate: Rate = 0.005
    schedule: Annotated[Literal["inverse_sqrt", "plateau"], AnyCase] = "inverse_sqrt"
    initial_rate: Amount = 1e-7
    warmup_updates: Positive = 2000
    halve_from_epoch: Positive = 5
    adam_beta1: Share = 0.9
    adam_beta2: Share = 0.98
    clip_norm: Rate = 25
    batch_tokens: Limit = 4096
    batch_sentences: Limit = None
    batches_per_update: Positive = 2
    max_training_tokens: Positive = 250
    max_updates: Limit = 8000
    max_epochs: Limit = None
    patience: Limit = 10
    average_last: Positive = 10
    validate_bleu: bool = False


class Reinforcement(Options):
    """The defaults are P2's recipe."""

    critic_epochs: Count = 0
    joint_epochs: Positive = 20
    critic_rate: Rate = 1e-3
    joint_rate: Rate = 1e-4
    reward: Annotated[str, AnyCase] = "bleu"
    shaping: Annotated[Literal["shaped", "terminal", "prefix"], AnyCase] = "shaped"
    rollout_tokens: Positive = 50
    rollout_sentences: Positive = 64


class Decoding(Options):
    beam: Annotated[int, Field(gt=0, le=1000)] = 5
    length_penalty: Amount = 1
    output_ratio: Amount = 2
    output_margin: Positive = 10
    audit_shuffles: Annotated[int, Field(ge=0, le=100)] = 3  # 0 skips the image audit


@dataclass(frozen=True)
class Config:
    """A resolved trial. Sections that do not apply to it are None."""

    system: System
    backbone: Options
    fusion: Options
    images: Images | None
    training: Training
    reinforcement: Reinforcement | None
    decoding: Decoding

    def flat(self) -> dict[str, Any]:
        sections = [section for section in vars(self).values() if section is not None]
        return {key: value for section in sections for key, value in vars(section).items()}
