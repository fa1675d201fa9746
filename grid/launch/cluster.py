"""The machines of one command. Ray starts when first needed, and then serves every round."""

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

A_LITTLE = 0.001  # of a card, to be placed where there is one
LOOK_SECONDS = 300


class Cluster(ExitStack):
    def __init__(self, request: Request, address: str | None) -> None:
        super().__init__()
        self.request = request
        self.address = None if address == slurm.ADDRESS and slurm.node_count() == 1 else address
        self._ray: Any = None

    @property
    def ray(self) -> Any:
        self.start()
        return self._ray

    def start(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Nothing is done if Ray runs already."""
        if self._ray is None:
            if self.address is None:
                self._check_own_card()
            self._ray = self.enter_context(connected(self.address, meanwhile))

    def _check_own_card(self) -> None:
        if self.request.wants_card([{"GPU": 1}]) and (fault := look_at_card()[0]):
            if self.request.wants_card([]):
                raise InputError(fault)
            say(f"{fault} Until then the CPU is used.")
            self.request = replace(self.request, device="cpu")

    def nodes(self) -> list[Resources]:
        """Those that run, and those that may yet be started."""
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        if self.address in (None, slurm.ADDRESS):
            return nodes
        can_train = any(node.get("CPU") for node in nodes)
        if not can_train and (why_stopped := why_launches_stopped()):
            raise InputError(why_stopped)
        return nodes + promised_nodes(len(nodes))

    def explaining_waits(
        self, wanted: Resources, has_begun: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[None]:
        """Say why the block waits for `wanted`, and raise InputError in it if that cannot come."""
        if self.address in (None, slurm.ADDRESS):
            return nullcontext()
        return Capacity(self.ray, wanted, has_begun).watching()

    @cached_property
    def card_bytes(self) -> float:
        """Of the smallest card. A card that torch cannot use is an error."""
        if self.address is None:
            return look_at_card()[1] or USUAL_CARD
        ray = self.ray
        check_feasible({"CPU": self.request.cpus, "GPU": self.request.gpus or 1}, self.nodes())
        look = ray.remote(num_cpus=0, max_calls=1)(look_at_card)  # its process ends with the call
        with_cards = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("GPU")]
        places: dict[str, Any] = {
            f"the worker {node['NodeManagerHostname']}": {
                "label_selector": {"ray.io/node-id": node["NodeID"]}
            }
            for node in with_cards
        }
        places = places or {"the first worker": {"num_gpus": A_LITTLE}}
        looks = {place: look.options(**options).remote() for place, options in places.items()}
        with self.explaining_waits({"GPU": 1}):
            # A node that is lost meanwhile would be waited for in vain.
            ready, _ = ray.wait(
                [*looks.values()],
                num_returns=len(looks),
                timeout=LOOK_SECONDS if with_cards else None,
            )
        sizes = []
        for place in (place for place, result in looks.items() if result in ready):
            try:
                fault, size = ray.get(looks[place])
            except ray.exceptions.RayError as error:
                say(f"The card of {place} could not be checked: {describe(error)}")
                continue
            if fault:
                raise InputError(f"On {place}: {fault}\nNo trial was started.")
            sizes.append(size)
        return min(filter(None, sizes), default=USUAL_CARD)
