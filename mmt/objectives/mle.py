"""Maximum likelihood with label smoothing."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from mmt.config import Config
from mmt.data.batching import Batch, Examples
from mmt.model.network import Model
from mmt.objectives.base import Learn, Learner, Objective, Row, Stage, Update, rises
from mmt.plugins.blame import unexpected
from mmt.speed.cuda_graphs import CudaGraphed, width_multiple
from mmt.speed.optimizer import Optimizer
from mmt.speed.pieces import pieces
from mmt.speed.precision import running_statistics


class Mle(Objective):
    """The likelihood stage alone."""


class Likelihood(Stage):
    """Batches of sentence pairs, on the trial's schedule. Override `loss` to train on another."""

    name = "mle"
    whole_batches = False  # set it if the loss compares a batch's sentences with each other

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        training = config.training
        self.epochs, self.patience = training.max_epochs, training.patience
        self.average_last = training.average_last
        if config.trains_nothing:
            self.epochs, self.trains = 0, ()
        self.reward = "bleu" if training.validate_bleu else None

    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        training = self.training
        batches = examples.plan(training.batch_tokens, training.batch_sentences, rows)
        batches = [batches[i] for i in random.permutation(len(batches))]
        size = training.batches_per_update
        return [batches[start : start + size] for start in range(0, len(batches), size)]

    def rate(self, update: int, history: list[Row]) -> float:
        training = self.training
        if training.schedule == "plateau":
            losses = [row["valid_loss"] for row in history[training.halve_from_epoch - 1 :]]
            return training.learning_rate / 2 ** rises(losses)
        share = update / training.warmup_updates
        if share < 1:
            return training.initial_rate + share * (training.learning_rate - training.initial_rate)
        if training.schedule == "linear" and self.last_update:
            falling = max(self.last_update - training.warmup_updates, 1)
            return training.learning_rate * max(self.last_update - update, 0) / falling
        return training.learning_rate / math.sqrt(share)

    def loss(self, model: Model, batch: Batch, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the NLL to log. Each is summed over the tokens in the (B, T) `mask`."""
        return model.loss(batch, mask, mask, self.training.label_smoothing)

    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        def step(batch: Batch) -> Tensor:
            mask = learner.actor.real(batch.target)
            with running_statistics(learner.actor) if len(mask) == 1 else nullcontext():
                given = self.loss(learner.actor, batch, mask)
            if not (isinstance(given, tuple) and [getattr(x, "ndim", 1) for x in given] == [0, 0]):
                raise unexpected(
                    self, "loss", "two tensors of shape (): the loss and the NLL", given
                )
            loss, nll = given
            for optimizer in optimizers.values():
                optimizer.accumulate(loss, keep_graph=len(optimizers) > 1)
            return torch.stack([loss.detach(), nll.detach(), mask.sum()])

        graphed, examples = CudaGraphed(step), learner.examples
        multiple = width_multiple(examples.device)
        whole = self.whole_batches or learner.actor.compares_sentences

        def learn(update: Update) -> Tensor:
            if not whole:
                update = [piece for rows in update for piece in pieces(examples, rows)]
            return graphed([(examples.batch(rows, multiple),) for rows in update])

        return learn

    def divisor(self, examples: Examples, update: Update) -> int:
        return sum(int(examples.target.lengths[rows].sum()) for rows in update)

    def summarize(self, sums: list[float]) -> Row:
        loss, nll, tokens = sums
        return {"train_loss": loss / tokens, "train_nll": nll / tokens}
