"""A stage's folder, and the writing of its checkpoints in the background.

A *stage* is a run of epochs with one loss, and its *history* has a row of logged numbers for each
epoch. `trainer.py` uses this module. While a stage trains, `running/` holds its latest checkpoint,
from which it can resume, and the weights of the last few epochs, which will be averaged. When it
ends, one file of final weights takes the place of that folder. `ACTOR` names the translation model,
which may have other networks beside it, such as a critic.
"""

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

Weights = dict[str, Tensor]
Groups = dict[str, Weights]  # each is a network's weights or an optimiser's state, under its name

# Checkpoints are spaced so that a trial writes this much on average. Many can then share a disk.
BYTES_A_SECOND = 3_000_000
MOST_SECONDS = 60  # between checkpoints, however large they are
COPIES_OF_THE_WEIGHTS = 3  # in a checkpoint: the weights, and Adam's two moments of each


def write_groups(path: Path, groups: Groups, history: list[Row]) -> None:
    """Write tensors and their history into one file, so that the two can never disagree."""
    tensors = {}
    for group, members in groups.items():
        for name, tensor in members.items():
            tensors[f"{group}/{name}"] = tensor
    write_weights(path, tensors, history=json.dumps(history))


def read_groups(path: Path) -> tuple[Groups, list[Row]]:
    """Read back the tensors and the history that `write_groups` wrote."""
    tensors, notes = read_with_notes(path, f"Delete {path.parent} to train again.")
    groups: Groups = {}
    for full_name, tensor in tensors.items():
        group, _, name = full_name.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups, json.loads(notes["history"])


def optimizer_group(network: str) -> str:
    """Return the name under which a checkpoint keeps the state of a network's optimiser."""
    return f"{network} optimizer"


class StageFolder:
    """The files of one stage. It has been trained to its end if `final` exists."""

    def __init__(self, path: Path) -> None:
        self.final = path / "final.safetensors"
        self.running = path / "running"
        self.checkpoint = self.running / "checkpoint.safetensors"

    def _epoch_file(self, epoch: int) -> Path:
        return self.running / f"epoch-{epoch}.safetensors"

    def save(self, groups: Groups, history: list[Row], average_last: int) -> None:
        """Write a checkpoint, and delete the epochs that are now too old to be averaged.

        If more than one epoch is averaged, this epoch's weights also get a file of their own.
        """
        epoch = history[-1]["epoch"]
        if average_last > 1:
            self.save_epoch(epoch, groups[ACTOR])
        write_groups(self.checkpoint, groups, history)
        for path in self.running.glob("epoch-*.safetensors"):
            saved_epoch = int(path.stem.removeprefix("epoch-"))
            if saved_epoch <= epoch - average_last:
                path.unlink()

    def save_epoch(self, epoch: int, weights: Weights) -> None:
        """Keep the model's weights after one epoch, to be averaged later."""
        write_groups(self._epoch_file(epoch), {ACTOR: weights}, [])

    def average(
        self, last_epoch: int, count: int, unwritten: dict[int, Weights] | None = None
    ) -> Weights:
        """Return the mean of the model's weights over its last `count` epochs.

        `unwritten` has the weights of those epochs that are still only in memory.
        """
        epochs = range(max(1, last_epoch - count + 1), last_epoch + 1)
        totals: Weights = {}
        for epoch in epochs:
            weights = (unwritten or {}).get(epoch) or self._read_epoch(epoch)
            for name, tensor in weights.items():
                totals[name] = totals.get(name, 0) + tensor.to(torch.float64)
        return {name: (totals[name] / len(epochs)).to(weights[name].dtype) for name in weights}

    def _read_epoch(self, epoch: int) -> Weights:
        groups, _ = read_groups(self._epoch_file(epoch))
        return groups[ACTOR]

    def finish(self, groups: Groups, history: list[Row]) -> None:
        """Write the stage's final weights, and delete what was only needed to resume it."""
        write_groups(self.final, groups, history)
        shutil.rmtree(self.running, ignore_errors=True)


class Checkpointer:
    """Writes a checkpoint after the first epoch, and then after any epoch that is due one.

    A thread does the writing, so that training does not wait for the disk. Between checkpoints, the
    weights of the epochs that may be averaged are kept in memory.
    """

    def __init__(
        self,
        folder: StageFolder,
        networks: dict[str, nn.Module],
        optimizers: dict[str, Optimizer],
        average_last: int,
    ) -> None:
        """Work out the time between checkpoints from their size, and set up the thread."""
        self._folder = folder
        self._networks = networks
        self._optimizers = optimizers
        self._average_last = average_last
        self._unwritten: dict[int, Weights] = {}  # by epoch

        trained_bytes = sum(optimizer.state["mean"].nbytes for optimizer in optimizers.values())
        checkpoint_bytes = COPIES_OF_THE_WEIGHTS * trained_bytes
        self._interval = min(MOST_SECONDS, checkpoint_bytes // BYTES_A_SECOND)
        self._due = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "checkpoints")
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Wait for the last write, since the stage's lock must outlast it."""
        self._thread.shutdown()

    def epoch_done(self, history: list[Row], is_last: bool) -> None:
        """Start a checkpoint if one is due, or else keep this epoch's weights for the average.

        The last epoch gets no checkpoint, since the final weights are written straight after it.
        """
        epoch = history[-1]["epoch"]
        self._unwritten.pop(epoch - self._average_last, None)
        if time.monotonic() >= self._due and not is_last:
            self._start_checkpoint(history)
        elif self._average_last > 1:
            self._unwritten[epoch] = weights_of(self._networks[ACTOR])

    def _start_checkpoint(self, history: list[Row]) -> None:
        """Hand copies of the present state to the thread, once it has finished its last write."""
        self._wait()
        earlier_epochs = self._unwritten
        self._unwritten = {}
        self._writing = self._thread.submit(
            self._write, earlier_epochs, self._copy_of_state(), list(history)
        )
        self._due = time.monotonic() + self._interval
        if not self._interval:  # A small checkpoint is written at once.
            self._wait()

    def averaged_weights(self, epoch: int) -> Weights | None:
        """Return the model's mean over its last epochs, or None if there is only one to average."""
        self._wait()
        if min(self._average_last, epoch) < 2:
            return None
        return self._folder.average(epoch, self._average_last, self._unwritten)

    def _copy_of_state(self) -> Groups:
        """Copy the weights and the optimisers' state, which training goes on to change."""
        groups = {name: weights_of(network) for name, network in self._networks.items()}
        for name, optimizer in self._optimizers.items():
            groups[optimizer_group(name)] = {
                key: tensor.to("cpu", copy=True) for key, tensor in optimizer.state.items()
            }
        return groups

    def _write(
        self, earlier_epochs: dict[int, Weights], groups: Groups, history: list[Row]
    ) -> None:
        """Write a checkpoint, after the earlier epochs that a run resumed from it would average."""
        for epoch, weights in earlier_epochs.items():
            self._folder.save_epoch(epoch, weights)
        self._folder.save(groups, history, self._average_last)

    def _wait(self) -> None:
        """Wait for the write that is under way, and raise whatever it raised."""
        if self._writing:
            self._writing.result()
