"""A stage's folder, and writing its checkpoints in the background."""

import json
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from mmt.model.network import ACTOR, weights_of
from mmt.objectives.base import Row
from mmt.speed.optimizer import Optimizer
from mmt.support.weights import read_with_notes, write_weights

Groups = dict[str, dict[str, Tensor]]  # such as the actor's weights, or an optimiser's state


def write_groups(path: Path, groups: Groups, history: list[Row]) -> None:
    """One file, so that weights and history cannot disagree."""
    flat = {f"{group}/{k}": v for group, tensors in groups.items() for k, v in tensors.items()}
    write_weights(path, flat, history=json.dumps(history))


def read_groups(path: Path) -> tuple[Groups, list[Row]]:
    flat, notes = read_with_notes(path, f"Delete {path.parent} to train again.")
    groups: Groups = {}
    for name, tensor in flat.items():
        group, _, key = name.partition("/")
        groups.setdefault(group, {})[key] = tensor
    return groups, json.loads(notes["history"])


class StageFolder:
    def __init__(self, path: Path) -> None:
        self.final = path / "final.safetensors"
        self.running = path / "running"
        self.checkpoint = self.running / "checkpoint.safetensors"

    def _epoch(self, epoch: int) -> Path:
        return self.running / f"epoch-{epoch}.safetensors"

    def save(self, groups: Groups, history: list[Row], average_last: int) -> None:
        epoch = history[-1]["epoch"]
        if average_last > 1:
            self.save_epoch(epoch, groups[ACTOR])
        write_groups(self.checkpoint, groups, history)
        for path in self.running.glob("epoch-*.safetensors"):
            if int(path.stem.removeprefix("epoch-")) <= epoch - average_last:
                path.unlink()

    def save_epoch(self, epoch: int, weights: dict[str, Tensor]) -> None:
        write_groups(self._epoch(epoch), {ACTOR: weights}, [])

    def average(
        self, last_epoch: int, count: int, unwritten: dict[int, dict[str, Tensor]] | None = None
    ) -> dict[str, Tensor]:
        """The mean of the actor's weights over its last epochs."""
        epochs = range(max(1, last_epoch - count + 1), last_epoch + 1)
        totals: dict[str, Tensor] = {}
        for epoch in epochs:
            weights = (unwritten or {}).get(epoch) or read_groups(self._epoch(epoch))[0][ACTOR]
            totals = {k: totals.get(k, 0) + v.to(torch.float64) for k, v in weights.items()}
        return {k: (totals[k] / len(epochs)).to(v.dtype) for k, v in weights.items()}

    def finish(self, groups: Groups, history: list[Row]) -> None:
        write_groups(self.final, groups, history)
        shutil.rmtree(self.running, ignore_errors=True)


BYTES_A_SECOND = 3_000_000  # on average, so that many trials can share one slow disk
MOST_SECONDS = 60


class Checkpointer:
    """Writes after the first epoch, then after any epoch that ends long enough after the last."""

    def __init__(
        self,
        folder: StageFolder,
        networks: dict[str, nn.Module],
        optimizers: dict[str, Optimizer],
        average_last: int,
    ) -> None:
        self._folder, self._networks, self._optimizers = folder, networks, optimizers
        self._average_last = average_last
        self._unwritten: dict[int, dict[str, Tensor]] = {}  # the epochs that the mean may need
        size = 3 * sum(optimizer.state["mean"].nbytes for optimizer in optimizers.values())
        self._interval, self._due = min(MOST_SECONDS, size // BYTES_A_SECOND), time.monotonic()
        self._thread = ThreadPoolExecutor(1, "checkpoints")
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()  # the stage's lock must outlast the write

    def epoch_done(self, history: list[Row], is_last: bool) -> None:
        epoch = history[-1]["epoch"]
        self._unwritten.pop(epoch - self._average_last, None)
        if time.monotonic() >= self._due and not is_last:
            self._wait()
            earlier, self._unwritten = self._unwritten, {}
            self._writing = self._thread.submit(self._write, earlier, self._state(), [*history])
            self._due = time.monotonic() + self._interval
            if not self._interval:  # a small one is written at once
                self._wait()
        elif self._average_last > 1:
            self._unwritten[epoch] = weights_of(self._networks[ACTOR])

    def averaged_weights(self, epoch: int) -> dict[str, Tensor] | None:
        """The actor's mean over the last epochs, if there are several to average."""
        self._wait()
        if min(self._average_last, epoch) < 2:
            return None
        return self._folder.average(epoch, self._average_last, self._unwritten)

    def _state(self) -> Groups:
        groups = {name: weights_of(network) for name, network in self._networks.items()}
        for name, optimizer in self._optimizers.items():
            state = optimizer.state.items()
            groups[f"{name} optimizer"] = {
                key: tensor.to("cpu", copy=True) for key, tensor in state
            }
        return groups

    def _write(
        self, earlier: dict[int, dict[str, Tensor]], groups: Groups, history: list[Row]
    ) -> None:
        for epoch, weights in earlier.items():  # first, so that no checkpoint is without them
            self._folder.save_epoch(epoch, weights)
        self._folder.save(groups, history, self._average_last)

    def _wait(self) -> None:
        """Raises what the write raised."""
        if self._writing:
            self._writing.result()
