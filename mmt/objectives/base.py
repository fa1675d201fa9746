"""What the trainer asks of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from mmt.config import Config
from mmt.data.batching import Examples
from mmt.data.vocabulary import Codec
from mmt.model.network import Critic, Model
from mmt.speed.optimizer import Optimizer

Row = dict[str, Any]  # one epoch of a history
Update = list[np.ndarray]  # the rows of each of its batches
Learn = Callable[[Update], Tensor]


@dataclass(frozen=True)
class Learner:
    """The networks, and the training split that they learn from."""

    actor: Model
    critic: Critic | None
    codec: Codec
    examples: Examples
    references: list[str]


class Stage(ABC):
    """Rate and stopping are functions of the stage's history, so resuming needs nothing more."""

    name: ClassVar[str]
    trains: ClassVar[tuple[str, ...]]  # of "actor" and "critic"
    dropout: ClassVar[bool]
    revision: ClassVar[int] = 1  # raise it when results change; it is part of a trial's id
    epochs: int | None
    patience: int | None = None
    average_last = 1
    reward: str | None = None  # measured on validation, by greedy search

    def __init__(self, config: Config) -> None:
        self.training = config.training

    def settings(self) -> dict[str, Any]:
        """The `Reinforcement` keys that decide this stage's result."""
        return {}

    @abstractmethod
    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        """One epoch, from rows in random order."""

    @abstractmethod
    def rate(self, update: int, history: list[Row]) -> float:
        """For the step that follows `update` earlier ones."""

    @abstractmethod
    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        """A function that accumulates one update's gradients and returns sums for `summarize`."""

    @abstractmethod
    def divisor(self, examples: Examples, update: Update) -> int:
        """What the update's summed loss is divided by."""

    @abstractmethod
    def summarize(self, sums: list[float]) -> Row: ...

    def finished(self, history: list[Row]) -> bool:
        last, limit = history[-1], self.training.max_updates
        best = min(history[1:] or history, key=lambda row: row["valid_loss"])
        return (
            (self.epochs is not None and last["epoch"] >= self.epochs)
            or (limit is not None and last["update"] >= limit)
            or (self.patience is not None and last["epoch"] - best["epoch"] >= self.patience)
        )


def rises(values: list[float]) -> int:
    return sum(later > earlier for earlier, later in pairwise(values))
