"""The one trainer. It runs a stage from wherever its folder left off."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from mmt.config import Decoding
from mmt.data.batching import Examples
from mmt.model.contract import checked_figures
from mmt.model.network import ACTOR, weights_of
from mmt.objectives.base import Learn, Learner, Row, Stage
from mmt.plugins.blame import fault
from mmt.scoring import metrics
from mmt.scoring.metrics import perplexity
from mmt.speed.hardware import Hardware, release_memory, seed_torch
from mmt.speed.optimizer import Optimizer
from mmt.support.randomness import stream, stream_seed
from mmt.training.averaging import AVERAGED_NLL, keeps_average
from mmt.training.checkpoints import Checkpointer, Groups, StageFolder, read_groups
from mmt.translation.likelihood import measure
from mmt.translation.translator import Translator

UPDATES_PER_CHECK = 50  # for a non-finite loss; each check waits for the GPU
OWN_FIGURES = {"format", "stage", "epoch", "update", "diverged", "learning_rate", "seconds"}
OWN_FIGURES |= {f"valid_{name}" for name in ("loss", "nll", "perplexity", "reward", "bleu")}
GREEDY = Decoding(beam=1)  # fixed, so that the keys of decoding stay out of a stage's id


class Watcher(Protocol):
    def epoch_done(self, history: list[Row]) -> None: ...
    def update_done(self, update: int, expected: int | None) -> None: ...


@dataclass(frozen=True)
class Trainer:
    translator: Translator
    learner: Learner
    rows: np.ndarray  # the training pairs that are short enough
    validation: Examples
    references: list[str]
    hardware: Hardware

    def networks(self, stage: Stage) -> dict[str, nn.Module]:
        """The model, and those of the objective's helpers that the stage trains."""
        networks = {ACTOR: self.learner.actor, **self.learner.helpers}
        if not set(stage.trains) <= networks.keys():
            raise fault(stage, "trains", f"must be a tuple of names from {', '.join(networks)}")
        return {
            name: network for name, network in networks.items() if name in (ACTOR, *stage.trains)
        }

    def _optimizers(self, stage: Stage) -> dict[str, Optimizer]:
        networks, training = self.networks(stage), self.translator.config.training
        return {n: Optimizer(networks[n], training, self.hardware.dtype) for n in stage.trains}

    def _first_row(self, stage: Stage) -> Row:
        return {"stage": stage.name, "epoch": 0, "update": 0} | self.validate(stage)

    def try_stage(self, stage: Stage, epochs: int = 1) -> list[Row]:
        """The history of a few epochs, of which nothing is stored."""
        optimizers, history = self._optimizers(stage), [self._first_row(stage)]
        learn = stage.begin(self.learner, optimizers)
        while len(history) <= epochs and not history[-1].get("diverged"):
            history.append(self._epoch(stage, learn, optimizers, history, lambda *_: None))
        return history

    def run(self, stage: Stage, folder: StageFolder, watcher: Watcher) -> list[Row]:
        """Leaves the networks at the stage's final weights, and returns its history."""
        if not folder.final.exists():
            self._train(stage, folder, watcher)
            release_memory(self.hardware.device)
        groups, history = read_groups(folder.final)
        for name, network in self.networks(stage).items():
            network.load_state_dict(groups.get(name, {}))
        watcher.epoch_done(history)
        return history

    def _train(self, stage: Stage, folder: StageFolder, watcher: Watcher) -> None:
        networks, optimizers = self.networks(stage), self._optimizers(stage)
        if folder.checkpoint.exists():
            groups, history = read_groups(folder.checkpoint)
            _restore(groups, networks, optimizers)
        else:
            history = [self._first_row(stage)]
        learn = stage.begin(self.learner, optimizers)

        def is_over() -> bool:
            return bool(history[-1].get("diverged") or stage.finished(history))

        with Checkpointer(folder, networks, optimizers, stage.average_last) as checkpointer:
            while not is_over():
                watcher.epoch_done(history)
                history.append(self._epoch(stage, learn, optimizers, history, watcher.update_done))
                checkpointer.epoch_done(history, is_last=is_over())
            averaged = checkpointer.averaged_weights(history[-1]["epoch"])
        final = {name: weights_of(network) for name, network in networks.items()}
        if averaged and not history[-1].get("diverged"):
            networks[ACTOR].load_state_dict(averaged)
            nll = measure(self.translator, self.validation).mean
            history[-1][AVERAGED_NLL] = nll if math.isfinite(nll) else None
            if keeps_average(history[-1]):
                final[ACTOR] = averaged
        folder.finish(final, history)

    def _epoch(
        self,
        stage: Stage,
        learn: Learn,
        optimizers: dict[str, Optimizer],
        history: list[Row],
        update_done: Callable[[int, int | None], None],
    ) -> Row:
        started, config = time.perf_counter(), self.translator.config
        epoch, update = history[-1]["epoch"] + 1, history[-1]["update"]
        # Each epoch has its own streams, so a checkpoint needs no generator's state.
        random = stream(config.system.seed, stage.name, "batches", epoch)
        seed_torch(
            stream_seed(config.system.seed, stage.name, "steps", epoch), self.hardware.device
        )
        plan = stage.plan(self.learner.examples, random.permutation(self.rows), random)
        limit = config.training.max_updates
        limits = [limit, stage.epochs and update + len(plan) * (stage.epochs - epoch + 1)]
        stage.last_update = min(filter(None, limits), default=None)

        plan = plan[: limit and limit - update]
        self.learner.examples.expect([rows for batches in plan for rows in batches])
        results: list[Tensor] = []
        with ExitStack() as stack:
            for network in self.networks(stage).values():
                network.train(stage.dropout)
            for optimizer in optimizers.values():
                stack.enter_context(optimizer.working_precision())
            for batches in plan:
                rate = stage.rate(update, history)
                results.append(learn(batches))
                for optimizer in optimizers.values():
                    optimizer.step(rate, stage.divisor(self.learner.examples, batches))
                update += 1
                update_done(update, stage.last_update)
                if len(results) % UPDATES_PER_CHECK == 0 and not results[-1].isfinite().all():
                    break
        sums = torch.stack(results).sum(0, dtype=torch.float64).tolist()
        row = checked_figures(stage, "summarize", stage.summarize(sums), OWN_FIGURES)
        row |= self.learner.actor.extra_losses.take_means()
        row |= {"learning_rate": rate, "seconds": time.perf_counter() - started}
        row |= self.validate(stage)
        if not all(map(math.isfinite, row.values())):
            row = {k: v if math.isfinite(v) else None for k, v in row.items()} | {"diverged": True}
        return {"stage": stage.name, "epoch": epoch, "update": update} | row

    def validate(self, stage: Stage) -> Row:
        translator = self.translator
        likelihoods = measure(translator, self.validation)
        row = {
            "valid_loss": likelihoods.loss,
            "valid_nll": likelihoods.mean,
            "valid_perplexity": perplexity(likelihoods.mean),
            **likelihoods.figures,
        }
        fusion, taken = translator.model.fusion, {*OWN_FIGURES, "train_loss", "train_nll"}
        row |= checked_figures(fusion, "figures", fusion.figures(), taken)
        if (reward := stage.validation_reward()) and math.isfinite(likelihoods.loss):
            hypotheses = translator.best(self.validation, GREEDY)
            language = translator.config.system.pair.split("-")[1]
            row["valid_reward"] = reward.mean(hypotheses, self.references)
            row["valid_bleu"] = metrics.bleu(hypotheses, self.references, language).value
        return row


def _restore(
    groups: Groups, networks: dict[str, nn.Module], optimizers: dict[str, Optimizer]
) -> None:
    for name, network in networks.items():
        network.load_state_dict(groups.get(name, {}))
    for name, optimizer in optimizers.items():
        for key, value in optimizer.state.items():
            value.copy_(groups[f"{name} optimizer"][key])
