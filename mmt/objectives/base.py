"""What an objective is, and what the trainer asks of each of its stages.

An *objective* is a way to train, and it is made of *stages* that run one after another. The trainer
(`mmt/training/trainer.py`) owns the loop over epochs, the optimisers and the checkpoints. A stage
supplies what differs: its batches, its loss, its learning rate and when to stop. A stage's
*history* has one row of logged numbers, or *figures*, for each epoch so far, and starts with the
untrained epoch 0.

A *trial* is one run of one model with one seed, and its *keys* are its settings. A trained stage is
stored under an *id*, which is a hash of what decides its result. A *plug-in* is an objective that a
user wrote.
"""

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
Update = list[np.ndarray]  # for each batch of one update, its rows of the training split
Learn = Callable[[Update], Tensor]  # see `Stage.begin`


@dataclass(frozen=True)
class Learner:
    """The networks, and the training split that they learn from."""

    actor: Model  # the translation model
    helpers: dict[str, nn.Module]  # the objective's own networks, by name
    codec: Codec
    examples: Examples
    references: list[str]


class Stage(ABC):
    """A run of epochs with one loss and a fresh optimiser. `Likelihood` is the easiest to extend.

    The rate and the end are functions of the stage's history, so resuming needs nothing more.
    """

    name: ClassVar[str]  # as the history shows it
    trains: tuple[str, ...] = (ACTOR,)  # the names of the networks that it updates
    dropout: ClassVar[bool] = True  # whether dropout is on while it trains
    revision: ClassVar[int] = 1  # raise it when results change, since it is part of a trial's id
    epochs: int | None = None  # the most that it runs
    patience: int | None = None  # it ends after this many epochs with no better validation loss
    average_last = 1  # it ends with the mean of the weights of this many last epochs
    reward: str | None = None  # the name of a reward to measure on validation after each epoch

    def __init__(self, config: Config) -> None:
        self.training = config.training
        self.options: Any = config.objective
        # The trainer lowers this once it knows how many updates an epoch has.
        self.last_update = config.training.max_updates

    def validation_reward(self) -> SentenceReward | None:
        """Return the reward to measure on validation, or None to skip translating it."""
        return Reward(self.reward) if self.reward else None

    def settings(self) -> dict[str, Any]:
        """Return the objective's keys that decide this stage's result, for the stage's id.

        Trials that agree on them share the trained stage. All of a plug-in's keys count anyway.
        """
        return {}

    @abstractmethod
    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        """Divide the training `rows`, which come in random order, into one epoch's updates."""

    @abstractmethod
    def rate(self, update: int, history: list[Row]) -> float:
        """Return the learning rate of the step that follows `update` earlier ones."""

    @abstractmethod
    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        """Return the function that the trainer calls for each update.

        That function accumulates the update's gradients, and returns some sums for `summarize`.
        """

    @abstractmethod
    def divisor(self, examples: Examples, update: Update) -> int:
        """Return what an update's summed loss is divided by, such as its number of tokens."""

    @abstractmethod
    def summarize(self, sums: list[float]) -> Row:
        """Turn an epoch's totals of the sums of each update into the figures to log."""

    def finished(self, history: list[Row]) -> bool:
        """Say whether the stage has reached its last epoch or update, or run out of patience."""
        last = history[-1]
        if self.epochs is not None and last["epoch"] >= self.epochs:
            return True
        max_updates = self.training.max_updates
        if max_updates is not None and last["update"] >= max_updates:
            return True
        if self.patience is None:
            return False
        trained_rows = history[1:] or history  # Epoch 0 counts only while there is no other.
        best = min(trained_rows, key=lambda row: row["valid_loss"])
        return last["epoch"] - best["epoch"] >= self.patience


class Objective:
    """A way to train: its keys, the networks that it needs beside the model, and its stages."""

    options: ClassVar[type[Options]] = Options  # each field becomes a key
    after_mle: ClassVar[bool] = True  # start with the usual likelihood stage, which trials share
    recipe: ClassVar[str] = "mle"  # which of a backbone's recipes gives the other keys' defaults
    epoch_keys: ClassVar[tuple[str, ...]] = ()  # the options that a user's `max_epochs` limits

    def __init__(self, config: Config) -> None:
        self.config = config

    def stages(self) -> list[Stage]:
        """List its own stages in order, each built from `self.config`."""
        return []

    def helpers(self, model: Model) -> dict[str, nn.Module]:
        """Build any further networks, by name. A stage updates and saves those that it `trains`."""
        return {}

    def cost(self) -> float:
        """Estimate the time of its own stages, in epochs of likelihood training.

        `mmt-grid`, which runs many trials, uses this to start the longest ones first.
        """
        return sum(stage.epochs or 1 for stage in self.stages())


def rises(values: list[float]) -> int:
    """Count how often a value is above the one before it.

    The schedules that halve a learning rate whenever validation gets worse are built on this.
    """
    return sum(later > earlier for earlier, later in pairwise(values))
