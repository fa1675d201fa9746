"""A sweep's progress, read from its trial folders."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from grid.launch.resources import cost
from grid.plan import Cell
from mmt.support.console import duration, say
from mmt.trial.results_folder import TrialFolder

QUIET_SECONDS = 30


class Progress:
    def __init__(
        self, cells: list[Cell], tell: Callable[[float], None] = lambda seconds_left: None
    ) -> None:
        sharers = Counter(cell.mle_stage for cell in cells)
        self._open = {cell: cost(cell.config, sharers[cell.mle_stage]) for cell in cells}
        self._count, self._total, self._tell = len(cells), sum(self._open.values()), tell
        self._spoken = time.monotonic()
        self._first: tuple[float, float] | None = None  # when work was first seen, and how much
        self._causes: dict[Cell, str] = {}

    def show(self, *_: object) -> None:
        ended, failed, running, left = [], 0, 0, 0.0
        for cell, weight in list(self._open.items()):
            assert cell.folder is not None
            status = cell.status() if cell.folder.path.exists() else "unstarted"
            if status == "failed":  # it stays open, since it may be tried again
                self._say_failure(cell, cell.folder)
                failed += 1
            elif status in ("pending", "unstarted"):
                progress = cell.folder.read_if_whole("progress") if status == "pending" else {}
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
