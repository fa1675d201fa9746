"""The machines that one command trains on, whether that is this machine alone or a Ray cluster.

Ray starts when it is first needed, so that a command with nothing to train never starts it. It
then serves every round of trials, until the `with` block of the `Cluster` ends.

A *trial* trains one system with one seed, on one of Ray's workers. A *node* is a machine, and a
*card* is a GPU. The sweep, the extraction of features and `--estimate` all reach Ray through here.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

from grid.launch import slurm
from grid.launch.capacity import Capacity
from grid.launch.connection import connected
from grid.launch.launch_guard import why_launches_stopped
from grid.launch.resources import Request, Resources, check_feasible, promised_nodes
from grid.launch.worker import look_at_card
from mmt.errors import InputError, describe
from mmt.support.console import say
from mmt.trial.card_memory import USUAL_CARD

SLIVER_OF_A_CARD = 0.001  # a task that asks for this is placed on a node that has a GPU
LOOK_SECONDS = 300


class Cluster(ExitStack):
    """The Ray of one command, and what its trials ask of it. A *card* is a GPU."""

    def __init__(self, request: Request, address: str | None) -> None:
        """Prepare to use the Ray at `address`, or with None to start one on this machine."""
        super().__init__()
        self.request = request
        is_single_slurm_node = address == slurm.ADDRESS and slurm.node_count() == 1
        self.address = None if is_single_slurm_node else address
        self._ray: Any = None

    @property
    def ray(self) -> Any:
        """The module `ray`, connected. Ray is started if it does not run yet."""
        self.start()
        return self._ray

    @property
    def _is_started_by_us(self) -> bool:
        """Whether this command starts all the nodes itself, so that no more can ever come."""
        return self.address in (None, slurm.ADDRESS)

    def start(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Start or join Ray, and call `meanwhile` during the wait. A second call does nothing."""
        if self._ray is not None:
            return
        if self.address is None:
            self._check_own_card()
        self._ray = self.enter_context(connected(self.address, meanwhile))

    def _check_own_card(self) -> None:
        """Fall back to the CPU if torch cannot use this machine's GPU.

        If the user asked for a GPU in so many words, the command is refused instead.
        """
        # Would the flags choose a GPU on a machine that has one?
        would_use_a_card = self.request.wants_card(nodes=[{"GPU": 1}])
        if not would_use_a_card:
            return
        fault, _ = look_at_card()
        if not fault:
            return
        # Would they ask for one even where no machine has any?
        insists_on_a_card = self.request.wants_card(nodes=[])
        if insists_on_a_card:
            raise InputError(fault)
        say(f"{fault} Until then the CPU is used.")
        self.request = replace(self.request, device="cpu")

    def nodes(self) -> list[Resources]:
        """Return the resources of each node that runs, and of each that may yet be started.

        A cluster that has no worker, and has stopped launching them, is refused with the reason.
        """
        running = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        if self._is_started_by_us:
            return running
        can_train = any(node.get("CPU") for node in running)
        if not can_train and (why_stopped := why_launches_stopped()):
            raise InputError(why_stopped)
        return running + promised_nodes(len(running))

    def explaining_waits(
        self, wanted: Resources, has_begun: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[None]:
        """Return a context that tells the user why its block waits for the resources `wanted`.

        If they can never come, it raises InputError in the block.
        """
        if self._is_started_by_us:
            return nullcontext()
        return Capacity(self.ray, wanted, has_begun).watching()

    def check_cards(self) -> None:
        """Refuse to go on if a worker has a GPU that torch cannot use.

        The check is a part of working out `card_bytes`, so the workers are asked only once.
        """
        _ = self.card_bytes

    @cached_property
    def card_bytes(self) -> float:
        """The memory of the smallest GPU, from which each trial's share of one is worked out.

        On a cluster the workers are asked, and a GPU that torch cannot use raises InputError.
        """
        if self.address is None:
            _, size = look_at_card()
            return size or USUAL_CARD
        check_feasible({"CPU": self.request.cpus, "GPU": self.request.gpus or 1}, self.nodes())
        sizes = []
        for worker, answer in self._ask_workers_about_cards().items():
            try:
                fault, size = self.ray.get(answer)
            except self.ray.exceptions.RayError as error:
                say(f"The card of {worker} could not be checked: {describe(error)}")
                continue
            if fault:
                raise InputError(f"On {worker}: {fault}\nNo trial was started.")
            if size:
                sizes.append(size)
        return min(sizes, default=USUAL_CARD)

    def _ask_workers_about_cards(self) -> dict[str, Any]:
        """Run `look_at_card` on every node that has a GPU, or else on the first that starts.

        Returns Ray's reference to each answer that came, by a name of the node for messages.
        """
        # With `max_calls=1` the process ends after the call, and so lets go of the GPU.
        look = self.ray.remote(num_cpus=0, max_calls=1)(look_at_card)
        answers = {}
        for node in self.ray.nodes():
            if node["Alive"] and node["Resources"].get("GPU"):
                on_that_node = look.options(label_selector={"ray.io/node-id": node["NodeID"]})
                answers[f"the worker {node['NodeManagerHostname']}"] = on_that_node.remote()
        if answers:
            timeout = LOOK_SECONDS  # a node that is lost meanwhile would be waited for in vain
        else:
            answers["the first worker"] = look.options(num_gpus=SLIVER_OF_A_CARD).remote()
            timeout = None
        with self.explaining_waits({"GPU": 1}):
            references = list(answers.values())
            ready, _ = self.ray.wait(references, num_returns=len(references), timeout=timeout)
        return {worker: answer for worker, answer in answers.items() if answer in ready}
