"""What an objective is, and what the trainer asks of each of its stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from mmt.config import Config, Options
from mmt.data.batching import Examples
from mmt.data.vocabulary import Codec
from mmt.model.network import ACTOR, Model
from mmt.scoring.rewards import Reward, SentenceReward
from mmt.speed.optimizer import Optimizer

Row = dict[str, Any]  # one epoch of a history
Update = list[np.ndarray]  # the rows of each of its batches
Learn = Callable[[Update], Tensor]


@dataclass(frozen=True)
class Learner:
    """The networks, and the training split that they learn from."""

    actor: Model  # the translation model
    helpers: dict[str, nn.Module]  # the objective's own networks
    codec: Codec
    examples: Examples
    references: list[str]


class Stage(ABC):
    """A run of epochs with one loss and a fresh optimiser. `Likelihood` is the easiest to extend.

    Rate and stopping are functions of the stage's history, so resuming needs nothing more.
    """

    name: ClassVar[str]  # in the history
    trains: tuple[str, ...] = (ACTOR,)  # and any of the objective's helpers, by name
    dropout: ClassVar[bool] = True
    revision: ClassVar[int] = 1  # raise it when results change; it is part of a trial's id
    epochs: int | None = None
    patience: int | None = None
    average_last = 1  # how many last epochs' weights the stage ends with the mean of
    reward: str | None = None  # measured on validation, by greedy search

    def __init__(self, config: Config) -> None:
        self.training = config.training
        self.options: Any = config.objective
        self.last_update = config.training.max_updates  # lowered once the epochs' length is known

    def validation_reward(self) -> SentenceReward | None:
        return Reward(self.reward) if self.reward else None

    def settings(self) -> dict[str, Any]:
        """The objective's keys that decide this stage's result. All of a plug-in's are taken to."""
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
    def summarize(self, sums: list[float]) -> Row:
        """The figures to log, from an epoch's totals of what the function of `begin` returned."""

    def finished(self, history: list[Row]) -> bool:
        last, limit = history[-1], self.training.max_updates
        best = min(history[1:] or history, key=lambda row: row["valid_loss"])
        return (
            (self.epochs is not None and last["epoch"] >= self.epochs)
            or (limit is not None and last["update"] >= limit)
            or (self.patience is not None and last["epoch"] - best["epoch"] >= self.patience)
        )


class Objective:
    """A way to train: its keys, the networks that it needs beside the model, and its stages."""

    options: ClassVar[type[Options]] = Options  # each field becomes a key
    after_mle: ClassVar[bool] = True  # start with the usual likelihood stage, which trials share
    recipe: ClassVar[str] = "mle"  # which of a backbone's recipes gives the other keys' defaults
    epoch_keys: ClassVar[tuple[str, ...]] = ()  # the options that a user's `max_epochs` limits

    def __init__(self, config: Config) -> None:
        self.config = config

    def stages(self) -> list[Stage]:
        """Its own, in order, each built from `self.config`."""
        return []

    def helpers(self, model: Model) -> dict[str, nn.Module]:
        """Further networks, by name. A stage trains and checkpoints those that it `trains`."""
        return {}

    def cost(self) -> float:
        """Of its own stages, roughly, in epochs of likelihood training."""
        return sum(stage.epochs or 1 for stage in self.stages())


def rises(values: list[float]) -> int:
    return sum(later > earlier for earlier, later in pairwise(values))
