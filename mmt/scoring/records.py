"""What a finished trial records. These types are the contract between `mmt` and the grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, Literal, NotRequired, Self, TypedDict

import numpy as np


class ChangedSentence(TypedDict):
    line: int
    cost: float | None  # of the wrong image, in nats; None for a system with no probabilities
    source: str
    reference: str
    right: str
    wrong: str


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
    most_changed: NotRequired[list[ChangedSentence]]
    epochs: NotRequired[int]  # the last one of the history
    warnings: NotRequired[list[str]]  # of the data, the training or the replies
    obstacles: NotRequired[list[str]]  # why no verdict may rest on it
    weights: NotRequired[dict[str, str]]  # by stage: those of its last epoch, or a mean
    failures: NotRequired[dict[str, dict[str, list[int]]]]  # an audit's rows, by split and images
    doubts: NotRequired[dict[str, dict[str, list[int]]]]  # the same, of replies that are scored


def joined_signatures(by_split: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """One for each metric. Splits are named only where they differ, as in their references."""
    joined = {}
    for metric in dict.fromkeys(name for each in by_split.values() for name in each):
        own = {split: each[metric] for split, each in by_split.items() if metric in each}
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
        own = {each.name for each in fields(cls)}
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

    bleu: np.ndarray  # (N, 10), as `metrics.bleu_counts` gives them
    nll: np.ndarray | None = None  # (N, 2): summed nats, and tokens
    wrong_bleu: np.ndarray | None = None  # (W, N, 10), with wrong images
    wrong_nll: np.ndarray | None = None  # (W, N, 2)
    # Only a trial that audits a given system has these, with W = 1.
    blank_bleu: np.ndarray | None = None
    blank_nll: np.ndarray | None = None
    noise_bleu: np.ndarray | None = None
    noise_nll: np.ndarray | None = None
    none_bleu: np.ndarray | None = None
    none_nll: np.ndarray | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}
