"""The types of what a trial records. `mmt` writes them, and the grid reads them.

A *trial* is one system trained or audited with one seed. A *split* is a part of the corpus: `val`
or a test set. `mmt/store/folders.py` reads and writes these types. Their keys on disk never change.

A *key* is a setting, a *figure* is a measured number, and a *stage* is one part of a training. A
sentence's *counts* are the numbers that are summed to give a score. The *grid* runs many trials,
and draws a *verdict* on whether a model gains from its image.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict

import numpy as np

from mmt.store.on_disk import stored_as

HELD_OUT_SET = "held_out"  # the test set that `min_test_sentences` takes from training
EXTRA_LOSS = "train_loss_"  # starts the name of a fusion's own loss in the history


class Status(StrEnum):
    """How far a trial is."""

    WAITING = "waiting"  # It lacks its features, and so has no id yet.
    PENDING = "pending"  # It has no result yet. `StoredTrial` tells the next two apart.
    RUNNING = "running"
    STOPPED = "stopped"  # It has begun, and no process is working on it.
    FAILED = "failed"  # Its last try raised an error.
    DAMAGED = "damaged"  # Its result cannot be read.
    DIVERGED = "diverged"  # Its loss stopped being finite, which counts as its result.
    DONE = "done"

    @property
    def has_ended(self) -> bool:
        """Whether the trial has a result, so that running it again would change nothing."""
        return self in (Status.DONE, Status.DIVERGED)

    @property
    def can_run(self) -> bool:
        """Whether a sweep should start the trial, or go on with it."""
        return self in (Status.PENDING, Status.FAILED)


def first_test_set(splits: Sequence[str]) -> str:
    """Return the first test set among the scored splits, or validation if there is no other.

    Validation always comes first in `splits`. A trained model translates only this split with wrong
    images too, so the report takes its examples from there.
    """
    return splits[1] if len(splits) > 1 else splits[0]


def judged_splits(splits: Sequence[str], with_validation: bool = False) -> tuple[str, ...]:
    """Return the splits that a verdict is drawn on, which are usually the test sets.

    Validation is kept too if there is no test set, or with `with_validation`.
    """
    test_sets = tuple(split for split in splits if split != "val")
    if with_validation or not test_sets:
        return tuple(splits)
    return test_sets


# The numbers of some sentences, from 0, by split and then by the images that were given.
RowsBySplitAndImages = dict[str, dict[str, list[int]]]


class Result(TypedDict):
    """The content of `result.json`, which is the last file that a trial writes."""

    id: str | None
    config: dict[str, Any]
    vocabulary: int | dict[str, int]  # its size, by language unless it is joint
    parameters: int
    status: Literal["done", "diverged"]
    scores: dict[str, dict[str, float]]  # by split, and then by figure, such as `bleu`
    stage_starts: dict[str, dict[str, Any]]  # validation's figures before each stage but the first
    seconds: float
    # The rest are absent if it diverged.
    signatures: NotRequired[dict[str, str]]  # by metric, the settings that it was computed with
    without_features: NotRequired[list[str]]  # the splits that could not be translated
    epochs: NotRequired[int]  # the number of the history's last epoch
    warnings: NotRequired[list[str]]  # about the data, the training or an audit's replies
    obstacles: NotRequired[list[str]]  # the reasons why no verdict may rest on it
    weights: NotRequired[dict[str, str]]  # by stage, whether it kept its last epoch's or a mean
    failures: NotRequired[RowsBySplitAndImages]  # where an audited system gave no translation
    doubts: NotRequired[RowsBySplitAndImages]  # where its reply was doubtful, and is scored


def new_result(trial_id: str | None, config: dict[str, Any]) -> Result:
    """Begin a result that has no scores yet, for a trial to fill in.

    The sizes of the vocabulary and of the model stay 0 for a system that does not reveal them.
    """
    return Result(
        id=trial_id,
        config=config,
        vocabulary=0,
        parameters=0,
        status="done",
        scores={},
        stage_starts={},
        seconds=0,
    )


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
    AGAINST_ITSELF = "against itself"  # the same system, given other images and none
    NOT = "not"  # It gets no verdict, since it is itself such a rival.


@dataclass(frozen=True)
class Traits:
    """What a report must know of a system, besides its keys."""

    judged: Judged
    own_image: str  # when it reads the sentence's own image: always, training or never
    trains: bool
    untouched: dict[str, str] = field(default_factory=dict)  # keys that leave it as pretrained


def joined_signatures(by_split: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Join the splits' signatures into one for each metric.

    A signature gives the settings that a metric was computed with. The splits are named only if
    theirs differ, as they do when one has more references than another.
    """
    by_metric: dict[str, dict[str, str]] = defaultdict(dict)
    for split, signatures in by_split.items():
        for metric, signature in signatures.items():
            by_metric[metric][split] = signature

    joined = {}
    for metric, of_splits in by_metric.items():
        distinct = set(of_splits.values())
        if len(distinct) == 1:
            joined[metric] = distinct.pop()
        else:
            joined[metric] = "; ".join(f"{split}: {text}" for split, text in of_splits.items())
    return joined


@dataclass(frozen=True)
class Epoch:
    """A line of `history.jsonl`. Epoch 0 is the model before training."""

    stage: str
    epoch: int
    update: int
    figures: dict[str, float] = field(default_factory=dict)  # such as `valid_nll`, if finite
    diverged: bool = False

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Read a line of the history. Every number but the epoch's and the update's is a figure."""
        figures = {}
        for key, value in row.items():
            is_number = type(value) in (int, float)  # `isinstance` would take True and False too.
            if is_number and key not in ("stage", "epoch", "update", "diverged"):
                figures[key] = value
        return cls(
            stage=row.get("stage", ""),
            epoch=row["epoch"],
            update=row.get("update", 0),
            figures=figures,
            diverged=bool(row.get("diverged")),
        )

    def to_row(self) -> dict[str, Any]:
        """Return the epoch as a line of the history, with the figures beside the other fields."""
        row: dict[str, Any] = {"stage": self.stage, "epoch": self.epoch, "update": self.update}
        row.update(self.figures)
        if self.diverged:
            row["diverged"] = True
        return row


def curve(history: list[dict[str, Any]], result: Mapping[str, Any] | None) -> list[Epoch]:
    """Return a trial's epochs, ready to be drawn.

    A later stage may measure a figure that the one before did not, such as A2C's reward. Its value
    before that stage is added to the epoch before, so that the line starts from there.
    """
    epochs = [Epoch.from_row(row) for row in history]
    stage_starts = result.get("stage_starts", {}) if result else {}
    for before, epoch in pairwise(epochs):
        if epoch.stage != before.stage and epoch.stage in stage_starts:
            start = Epoch.from_row(stage_starts[epoch.stage])
            for name, value in start.figures.items():
                before.figures.setdefault(name, value)
    return epochs


@dataclass(frozen=True)
class SentenceFigures:
    """The counts of each of a split's N sentences, which comparisons resample.

    The test with wrong images shuffles the images W times. The names of the fields are those of the
    arrays in `sentences.npz`, and so cannot change.
    """

    bleu: np.ndarray | None = None  # (N, 10), as `metrics.bleu_counts` gives them
    nll: np.ndarray | None = None  # (N, 2): summed nats, and tokens
    wrong_bleu: np.ndarray | None = None  # (W, N, 10), with wrong images
    wrong_nll: np.ndarray | None = None  # (W, N, 2)
    wrong_rows: np.ndarray | None = None  # (W, N): the sentence whose image each was given
    # The same with the mean image, a blank one, noise, and no image. For these, W is 1.
    mean_bleu: np.ndarray | None = None
    mean_nll: np.ndarray | None = None
    blank_bleu: np.ndarray | None = None
    blank_nll: np.ndarray | None = None
    noise_bleu: np.ndarray | None = None
    noise_nll: np.ndarray | None = None
    none_bleu: np.ndarray | None = None
    none_nll: np.ndarray | None = None
    groups: np.ndarray | None = None  # (N,): the same number for sentences that share an image
    seen_rows: np.ndarray | None = None  # the numbers of the sentences that were met in training
    # In place of all the counts above, where the user gave scores and no translations.
    score: np.ndarray | None = None  # (N, 2): the user's score, and 1
    wrong_score: np.ndarray | None = None  # (W, N, 2)

    def __len__(self) -> int:
        """Return the number of sentences."""
        counts = self.score if self.bleu is None else self.bleu
        return 0 if counts is None else len(counts)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that are not None, by name, which are those that get stored."""
        return {name: values for name, values in vars(self).items() if values is not None}
