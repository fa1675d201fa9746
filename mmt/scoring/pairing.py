"""Which runs of different systems belong together, and so are compared one by one."""

from collections.abc import Sequence
from typing import Protocol, TypeVar


class PairableRun(Protocol):
    @property
    def seed(self) -> int | None: ...

    @property
    def first_stage(self) -> str | None: ...


Run = TypeVar("Run", bound=PairableRun)


def pair_runs(sides: Sequence[Sequence[Run]], by_seed: bool) -> tuple[list[list[Run]], bool]:
    """Return the runs to compare on each side, and whether they are paired row by row.

    Partners share their seed if `by_seed`, and otherwise their first stage of training. If at least
    two runs have a partner on every side, only those are kept.
    """
    keyed = [{run.seed if by_seed else run.first_stage: run for run in side} for side in sides]
    shared = [key for key in keyed[0] if key is not None and all(key in side for side in keyed)]
    if len(shared) < 2:
        are_partners = all(len(side) == len(shared) for side in sides)
        return [list(side) for side in sides], are_partners
    return [[side[key] for key in shared] for side in keyed], True
