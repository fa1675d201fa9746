"""Stored trials of a fusion that has since been mended, and the keys that still name them."""

from typing import NamedTuple

from grid.plan import Plan
from mmt.fusions.lookup import fusion_of
from mmt.support.console import counted
from mmt.trial.identity import identify


class Superseded(NamedTuple):
    overrides: dict[str, list[str]]
    trials: int
    are_replaced: bool  # whether any of those cells has been run as it is now

    def __str__(self) -> str:
        flags = " ".join(f"--set {key}={value}" for key, (value,) in self.overrides.items())
        return f"{counted(self.trials, 'stored trial')} of an earlier form of its fusion ({flags})"


def superseded(plan: Plan) -> Superseded | None:
    overrides: dict[str, list[str]] = {}
    trials, are_replaced = 0, False
    for cell in plan.cells:
        keys = fusion_of(cell.config).kind.as_released
        if not keys or keys.keys() & cell.given.keys():
            continue
        earlier = identify(plan.resolve({**cell.given, **keys}), plan.data)
        if earlier and plan.store.trial(earlier.trial).status() in ("done", "diverged"):
            overrides |= {key: [value] for key, value in keys.items()}
            trials, are_replaced = trials + 1, are_replaced or cell.status() == "done"
    return Superseded(overrides, trials, are_replaced) if trials else None
