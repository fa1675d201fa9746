"""The trials that a report lacks, and why: they are running, waiting, failed or damaged.

The page, `mmt-grid --status` and the end of a sweep all tell of them in these words.

A *trial* is one run of one system with one seed. A `Cell` is a trial that the experiment asks for,
whether or not it has run. A cell is *waiting* if the image features that it needs are missing. An
`Audience` says whether the reader may see paths and sentences.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from grid.analysis.results import Results
from grid.design import Cell
from grid.report.audience import OWNER, Audience, failing_frame
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.console import counted

# Repeating the experiment's command starts a trial in any of these states again.
RESUMABLE = {Status.PENDING, Status.STOPPED, Status.FAILED, Status.WAITING}
MEANINGS = {  # each follows a number of trials
    Status.RUNNING: "still running",
    Status.PENDING: "not started",
    Status.STOPPED: "stopped part-way",
    Status.DIVERGED: "diverged: the loss was not finite. A lower learning_rate may help",
    Status.DAMAGED: "with a damaged result, named below",
}
CellsByState = dict[Status, list[Cell]]


class Missing(NamedTuple):
    """Trials that have no result for one and the same cause."""

    sentence: str  # how many they are, and the cause
    systems: list[str]  # each with its number of such trials
    location: str  # where in the code they failed, if they did


def states(results: Results) -> CellsByState:
    """Group the cells by their status.

    `Cell.status` calls every trial without a result pending. Here one that has begun is running
    or stopped, which takes a look at its lock.
    """
    cells_by_state = defaultdict(list)
    for cell in results.cells:
        state = cell.status()
        if state == Status.PENDING and cell.folder and cell.folder.path.exists():
            state = StoredTrial.read(results.experiment.store, cell.folder.id).status
        cells_by_state[state].append(cell)
    return dict(cells_by_state)


def word(state: Status) -> str:
    """Return the word or two for a state in the line of counts that `mmt-grid --status` prints."""
    return MEANINGS[state] if state == Status.PENDING else state


def missing(cells_by_state: CellsByState, audience: Audience = OWNER) -> list[Missing]:
    """Group the trials that are not done by their cause, for the page's "What is missing"."""
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # of each system
    for state, cells in cells_by_state.items():
        if state == Status.DONE:
            continue
        for cell in cells:
            counts[_cause_and_location(cell, state, audience)][cell.system_name] += 1

    groups = []
    for (cause, location), by_system in counts.items():
        sentence = f"{counted(by_system.total(), 'trial')} {cause}"
        systems = [f"{name} ({count})" for name, count in by_system.items()]
        groups.append(Missing(sentence, systems, location))
    return groups


def _cause_and_location(cell: Cell, state: Status, audience: Audience) -> tuple[str, str]:
    """Return why a trial is not done, and a sentence with the file and line at which it failed.

    That sentence is "" unless the trial failed and the audience may see its traceback.
    """
    if state == Status.WAITING:
        return f"waiting: {cell.missing_features}", ""
    if not (state == Status.FAILED and cell.folder):
        return MEANINGS[state], ""

    failure = audience.failure(cell.folder.read_if_whole("failure"))
    cause = f"failed: {failure.get('cause', 'the cause is lost')}"
    frame = failing_frame(failure.get("traceback", ""))
    if frame is None:
        return cause, ""
    where = f"The error was raised in `{frame.function}`, at line {frame.line} of `{frame.file}`"
    ending = f": `{frame.statement}`" if frame.statement else "."
    return cause, where + ending


def damage(cells: Sequence[Cell]) -> list[str]:
    """Return a line for each damaged file in these cells' folders, with its remedy."""
    lines = []
    for cell in cells:
        if cell.folder and cell.folder.path.exists():
            lines += cell.folder.damage()
    return lines


def waiting(cells: Sequence[Cell]) -> list[str]:
    """Return a message for each set of features that cells wait for, which says how to get it."""
    names_by_lack = defaultdict(list)
    for cell in cells:
        if cell.missing_features:
            names_by_lack[cell.missing_features].append(cell.system_name)

    messages = []
    for lack, names in names_by_lack.items():
        systems = "; ".join(dict.fromkeys(names))
        messages.append(f"{len(names)} cells are waiting: {systems}.\n{lack}")
    return messages


def failures(cells: Sequence[Cell]) -> list[str]:
    """Return a line for each trial that failed or diverged, with the cause and its folder."""
    lines = []
    for cell in cells:
        status = cell.status()
        if cell.folder and status in (Status.FAILED, Status.DIVERGED):
            cause = cell.folder.read_if_whole("failure").get("cause", "the loss is not finite")
            lines.append(f"{cell.name} {status}: {cause} (see {cell.folder.path})")
    return lines
