"""Which runs of different systems belong together, and so are compared one by one.

Two runs are *partners* if luck in training should affect them alike. Comparing partners takes that
luck out of the difference. Each *side* of a comparison is one system's runs. A *stage* is one part
of training, and two systems may go on from the same first stage, as when reinforcement learning
follows training by likelihood. `mmt-grid` and `mmt show --against` both pair runs here.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar


class PairableRun(Protocol):
    """What must be known of a run to find its partners."""

    @property
    def seed(self) -> int | None: ...

    @property
    def first_stage(self) -> str | None:
        """The id of its first stage of training, which several systems may share."""


AnyRun = TypeVar("AnyRun", bound=PairableRun)


def pair_runs(sides: Sequence[Sequence[AnyRun]], by_seed: bool) -> tuple[list[list[AnyRun]], bool]:
    """Return the runs to compare on each side, and whether they are paired row by row.

    Partners share their seed if `by_seed`, and otherwise their first stage of training. If at least
    two runs have a partner on every side, only those are kept. Otherwise all runs are kept, and
    they count as paired only if each side is a single run and those are partners.
    """
    keyed_sides = [_by_key(side, by_seed) for side in sides]
    shared_keys = []
    for key in keyed_sides[0]:
        if key is not None and all(key in side for side in keyed_sides):
            shared_keys.append(key)

    if len(shared_keys) < 2:
        # One pair shows no variance, so no run is dropped for its sake.
        are_partners = all(len(side) == len(shared_keys) for side in sides)
        return [list(side) for side in sides], are_partners

    partners = []
    for side in keyed_sides:
        partners.append([side[key] for key in shared_keys])
    return partners, True


def _by_key(runs: Sequence[AnyRun], by_seed: bool) -> dict[int | str | None, AnyRun]:
    """Index runs by what a partner must share with them."""
    if by_seed:
        return {run.seed: run for run in runs}
    return {run.first_stage: run for run in runs}
