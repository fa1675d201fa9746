"""The trials that a report lacks, by cause."""

from collections import Counter, defaultdict

from grid.plan import Cell, Plan
from mmt.support.console import counted
from mmt.trial.catalog import StoredTrial

RESUMABLE = {"not started", "stopped", "failed", "waiting"}
SHOWN_NAMES = 4
MEANINGS = {
    "running": "still running",
    "not started": "not started",
    "stopped": "stopped part-way, to go on from the last epoch",
    "diverged": "diverged: the loss was not finite. A lower learning_rate may help",
    "damaged": "with a damaged result, named below",
}


def states(plan: Plan) -> dict[str, list[Cell]]:
    """As `Cell.status`, with the pending ones told apart."""
    found = defaultdict(list)
    for cell in plan.cells:
        state = cell.status()
        if state == "pending" and cell.folder:
            has_begun = cell.folder.path.exists()
            state = (
                StoredTrial.read(plan.store, cell.folder.id).status if has_begun else "not started"
            )
        found[state].append(cell)
    return dict(found)


def by_cause(states: dict[str, list[Cell]]) -> list[tuple[str, str]]:
    """A sentence for each cause, and the systems that it concerns."""
    groups = defaultdict(list)
    for state, cells in states.items():
        for cell in cells if state != "done" else []:
            groups[_cause(cell, state)].append(cell.system)
    return [
        (f"{counted(len(names), 'trial')} {cause}", _some(names)) for cause, names in groups.items()
    ]


def _cause(cell: Cell, state: str) -> str:
    if state == "waiting":
        return f"waiting: {cell.lack}"
    if state == "failed" and cell.folder:
        return f"failed: {cell.folder.read_if_whole('failure').get('cause', 'the cause is lost')}"
    return MEANINGS[state]


def _some(names: list[str]) -> str:
    counts = Counter(names)
    shown = [f"{name} ({count})" for name, count in counts.items()][:SHOWN_NAMES]
    more = [f"and {len(counts) - len(shown)} more"] * (len(counts) > len(shown))
    return "; ".join(shown + more)


def damage_of(cell: Cell) -> list[str]:
    return cell.folder.damage() if cell.folder and cell.folder.path.exists() else []


def damage(plan: Plan) -> list[str]:
    return [line for cell in plan.cells for line in damage_of(cell)]
