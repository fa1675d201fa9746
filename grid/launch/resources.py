"""What each trial asks of the cluster, and in which order the trials start."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from grid.design import Cell
from grid.plan.plan import Plan
from mmt.errors import InputError
from mmt.trial.base import Trial
from mmt.trial.card_memory import USUAL_CARD

Resources = dict[str, float]
PHOTO_CPUS = 8


@dataclass(frozen=True)
class Request:
    device: str = "auto"
    precision: str = "auto"
    cpus: int = 1
    gpus: float | None = None  # None: by what the trial needs

    def wants_card(self, nodes: list[Resources]) -> bool:
        if self.device == "cpu" or self.gpus == 0:
            return False
        return self.device == "cuda" or bool(self.gpus) or any(node.get("GPU") for node in nodes)

    def resources(
        self, trial: Trial[Any], nodes: list[Resources], card_bytes: Callable[[], float]
    ) -> Resources:
        """`card_bytes` gives the size of the smallest card, and is asked only if one is needed."""
        if not (self.wants_card(nodes) and trial.card_share(USUAL_CARD)):
            return {"CPU": self.cpus}
        share = trial.card_share(card_bytes())
        return {"CPU": self.cpus, "GPU": self.gpus or share}

    def for_photos(self, nodes: list[Resources]) -> Resources:
        """Nothing else runs meanwhile, and decoding photos takes many cores."""
        card: Resources = {"GPU": self.gpus or 1} if self.wants_card(nodes) else {}
        most = max((int(node.get("CPU", 0)) for node in nodes if fits(card, node)), default=0)
        return {"CPU": max(self.cpus, min(most, PHOTO_CPUS))} | card


def cpu_limits() -> list[int]:
    """What Ray does not heed by itself: this process's affinity, and a Slurm job's share."""
    limits = [len(os.sched_getaffinity(0))] if hasattr(os, "sched_getaffinity") else []
    return limits + list(map(int, os.environ.get("SLURM_CPUS_PER_TASK", "").split()))


def promised_nodes(alive: int) -> list[Resources]:
    """The workers that the autoscaler may still start, on a head made by `ray up`.

    A lab's machines declare nothing beforehand, and so are empty.
    """
    path = Path("~/ray_bootstrap_config.yaml").expanduser()
    cluster = yaml.safe_load(path.read_text()) if path.exists() else {}
    room = cluster.get("max_workers", 0) - (alive - 1)  # the head is no worker
    promised: list[Resources] = []
    for kind in cluster.get("available_node_types", {}).values():
        promised += [kind.get("resources", {})] * min(room, kind.get("max_workers", 0))
    return promised


def fits(wanted: Resources, node: Resources) -> bool:
    return all(node.get(name, 0) >= amount for name, amount in wanted.items())


def in_words(wanted: Resources) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in wanted.items())


def check_feasible(wanted: Resources, nodes: list[Resources]) -> None:
    """Ray would wait for ever."""
    if not any(not node or fits(wanted, node) for node in nodes):
        most = in_words({name: max(node.get(name, 0) for node in nodes) for name in wanted})
        raise InputError(
            f"A trial asks for {in_words(wanted)}, but no node has more than {most}. "
            "Change --cpus-per-trial, --gpus-per-trial or --device."
        )


def longest_first(plan: Plan, cells: list[Cell]) -> list[Cell]:
    """Trials that would only wait for another's first stage go last."""
    leaders: dict[str | None, Cell] = {}
    followers = []
    for cell in sorted(cells, key=lambda cell: -plan.trials[cell].cost()):
        if leaders.setdefault(cell.first_stage, cell) is not cell:
            followers.append(cell)
    return [*leaders.values(), *followers]
