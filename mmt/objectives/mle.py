"""Maximum likelihood (MLE) with label smoothing, which is the usual way to train.

A *stage* is a run of epochs with one loss, and `Likelihood` is normally the first stage of any
training. The trainer calls its methods, which `Stage` in `base.py` explains. A *plug-in* is a
user's subclass. NLL is the negative log-likelihood, without smoothing.
"""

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
    """The default objective. It adds no stage to the likelihood stage that comes first anyway."""


class Likelihood(Stage):
    """Trains on batches of sentence pairs. Override `loss` to train with another loss."""

    name = "mle"
    whole_batches = False  # set it if the loss compares a batch's sentences with each other

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        training = config.training
        self.epochs = training.max_epochs
        self.patience = training.patience
        self.average_last = training.average_last
        self.reward = "bleu" if training.validate_bleu else None
        if config.trains_nothing:  # A pretrained model that is taken as it comes is only validated.
            self.epochs = 0
            self.trains = ()

    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        """Form batches, shuffle them, and give each update `batches_per_update` of them."""
        training = self.training
        batches = examples.plan(training.batch_tokens, training.batch_sentences, rows)
        shuffled = [batches[index] for index in random.permutation(len(batches))]
        size = training.batches_per_update
        return [shuffled[start : start + size] for start in range(0, len(shuffled), size)]

    def rate(self, update: int, history: list[Row]) -> float:
        """Return the learning rate that the key `schedule` gives at this point of training."""
        training = self.training
        peak = training.learning_rate
        if training.schedule == "plateau":
            losses = [row["valid_loss"] for row in history[training.halve_from_epoch - 1 :]]
            return peak / 2 ** rises(losses)

        warm_ups_done = update / training.warmup_updates
        if warm_ups_done < 1:
            return training.initial_rate + warm_ups_done * (peak - training.initial_rate)
        if training.schedule == "linear" and self.last_update:
            falling_updates = max(self.last_update - training.warmup_updates, 1)
            updates_left = max(self.last_update - update, 0)
            return peak * updates_left / falling_updates
        return peak / math.sqrt(warm_ups_done)

    def loss(self, model: Model, batch: Batch, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the NLL to log, each summed over the tokens in the (B, T) `mask`."""
        return model.loss(batch, mask, mask, self.training.label_smoothing)

    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        """Return the function that learns from one update, and sums its loss, NLL and tokens."""
        examples = learner.examples

        def learn_from_batch(batch: Batch) -> Tensor:
            mask = learner.actor.real(batch.target)
            loss, nll = self._checked_loss(learner.actor, batch, mask)
            for optimizer in optimizers.values():
                optimizer.accumulate(loss, keep_graph=len(optimizers) > 1)
            return torch.stack([loss.detach(), nll.detach(), mask.sum()])

        learn_from_batches = CudaGraphed(learn_from_batch)
        padded_to = width_multiple(examples.device)
        keeps_batches_whole = self.whole_batches or learner.actor.compares_sentences

        def learn(update: Update) -> Tensor:
            if not keeps_batches_whole:
                update = _in_pieces(examples, update)
            return learn_from_batches([(examples.batch(rows, padded_to),) for rows in update])

        return learn

    def _checked_loss(self, model: Model, batch: Batch, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Call `loss`, and blame a plug-in that returns anything but two scalars."""
        # BatchNorm cannot take statistics from a batch of one sentence.
        is_one_sentence = len(mask) == 1
        with running_statistics(model) if is_one_sentence else nullcontext():
            returned = self.loss(model, batch, mask)
        is_a_pair = isinstance(returned, tuple) and len(returned) == 2
        if not is_a_pair or any(getattr(part, "ndim", None) != 0 for part in returned):
            expected = "two tensors of shape (): the loss and the NLL"
            raise unexpected(self, "loss", expected, returned)
        return returned

    def divisor(self, examples: Examples, update: Update) -> int:
        """Count the update's target tokens, by which the trainer divides its summed loss."""
        return sum(int(examples.target.lengths[rows].sum()) for rows in update)

    def summarize(self, sums: list[float]) -> Row:
        """Turn an epoch's totals of loss, NLL and tokens into means per token, for the log."""
        loss, nll, tokens = sums
        return {"train_loss": loss / tokens, "train_nll": nll / tokens}


def _in_pieces(examples: Examples, update: Update) -> Update:
    """Cut an update's batches into the pieces that run fastest. The gradient is the same."""
    cut: Update = []
    for rows in update:
        cut += pieces(examples, rows)
    return cut
