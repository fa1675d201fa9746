"""A stage's folder: its checkpoint while it runs, then its final weights. Trials share it."""

import json
import shutil
from pathlib import Path

import torch
from torch import Tensor

from mmt.model.network import ACTOR
from mmt.objectives.base import Row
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
