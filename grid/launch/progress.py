"""A sweep's progress, read from its trial folders beside Tune's loop."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from grid.design import Cell
from grid.plan.plan import Plan
from mmt.store.folders import TrialFolder
from mmt.store.records import Status
from mmt.support.console import duration, say


@contextmanager
def repeating(action: Callable[[threading.Event], None], seconds: float) -> Iterator[None]:
    """`action` is given the event that asks it to stop."""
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


QUIET_SECONDS = 30


class Progress:
    def __init__(self, plan: Plan, cells: list[Cell], tell: Callable[[float], None]) -> None:
        """`tell` is given the seconds that are left."""
        sharers = Counter(cell.first_stage for cell in cells)
        self._open = {cell: plan.trials[cell].cost(sharers[cell.first_stage]) for cell in cells}
        self._count, self._total, self._tell = len(cells), sum(self._open.values()), tell
        self._spoken = time.monotonic()
        self._first: tuple[float, float] | None = None  # when work was first seen, and how much
        self._causes: dict[Cell, str] = {}

    def show(self, *_: object) -> None:
        ended, failed, running, left = [], 0, 0, 0.0
        for cell, weight in list(self._open.items()):
            assert cell.folder is not None
            has_begun = cell.folder.path.exists()
            status = cell.status() if has_begun else Status.PENDING
            if status == Status.FAILED:  # it stays open, since it may be tried again
                self._say_failure(cell, cell.folder)
                failed += 1
            elif status == Status.PENDING:
                progress = cell.folder.read_if_whole("progress") if has_begun else {}
                running += bool(progress)
                left += weight * (1 - progress.get("share", 0))
            else:
                ended.append(f"{status}: {cell.name}")
                del self._open[cell]
        now, seconds = time.monotonic(), self._seconds_left(left)
        if ended or now - self._spoken >= QUIET_SECONDS:
            self._spoken, done = now, self._count - len(self._open) + failed
            line = f"{done} of {self._count} trials ended, {running} running"
            line += f", about {duration(seconds)} left" if seconds else ""
            say(line + (f" ({ended[-1]})" if ended else ""))

    def _say_failure(self, cell: Cell, folder: TrialFolder) -> None:
        cause = folder.read_if_whole("failure").get("cause")
        if cause and cause != self._causes.get(cell):
            say(f"{cell.name} failed: {cause} (mmt show {folder.id})")
            self._causes[cell] = cause

    def _seconds_left(self, work: float) -> float | None:
        now = time.monotonic()
        if self._first is None and work < self._total:
            self._first = now, work
        if not (self._first and self._first[1] > work > 0):
            return None
        seconds = work * (now - self._first[0]) / (self._first[1] - work)
        with suppress(OSError):  # a full disk is for the trials to report
            self._tell(seconds)
        return seconds
