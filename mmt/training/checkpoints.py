"""A stage's folder: its checkpoint while it runs, then its final weights. Trials share it."""

import json
import shutil
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmt.errors import InputError
from mmt.objectives.base import Row
from mmt.support.files import replacing

FORMAT = 1
Groups = dict[str, dict[str, Tensor]]  # such as the actor's weights, or an optimiser's state


def write_groups(path: Path, groups: Groups, history: list[Row]) -> None:
    """One file, so that weights and history cannot disagree."""
    flat = {f"{group}/{k}": v for group, tensors in groups.items() for k, v in tensors.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(save(flat, {"format": str(FORMAT), "history": json.dumps(history)}))


def read_groups(path: Path) -> tuple[Groups, list[Row]]:
    groups: Groups = {}
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata()
            for name in list(file.keys()):
                group, _, key = name.partition("/")
                groups.setdefault(group, {})[key] = file.get_tensor(name)
    except SafetensorError:
        raise InputError(f"{path} is damaged. Delete {path.parent} to train again.") from None
    if int(metadata["format"]) > FORMAT:
        raise InputError(f"{path} was written by a newer mmt-grid. Upgrade to open it.")
    return groups, json.loads(metadata["history"])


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
            write_groups(self._epoch(epoch), {"actor": groups["actor"]}, [])
        write_groups(self.checkpoint, groups, history)
        self._epoch(epoch - average_last).unlink(missing_ok=True)

    def average(self, last_epoch: int, count: int) -> dict[str, Tensor]:
        """The mean of the actor's weights over its last epochs."""
        epochs = range(max(1, last_epoch - count + 1), last_epoch + 1)
        totals: dict[str, Tensor] = {}
        for epoch in epochs:
            weights = read_groups(self._epoch(epoch))[0]["actor"]
            totals = {k: totals.get(k, 0) + v.to(torch.float64) for k, v in weights.items()}
        return {k: (totals[k] / len(epochs)).to(v.dtype) for k, v in weights.items()}

    def finish(self, groups: Groups, history: list[Row]) -> None:
        write_groups(self.final, groups, history)
        shutil.rmtree(self.running, ignore_errors=True)
