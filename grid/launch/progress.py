"""A sweep's progress, read from its trial folders."""

import time
from collections import Counter

from grid.launch.resources import cost
from grid.plan import Cell
from mmt.support.console import duration, say

QUIET_SECONDS = 30


class Progress:
    def __init__(self, cells: list[Cell]) -> None:
        sharers = Counter(cell.mle_stage for cell in cells)
        self._open = {cell: cost(cell.config, sharers[cell.mle_stage]) for cell in cells}
        self._count, self._total = len(cells), sum(self._open.values())
        self._spoken = time.monotonic()
        self._first: tuple[float, float] | None = None  # when work was first seen, and how much

    def show(self, *_: object) -> None:
        ended, running, left = [], 0, 0.0
        for cell, weight in list(self._open.items()):
            assert cell.folder is not None
            started = cell.folder.path.exists()
            if started and (status := cell.status()) != "pending":
                ended.append(f"{status}: {cell.name}")
                del self._open[cell]
                continue
            progress = cell.folder.read("progress") if started else None
            running += progress is not None
            left += weight * (1 - (progress["share"] if progress else 0))
        now, done = time.monotonic(), self._count - len(self._open)
        if self._first is None and left < self._total:
            self._first = now, left
        if not ended and now - self._spoken < QUIET_SECONDS:
            return
        self._spoken, line = now, f"{done} of {self._count} trials ended, {running} running"
        if self._first and self._first[1] > left > 0:
            line += (
                f", about {duration(left * (now - self._first[0]) / (self._first[1] - left))} left"
            )
        say(line + (f" ({ended[-1]})" if ended else ""))
