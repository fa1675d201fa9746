"""Decides which CPUs and GPUs each trial asks of the cluster, and in which order trials start.

Resources are written as Ray writes them, such as `{"CPU": 1, "GPU": 0.25}`, both for what a trial
wants and for what a node, or machine, has. A *card* is a GPU, which small trials share.

A *cell* is one system with one seed, and has one trial. The *head* is the node that starts the
others. `scheduler.py` asks these questions before it hands trials to Ray.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grid.design import Cell
from grid.launch.launch_guard import autoscaler_config
from grid.plan.plan import Plan
from mmt.errors import InputError
from mmt.trial.base import Trial
from mmt.trial.card_memory import USUAL_CARD

Resources = dict[str, float]
MOST_CPUS_FOR_PHOTOS = 8


@dataclass(frozen=True)
class Request:
    """What the user's flags ask for each trial."""

    device: str = "auto"
    precision: str = "auto"
    cpus: int = 1
    gpus: float | None = None  # a share of a card. With None, each trial gets what it needs

    def wants_card(self, nodes: list[Resources]) -> bool:
        """Say whether trials are to run on GPUs: if the user says so, or else if a node has one."""
        if self.device == "cpu" or self.gpus == 0:
            return False
        if self.device == "cuda" or self.gpus:
            return True
        return any(node.get("GPU") for node in nodes)

    def resources(
        self, trial: Trial[Any], nodes: list[Resources], card_bytes: Callable[[], float]
    ) -> Resources:
        """Return what to ask of Ray for one trial.

        `card_bytes` gives the memory of the smallest card. It may have to start a worker to learn
        that, so it is called only for a trial that uses a card. A trial that needs no GPU memory
        gets no card, even if the cluster has some.
        """
        if not self.wants_card(nodes) or trial.demands.card_share(USUAL_CARD) == 0:
            return {"CPU": self.cpus}
        needed_share = trial.demands.card_share(card_bytes())
        return {"CPU": self.cpus, "GPU": self.gpus or needed_share}

    def for_photos(self, nodes: list[Resources]) -> Resources:
        """Return what to ask of Ray for the job that extracts features from photos.

        It takes a whole card and several CPUs, since decoding photos is slow and nothing else runs.
        """
        card: Resources = {"GPU": self.gpus or 1} if self.wants_card(nodes) else {}
        cpu_counts = [int(node.get("CPU", 0)) for node in nodes if fits(card, node)]
        available_cpus = min(max(cpu_counts, default=0), MOST_CPUS_FOR_PHOTOS)
        return {"CPU": max(self.cpus, available_cpus)} | card


def cpu_limits() -> list[int]:
    """Return the limits on CPUs that Ray overlooks: this process's affinity, and Slurm's share."""
    limits = []
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    slurm_share = os.environ.get("SLURM_CPUS_PER_TASK", "").strip()
    if slurm_share:
        limits.append(int(slurm_share))
    return limits


def promised_nodes(alive: int) -> list[Resources]:
    """Return the resources of each worker that the autoscaler may add to the `alive` nodes.

    A cluster may have no worker until there is work, so requests are checked against these too.
    There are none unless this is a head made by `ray up`. Machines that are listed by address, as
    in a lab, declare no resources before they join, so each of those gets an empty dict.
    """
    config = autoscaler_config()
    running_workers = alive - 1  # the head is no worker
    room = config.get("max_workers", 0) - running_workers
    promised: list[Resources] = []
    for node_type in config.get("available_node_types", {}).values():
        count = min(room, node_type.get("max_workers", 0))
        promised += [node_type.get("resources", {})] * count
    return promised


def fits(wanted: Resources, node: Resources) -> bool:
    """Say whether a node has at least the wanted amount of every resource."""
    return all(node.get(name, 0) >= amount for name, amount in wanted.items())


def in_words(resources: Resources) -> str:
    """Return resources as text for a message, such as `1 CPU and 0.25 GPU`."""
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())


def check_feasible(wanted: Resources, nodes: list[Resources]) -> None:
    """Refuse a request that no node could ever meet, for which Ray would wait for ever."""
    for node in nodes:
        is_undeclared = not node  # a lab's machine that has not joined yet may have anything
        if is_undeclared or fits(wanted, node):
            return
    largest = {}
    for name in wanted:
        largest[name] = max(node.get(name, 0) for node in nodes)
    raise InputError(
        f"A trial asks for {in_words(wanted)}, but no node has more than {in_words(largest)}. "
        "Change --cpus-per-trial, --gpus-per-trial or --device."
    )


def longest_first(plan: Plan, cells: list[Cell]) -> list[Cell]:
    """Order the cells so that the round ends soonest, which means starting the longest first.

    A *round* is the trials that are handed to Ray together, and a *stage* is one step of a trial's
    training. Trials that share a first stage train it once. All but one of them would only wait for
    that, and hold a worker meanwhile, so they go last.
    """
    by_length = sorted(cells, key=lambda cell: plan.trials[cell].demands.cost(), reverse=True)
    leaders: dict[str | None, Cell] = {}  # by first stage, which every cell that can run has
    followers = []
    for cell in by_length:
        if cell.first_stage in leaders:
            followers.append(cell)
        else:
            leaders[cell.first_stage] = cell
    return [*leaders.values(), *followers]
