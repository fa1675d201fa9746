"""Maximum likelihood with label smoothing, on either paper's schedule."""

import math

import numpy as np
import torch
from torch import Tensor

from mmt.config import Config
from mmt.data.batching import Batch, Examples
from mmt.data.vocabulary import PAD
from mmt.objectives.base import Learn, Learner, Row, Stage, Update, rises
from mmt.speed.optimizer import Optimizer
from mmt.speed.pieces import pieces
from mmt.speed.replay import Replayed, width_multiple


class Likelihood(Stage):
    name = "mle"
    trains = ("actor",)
    dropout = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        training = config.training
        self.epochs, self.patience = training.max_epochs, training.patience
        self.average_last = training.average_last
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
        return training.learning_rate / math.sqrt(share)

    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        def step(batch: Batch) -> Tensor:
            mask = batch.target != PAD
            loss, nll = learner.actor.loss(batch, mask, mask, self.training.label_smoothing)
            optimizers["actor"].accumulate(loss)
            return torch.stack([loss.detach(), nll, mask.sum()])

        replayed, examples = Replayed(step), learner.examples
        multiple = width_multiple(examples.device)

        def learn(update: Update) -> Tensor:
            if not learner.actor.fusion.auxiliary_share:  # such a loss may compare sentences
                update = [piece for rows in update for piece in pieces(examples, rows)]
            return replayed([(examples.batch(rows, multiple),) for rows in update])

        return learn

    def divisor(self, examples: Examples, update: Update) -> int:
        return sum(int(examples.target.lengths[rows].sum()) for rows in update)

    def summarize(self, sums: list[float]) -> Row:
        loss, nll, tokens = sums
        return {"train_loss": loss / tokens, "train_nll": nll / tokens}
