"""What a finished trial records. These types are the contract between `mmt` and the grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict

import numpy as np

from mmt.store.on_disk import stored_as

HELD_OUT_SET = "held_out"  # the test set that `min_test_sentences` takes from training
EXTRA_LOSS = "train_loss_"  # starts the name of a fusion's own loss in the history


class Status(StrEnum):
    WAITING = "waiting"  # for features, without which it has no id
    PENDING = "pending"  # it has no result yet. One that has begun is running or stopped
    RUNNING = "running"
    STOPPED = "stopped"
    FAILED = "failed"
    DAMAGED = "damaged"
    DIVERGED = "diverged"
    DONE = "done"

    @property
    def has_ended(self) -> bool:
        return self in (Status.DONE, Status.DIVERGED)

    @property
    def can_run(self) -> bool:
        return self in (Status.PENDING, Status.FAILED)


def first_test_set(splits: Sequence[str]) -> str:
    """Of the splits that are scored, which start with validation. It may be the only one."""
    return splits[1] if len(splits) > 1 else splits[0]


def judged_splits(splits: Sequence[str], with_validation: bool = False) -> tuple[str, ...]:
    """The splits that are judged together. Validation serves where there is no other."""
    tests = tuple(split for split in splits if split != "val")
    return tuple(splits) if with_validation or not tests else tests


class Result(TypedDict):
    """`result.json`."""

    id: str | None
    config: dict[str, Any]
    vocabulary: int | dict[str, int]  # by language, unless it is joint
    parameters: int
    status: Literal["done", "diverged"]
    scores: dict[str, dict[str, float]]  # by split, then figure
    stage_starts: dict[str, dict[str, Any]]  # validation before each stage but the first
    seconds: float
    signatures: NotRequired[dict[str, str]]  # this and the rest are absent if it diverged
    without_features: NotRequired[list[str]]  # the splits that could not be translated
    epochs: NotRequired[int]  # the last one of the history
    warnings: NotRequired[list[str]]  # of the data, the training or the replies
    obstacles: NotRequired[list[str]]  # why no verdict may rest on it
    weights: NotRequired[dict[str, str]]  # by stage: those of its last epoch, or a mean
    failures: NotRequired[dict[str, dict[str, list[int]]]]  # an audit's rows, by split and images
    doubts: NotRequired[dict[str, dict[str, list[int]]]]  # the same, of replies that are scored


@dataclass(frozen=True)
class Description:
    """What a trial is, from its `config.json`. The defaults stand for an absent or damaged file."""

    config: dict[str, Any] = field(default_factory=dict)  # the value of every key
    stages: list[str] = field(default_factory=list)  # the ids of its stages, in order
    # The keys that decide its result, and the hash of any plug-in's code.
    facts: Annotated[dict[str, Any], stored_as("system")] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """What produced a trial, from its `provenance.json`. A fact that was not recorded is None.

    Where several processes had a part in the training, `device`, `precision`, `commit` and `source`
    hold each value once, joined by ` + `.
    """

    started: str | None = None  # in ISO 8601
    device: str | None = None
    precision: str | None = None
    commit: str | None = None
    source: str | None = None  # a hash of the package's code
    corpus: str | None = None  # where the data folder was
    threads: int | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of Python and of each library
    pretrained: dict[str, Any] = field(default_factory=dict)  # the commit of each hub model
    features: dict[str, str] | None = None  # the network and weights that made them, if known
    given: str | None = None  # "photos", "features" or "none", for a system trained elsewhere
    # By split, the hashes of what it read: its `text`, and any `features` or `images`.
    data: dict[str, dict[str, Any]] = field(default_factory=dict)

    def text_digest(self, split: str) -> str | None:
        """Return the hash of a split's text, which tells whether two trials read the same."""
        return self.data.get(split, {}).get("text")


class Judged(StrEnum):
    """What a system's verdict is drawn against."""

    AGAINST_RIVALS = "against rivals"  # other systems, trained without the real images
    AGAINST_ITSELF = "against itself"  # given other images, and none
    NOT = "not"  # it is itself such a rival


@dataclass(frozen=True)
class Traits:
    """What a report must know of a system, besides its keys."""

    phrase: str  # says what it is, in plain words
    judged: Judged
    own_image: str  # when it reads the sentence's own image: always, training or never
    trains: bool
    untouched: dict[str, str] = field(default_factory=dict)  # keys that leave it as pretrained


def joined_signatures(by_split: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """One for each metric. Splits are named only where they differ, as in their references."""
    joined = {}
    for metric in dict.fromkeys(name for signatures in by_split.values() for name in signatures):
        own = {
            split: signatures[metric]
            for split, signatures in by_split.items()
            if metric in signatures
        }
        named = "; ".join(f"{split}: {text}" for split, text in own.items())
        joined[metric] = named if len(set(own.values())) > 1 else next(iter(own.values()))
    return joined


@dataclass(frozen=True)
class Epoch:
    """A line of `history.jsonl`. Epoch 0 is the model before training."""

    stage: str
    epoch: int
    update: int
    figures: dict[str, float] = field(default_factory=dict)  # those that are finite
    diverged: bool = False

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        own = {member.name for member in fields(cls)}
        figures = {k: v for k, v in row.items() if k not in own and type(v) in (int, float)}
        place = row.get("stage", ""), row["epoch"], row.get("update", 0)
        return cls(*place, figures, bool(row.get("diverged")))

    def to_row(self) -> dict[str, Any]:
        row = {"stage": self.stage, "epoch": self.epoch, "update": self.update}
        return row | self.figures | ({"diverged": True} if self.diverged else {})


def curve(history: list[dict[str, Any]], result: Mapping[str, Any] | None) -> list[Epoch]:
    """The epochs, with the score that each later stage began from at the epoch before it."""
    epochs, starts = list(map(Epoch.from_row, history)), (result or {}).get("stage_starts", {})
    for last, first in pairwise(epochs):
        if first.stage != last.stage and first.stage in starts:
            for key, value in Epoch.from_row(starts[first.stage]).figures.items():
                last.figures.setdefault(key, value)
    return epochs


@dataclass(frozen=True)
class SentenceFigures:
    """One split's N sentences, for comparisons to resample. W counts the audit's shuffles."""

    bleu: np.ndarray | None = None  # (N, 10), as `metrics.bleu_counts` gives them
    nll: np.ndarray | None = None  # (N, 2): summed nats, and tokens
    wrong_bleu: np.ndarray | None = None  # (W, N, 10), with wrong images
    wrong_nll: np.ndarray | None = None  # (W, N, 2)
    wrong_rows: np.ndarray | None = None  # (W, N): the sentence whose image each was given
    # With the other kinds of image, W = 1.
    mean_bleu: np.ndarray | None = None
    mean_nll: np.ndarray | None = None
    blank_bleu: np.ndarray | None = None
    blank_nll: np.ndarray | None = None
    noise_bleu: np.ndarray | None = None
    noise_nll: np.ndarray | None = None
    none_bleu: np.ndarray | None = None
    none_nll: np.ndarray | None = None
    groups: np.ndarray | None = None  # (N,): the same for sentences that share an image
    seen_rows: np.ndarray | None = None  # of the sentences that were met in training
    # In place of all the counts above, where the user gave scores and no translations.
    score: np.ndarray | None = None  # (N, 2): the user's score, and 1
    wrong_score: np.ndarray | None = None  # (W, N, 2)

    def __len__(self) -> int:
        """Return the number of sentences."""
        counts = self.score if self.bleu is None else self.bleu
        return 0 if counts is None else len(counts)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}
