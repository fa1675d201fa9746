"""Tells the user how far a round of trials is, by reading the trials' folders while they run.

A *trial* trains one system with one seed, and a *round* is the trials that are handed to Ray
together. The workers send no messages, so `grid/sweep.py` calls `Progress.show` every few seconds.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from grid.design import Cell
from grid.plan.plan import Plan
from mmt.store.folders import TrialFolder
from mmt.store.records import Status
from mmt.support.console import duration, say

QUIET_SECONDS = 30  # the longest that the user waits for a line


@contextmanager
def repeating(action: Callable[[threading.Event], None], seconds: float) -> Iterator[None]:
    """Call `action` every few seconds on another thread, for as long as the block runs.

    `action` is given an event that is set when the block ends, so that a long one can stop early.
    """
    stop = threading.Event()

    def loop() -> None:
        while not stop.wait(seconds):
            action(stop)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@dataclass
class _Survey:
    """What one look at the folders of the unfinished trials found."""

    newly_ended: list[str] = field(default_factory=list)  # each one's status and name
    failed: int = 0
    running: int = 0
    work_left: float = 0


class _Reading(NamedTuple):
    """How much work was left at one moment."""

    moment: float
    work_left: float


class Progress:
    """Prints lines such as `3 of 16 trials ended, 2 running, about 9 min left`.

    A *cell* is one system with one seed, and has one trial. *Work* is in the units of
    `Demands.cost`, which says only how long a trial takes compared with the others.
    """

    def __init__(self, plan: Plan, cells: list[Cell], tell: Callable[[float], None]) -> None:
        """Prepare to follow `cells`. `tell` is given the seconds that are left, for `--status`."""
        # Trials that have the same first stage train it only once, and share its cost.
        sharers = Counter(cell.first_stage for cell in cells)
        self._work_of_open_cells = {
            cell: plan.trials[cell].demands.cost(sharers[cell.first_stage]) for cell in cells
        }
        self._total_work = sum(self._work_of_open_cells.values())
        self._cell_count = len(cells)
        self._tell = tell
        self._last_printed = time.monotonic()
        self._first_reading: _Reading | None = None
        self._causes_said: dict[Cell, str] = {}

    def show(self, *_: object) -> None:
        """Print a line if a trial has ended, or if nothing has been said for a while.

        It ignores its arguments, so that `repeating` can call it.
        """
        survey = self._survey()
        seconds_left = self._seconds_left(survey.work_left)
        now = time.monotonic()
        if not survey.newly_ended and now - self._last_printed < QUIET_SECONDS:
            return
        self._last_printed = now
        ended = self._cell_count - len(self._work_of_open_cells) + survey.failed
        line = f"{ended} of {self._cell_count} trials ended, {survey.running} running"
        if seconds_left:
            line += f", about {duration(seconds_left)} left"
        if survey.newly_ended:
            line += f" ({survey.newly_ended[-1]})"
        say(line)

    def _survey(self) -> _Survey:
        """Count the trials that run or have failed, and the work that is left, from their folders.

        A cell is *open* until its trial has a result. A cell that has one is no longer followed,
        and any new failure is printed.
        """
        survey = _Survey()
        for cell, work in list(self._work_of_open_cells.items()):
            assert cell.folder is not None
            has_begun = cell.folder.path.exists()
            status = cell.status() if has_begun else Status.PENDING
            if status == Status.FAILED:  # it stays open, since it may be tried again
                self._say_failure(cell, cell.folder)
                survey.failed += 1
            elif status == Status.PENDING:
                progress = cell.folder.read_if_whole("progress") if has_begun else {}
                if progress:
                    survey.running += 1
                survey.work_left += work * (1 - progress.get("share", 0))
            else:
                survey.newly_ended.append(f"{status}: {cell.name}")
                del self._work_of_open_cells[cell]
        return survey

    def _say_failure(self, cell: Cell, folder: TrialFolder) -> None:
        """Print why a trial failed, unless that same cause has been printed for it before."""
        cause = folder.read_if_whole("failure").get("cause")
        if cause and cause != self._causes_said.get(cell):
            say(f"{cell.name} failed: {cause} (mmt show {folder.id})")
            self._causes_said[cell] = cause

    def _seconds_left(self, work_left: float) -> float | None:
        """Estimate the time that is left from the pace so far, and pass it to `tell`.

        The pace is measured from the first sign of work, so that Ray's start does not count.
        Returns None until there is a pace to go by.
        """
        now = time.monotonic()
        if self._first_reading is None and work_left < self._total_work:
            self._first_reading = _Reading(now, work_left)
        if self._first_reading is None or not 0 < work_left < self._first_reading.work_left:
            return None
        seconds_passed = now - self._first_reading.moment
        work_done = self._first_reading.work_left - work_left
        seconds = work_left * seconds_passed / work_done
        with suppress(OSError):  # a full disk is for the trials to report
            self._tell(seconds)
        return seconds
