"""Our training step, outside a trial, for the benchmarks to time."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from mmt.objectives import stages_of
from mmt.objectives.base import Update
from mmt.resolve import resolve
from mmt.speed.hardware import Hardware
from mmt.speed.optimizer import Optimizer
from mmt.support.randomness import stream
from mmt.trial.build import assemble, make_trainer
from mmt.trial.data_folder import DataFolder


class Steps:
    def __init__(self, data: Path, hardware: Hardware, **settings: Any) -> None:
        config, folder = resolve(settings), DataFolder(data)
        translator, banks = assemble(config, folder, Path(), hardware.device)
        self.trainer = make_trainer(translator, folder.text(config), banks, hardware)
        self.examples, self.stage = self.trainer.learner.examples, stages_of(config)[-1]
        self.networks = self.trainer.networks(self.stage)
        self.optimizers = {
            name: Optimizer(self.networks[name], config.training, hardware.dtype)
            for name in self.stage.trains
        }
        self.learn = self.stage.begin(self.trainer.learner, self.optimizers)
        random = stream(0, "benchmark")
        self.epoch = self.stage.plan(self.examples, random.permutation(self.trainer.rows), random)
        self.done = 0

    def tokens(self, updates: list[Update]) -> int:
        lengths = self.examples.target.lengths
        return sum(int(lengths[rows].sum()) for update in updates for rows in update)

    def seconds(self, updates: list[Update]) -> float:
        started = time.perf_counter()
        self.examples.expect([rows for update in updates for rows in update])
        with ExitStack() as stack:
            for name, optimizer in self.optimizers.items():
                self.networks[name].train(self.stage.dropout)
                stack.enter_context(optimizer.working_precision())
            for update in updates:
                self.learn(update)
                for optimizer in self.optimizers.values():
                    divisor = self.stage.divisor(self.examples, update)
                    optimizer.step(self.stage.rate(self.done, []), divisor)
                self.done += 1
        if self.examples.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started
