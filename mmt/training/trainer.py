"""The one trainer, which runs any stage of any objective from wherever its folder left off.

A *stage* is a run of epochs with one loss, and an *objective* is a list of stages. A *trial*, which
is one run of one model, passes each of its stages to `Trainer.run`. The trainer owns the loop over
epochs and updates, validation, checkpoints and the final weights. The stage
(`mmt/objectives/base.py`) supplies the batches, the loss, the learning rate and the end. A stage's
*history* has a row of logged numbers, or *figures*, for each epoch, and starts with the untrained
epoch 0. The *actor* is the translation model, and *helpers* are an objective's other networks, such
as a critic.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from mmt.config import Decoding
from mmt.data.batching import Examples
from mmt.model.contract import checked_figures
from mmt.model.network import ACTOR, weights_of
from mmt.objectives.base import Learn, Learner, Row, Stage, Update
from mmt.plugins.blame import fault
from mmt.scoring import metrics
from mmt.scoring.metrics import perplexity
from mmt.speed.hardware import Hardware, release_memory, seed_torch
from mmt.speed.optimizer import Optimizer
from mmt.support.randomness import stream, stream_seed
from mmt.training.averaging import AVERAGED_NLL, keeps_average
from mmt.training.checkpoints import (
    Checkpointer,
    Groups,
    StageFolder,
    Weights,
    optimizer_group,
    read_groups,
)
from mmt.translation.likelihood import measure
from mmt.translation.translator import Translator

UPDATES_PER_CHECK = 50  # for a loss that is not finite. Each check waits for the GPU
# The trainer's own names in a row of the history, which a plug-in's figures may not take.
OWN_FIGURES = {
    "format",
    "stage",
    "epoch",
    "update",
    "diverged",
    "learning_rate",
    "seconds",
    "valid_loss",
    "valid_nll",
    "valid_perplexity",
    "valid_reward",
    "valid_bleu",
}
# Validation always searches like this, so that the keys of decoding stay out of a stage's id.
GREEDY = Decoding(beam=1)

UpdateDone = Callable[[int, int | None], None]  # as `Watcher.update_done`


class Watcher(Protocol):
    """Whatever follows a stage's progress, to show it or to record it."""

    def epoch_done(self, history: list[Row]) -> None:
        """Take note of the history so far. The same history may be given twice."""

    def update_done(self, update: int, expected: int | None) -> None:
        """Take note that this many updates are done, of at most `expected` if that is known."""


class EpochTotals(NamedTuple):
    """What an epoch's updates came to."""

    sums: list[float]  # of what the stage returned for each update
    last_update: int
    last_rate: float


@dataclass(frozen=True)
class Trainer:
    """Trains one trial's networks on its data, a stage at a time."""

    translator: Translator
    learner: Learner
    rows: np.ndarray  # of the training pairs that are short enough
    validation: Examples
    references: list[str]  # of validation
    hardware: Hardware

    def networks(self, stage: Stage) -> dict[str, nn.Module]:
        """Return the model, and those of the objective's helpers that the stage trains."""
        networks = {ACTOR: self.learner.actor, **self.learner.helpers}
        if not set(stage.trains) <= networks.keys():
            raise fault(stage, "trains", f"must be a tuple of names from {', '.join(networks)}")
        names_in_use = (ACTOR, *stage.trains)
        return {name: network for name, network in networks.items() if name in names_in_use}

    def run(self, stage: Stage, folder: StageFolder, watcher: Watcher) -> list[Row]:
        """Train a stage unless its folder holds its final weights, and return its history.

        Either way, the networks are left at the stage's final weights.
        """
        if not folder.final.exists():
            self._train(stage, folder, watcher)
            release_memory(self.hardware.device)
        groups, history = read_groups(folder.final)
        _load_weights(groups, self.networks(stage))
        watcher.epoch_done(history)
        return history

    def try_stage(self, stage: Stage, epochs: int = 1) -> list[Row]:
        """Train a few epochs, store nothing, and return their history.

        This rehearses a user's own code, so that a bug in it shows before any long training.
        """
        optimizers = self._optimizers(stage)
        history = [self._first_row(stage)]
        learn = stage.begin(self.learner, optimizers)
        while len(history) <= epochs and not history[-1].get("diverged"):
            history.append(self._epoch(stage, learn, optimizers, history, lambda *_: None))
        return history

    def _optimizers(self, stage: Stage) -> dict[str, Optimizer]:
        """Make a fresh optimiser for each network that the stage trains."""
        networks = self.networks(stage)
        training = self.translator.config.training
        return {
            name: Optimizer(networks[name], training, self.hardware.dtype) for name in stage.trains
        }

    def _first_row(self, stage: Stage) -> Row:
        """Return epoch 0 of the history, which is validation before the stage's first update."""
        return {"stage": stage.name, "epoch": 0, "update": 0} | self.validate(stage)

    def _train(self, stage: Stage, folder: StageFolder, watcher: Watcher) -> None:
        """Train a stage to its end, from its checkpoint if it has one, and store the result.

        The result has the mean of the last epochs' weights, unless validation prefers the last
        epoch's.
        """
        networks = self.networks(stage)
        optimizers = self._optimizers(stage)
        if folder.checkpoint.exists():
            groups, history = read_groups(folder.checkpoint)
            _load_weights(groups, networks)
            _load_optimizers(groups, optimizers)
        else:
            history = [self._first_row(stage)]
        learn = stage.begin(self.learner, optimizers)

        with Checkpointer(folder, networks, optimizers, stage.average_last) as checkpointer:
            while not _is_over(stage, history):
                watcher.epoch_done(history)
                history.append(self._epoch(stage, learn, optimizers, history, watcher.update_done))
                checkpointer.epoch_done(history, is_last=_is_over(stage, history))
            averaged = checkpointer.averaged_weights(history[-1]["epoch"])

        final = {name: weights_of(network) for name, network in networks.items()}
        last_row = history[-1]
        if averaged and not last_row.get("diverged"):
            last_row[AVERAGED_NLL] = self._validation_nll_with(averaged)
            if keeps_average(last_row):
                final[ACTOR] = averaged
        folder.finish(final, history)

    def _validation_nll_with(self, weights: Weights) -> float | None:
        """Load these weights into the model, and return its validation NLL if that is finite."""
        self.learner.actor.load_state_dict(weights)
        nll = measure(self.translator, self.validation).mean
        return nll if math.isfinite(nll) else None

    def _epoch(
        self,
        stage: Stage,
        learn: Learn,
        optimizers: dict[str, Optimizer],
        history: list[Row],
        update_done: UpdateDone,
    ) -> Row:
        """Train and validate the epoch that follows `history`, and return its row."""
        started = time.perf_counter()
        epoch = history[-1]["epoch"] + 1
        plan = self._plan_epoch(stage, epoch, updates_done=history[-1]["update"])
        totals = self._run_updates(stage, learn, optimizers, plan, history, update_done)

        figures = checked_figures(stage, "summarize", stage.summarize(totals.sums), OWN_FIGURES)
        figures |= self.learner.actor.extra_losses.take_means()
        figures["learning_rate"] = totals.last_rate
        figures["seconds"] = time.perf_counter() - started
        figures |= self.validate(stage)
        progress = {"stage": stage.name, "epoch": epoch, "update": totals.last_update}
        return progress | _marked_if_diverged(figures)

    def _plan_epoch(self, stage: Stage, epoch: int, updates_done: int) -> list[Update]:
        """Seed an epoch and return its updates, as many of them as `max_updates` still allows.

        This also tells the stage which update will be its last.
        """
        config = self.translator.config
        # Each epoch has its own random streams, so a checkpoint needs no generator's state.
        random = stream(config.system.seed, stage.name, "batches", epoch)
        torch_seed = stream_seed(config.system.seed, stage.name, "steps", epoch)
        seed_torch(torch_seed, self.hardware.device)
        plan = stage.plan(self.learner.examples, random.permutation(self.rows), random)

        # A linear schedule and the estimate of the time left both need the stage's last update.
        max_updates = config.training.max_updates
        limits = [max_updates]
        if stage.epochs:
            epochs_left = stage.epochs - epoch + 1
            limits.append(updates_done + len(plan) * epochs_left)
        stage.last_update = min(filter(None, limits), default=None)

        return plan[: max_updates - updates_done] if max_updates else plan

    def _run_updates(
        self,
        stage: Stage,
        learn: Learn,
        optimizers: dict[str, Optimizer],
        plan: list[Update],
        history: list[Row],
        update_done: UpdateDone,
    ) -> EpochTotals:
        """Make an epoch's updates, and give up early if the loss stops being finite."""
        examples = self.learner.examples
        # Given the order of the batches, the features of each can be read ahead of its turn.
        examples.expect(list(chain.from_iterable(plan)))
        for network in self.networks(stage).values():
            network.train(stage.dropout)

        update = history[-1]["update"]
        sums_of_updates: list[Tensor] = []  # left on the device, so that no update waits for it
        with ExitStack() as stack:
            for optimizer in optimizers.values():
                stack.enter_context(optimizer.working_precision())
            for batches in plan:
                rate = stage.rate(update, history)
                sums_of_updates.append(learn(batches))
                for optimizer in optimizers.values():
                    optimizer.step(rate, stage.divisor(examples, batches))
                update += 1
                update_done(update, stage.last_update)
                is_time_to_check = len(sums_of_updates) % UPDATES_PER_CHECK == 0
                if is_time_to_check and not sums_of_updates[-1].isfinite().all():
                    break
        sums = torch.stack(sums_of_updates).sum(0, dtype=torch.float64).tolist()
        return EpochTotals(sums, last_update=update, last_rate=rate)

    def validate(self, stage: Stage) -> Row:
        """Measure the model on validation, and translate that too if the stage has a reward.

        Return the figures for this epoch's row of the history.
        """
        translator = self.translator
        likelihoods = measure(translator, self.validation)
        row = {
            "valid_loss": likelihoods.loss,
            "valid_nll": likelihoods.mean,
            "valid_perplexity": perplexity(likelihoods.mean),
            **likelihoods.figures,
        }
        fusion = translator.model.fusion
        taken_names = {*OWN_FIGURES, "train_loss", "train_nll"}
        row |= checked_figures(fusion, "figures", fusion.figures(), taken_names)

        reward = stage.validation_reward()
        if reward and math.isfinite(likelihoods.loss):
            hypotheses = translator.best(self.validation, GREEDY)
            target_language = translator.config.system.pair.split("-")[1]
            row["valid_reward"] = reward.mean(hypotheses, self.references)
            row["valid_bleu"] = metrics.bleu(hypotheses, self.references, target_language).value
        return row


def _is_over(stage: Stage, history: list[Row]) -> bool:
    """Say whether the stage has diverged, or has reached its own end."""
    return bool(history[-1].get("diverged") or stage.finished(history))


def _marked_if_diverged(figures: Row) -> Row:
    """Mark an epoch as diverged if any figure is not finite. JSON then gets None for those."""
    if all(math.isfinite(value) for value in figures.values()):
        return figures
    storable = {name: value if math.isfinite(value) else None for name, value in figures.items()}
    return storable | {"diverged": True}


def _load_weights(groups: Groups, networks: dict[str, nn.Module]) -> None:
    """Put the weights of a checkpoint, or of a finished stage, into the networks."""
    for name, network in networks.items():
        # A frozen pretrained model stores no weights, and so has no group.
        network.load_state_dict(groups.get(name, {}))


def _load_optimizers(groups: Groups, optimizers: dict[str, Optimizer]) -> None:
    """Put a checkpoint's state into the optimisers, so that training resumes where it stopped."""
    for name, optimizer in optimizers.items():
        stored_state = groups[optimizer_group(name)]
        for key, tensor in optimizer.state.items():
            tensor.copy_(stored_state[key])
