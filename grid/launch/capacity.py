"""Saying why work waits for a cluster, which Ray would do for ever and in silence."""

import time
from collections.abc import Callable
from typing import Any

from grid.launch.offline import autoscaler_status
from grid.launch.resources import Resources, fits, in_words
from mmt.support.console import say

ASK_SECONDS = 5
REPEAT_SECONDS = 300
LOOK = "To look: `ray status`, and on the head /tmp/ray/session_latest/logs/monitor.log"


class Capacity:
    def __init__(self, ray: Any, wanted: Resources, has_begun: Callable[[], bool]) -> None:
        self._ray, self._wanted, self._has_begun = ray, wanted, has_begun
        self._asked, self._said = time.monotonic() - ASK_SECONDS, dict[str, float]()
        self._full_since: float | None = None

    def show(self, *_: object) -> None:
        now = time.monotonic()
        if now - self._asked < ASK_SECONDS:
            return
        self._asked = now
        try:
            line = self._line(now)
        except Exception:  # a head that does not answer is for the sweep itself to find
            return
        if line and now - self._said.get(line, -REPEAT_SECONDS) >= REPEAT_SECONDS:
            self._said[line] = now
            say(f"{line}\n{LOOK}")

    def _line(self, now: float) -> str | None:
        ray, status = self._ray, autoscaler_status(self._ray)
        waiting = f"Waiting for workers to join the cluster, with {in_words(self._wanted)}."
        has_node = any(n["Alive"] and fits(self._wanted, n["Resources"]) for n in ray.nodes())
        is_starting = status.pending_nodes or status.pending_launches
        if status.failed_launches and not status.pending_nodes:
            last = max(status.failed_launches, key=lambda launch: launch.failed_ts_s or 0)
            return (
                f"{'No more workers come.' if has_node else waiting} The last one was refused: "
                f"{' '.join(str(last.details).split())[:300]}\nRay keeps asking. A quota has to "
                "be raised; if spot capacity is short, another type or region may have some."
            )
        if not has_node:
            why = "One is being started and set up." if is_starting else "None is starting yet."
            return f"{waiting} {why}"
        if self._has_begun() or fits(self._wanted, ray.available_resources()):
            self._full_since = None
            return None
        self._full_since = self._full_since or now
        if now - self._full_since < 12 * ASK_SECONDS:  # our own workers hold it while they start
            return None
        return f"Waiting for {in_words(self._wanted)}, which other work on the cluster is using."
