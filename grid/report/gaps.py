"""The trials that a report lacks, by cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from grid.analysis.results import Results
from grid.design import Cell
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.console import counted

RESUMABLE = {Status.PENDING, Status.STOPPED, Status.FAILED, Status.WAITING}
MEANINGS = {
    Status.RUNNING: "still running",
    Status.PENDING: "not started",
    Status.STOPPED: "stopped part-way, to go on from the last epoch",
    Status.DIVERGED: "diverged: the loss was not finite. A lower learning_rate may help",
    Status.DAMAGED: "with a damaged result, named below",
}


def states(results: Results) -> dict[Status, list[Cell]]:
    """As `Cell.status`, but only a trial that has not begun is pending."""
    found = defaultdict(list)
    for cell in results.cells:
        state = cell.status()
        if state == Status.PENDING and cell.folder and cell.folder.path.exists():
            state = StoredTrial.read(results.experiment.store, cell.folder.id).status
        found[state].append(cell)
    return dict(found)


def word(state: Status) -> str:
    return MEANINGS[state] if state == Status.PENDING else state


def by_cause(states: dict[Status, list[Cell]]) -> list[tuple[str, list[str]]]:
    """A sentence for each cause, and the systems that it concerns."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for state, cells in states.items():
        for cell in cells if state != Status.DONE else []:
            groups[_cause(cell, state)][cell.system_name] += 1
    return [
        (
            f"{counted(systems.total(), 'trial')} {cause}",
            [f"{name} ({n})" for name, n in systems.items()],
        )
        for cause, systems in groups.items()
    ]


def _cause(cell: Cell, state: Status) -> str:
    if state == Status.WAITING:
        return f"waiting: {cell.missing_features}"
    if state == Status.FAILED and cell.folder:
        return f"failed: {cell.folder.read_if_whole('failure').get('cause', 'the cause is lost')}"
    return MEANINGS[state]


def damage(cells: Sequence[Cell]) -> list[str]:
    folders = (cell.folder for cell in cells if cell.folder and cell.folder.path.exists())
    return [line for folder in folders for line in folder.damage()]


def waiting(cells: Sequence[Cell]) -> list[str]:
    """Which cells wait for features, and how to get them."""
    groups = defaultdict(list)
    for cell in cells:
        if cell.missing_features:
            groups[cell.missing_features].append(cell.system_name)
    return [
        f"{len(names)} cells are waiting: {'; '.join(dict.fromkeys(names))}.\n{missing}"
        for missing, names in groups.items()
    ]


def failures(cells: Sequence[Cell]) -> list[str]:
    lines = []
    for cell in cells:
        status = cell.status()
        if cell.folder and status in (Status.FAILED, Status.DIVERGED):
            cause = cell.folder.read_if_whole("failure").get("cause", "the loss is not finite")
            lines.append(f"{cell.name} {status}: {cause} (see {cell.folder.path})")
    return lines
