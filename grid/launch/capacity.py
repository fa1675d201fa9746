"""Tells the user why work is waiting for a cluster. Ray would wait for ever, and in silence.

The cause may be that a worker is still starting, that the cloud refuses to give one, that their
set-up keeps failing, or that other work has filled the cluster.

`Cluster.explaining_waits` puts a `Capacity` around each wait. A *node* is a machine, and the *head*
is the node that starts the others. `launch_guard.py` stops those starts if they keep failing.
"""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from grid.launch.autoscaler_log import AutoscalerLog
from grid.launch.launch_guard import why_launches_stopped
from grid.launch.offline import autoscaler_status, logs_folder
from grid.launch.progress import repeating
from grid.launch.resources import Resources, fits, in_words
from mmt.errors import InputError
from mmt.support.console import say

ASK_SECONDS = 5
REPEAT_SECONDS = 300
RECENT_SECONDS = 30  # Ray lists a refusal for a day, and asks again every few seconds
OWN_START_SECONDS = 60  # our own workers hold resources while they start
LONGEST_CAUSE = 400
LOOK = "To look: `ray status`, and on the head /tmp/ray/session_latest/logs/monitor.log"
AFTER_A_REFUSAL = (
    "Ray keeps asking. If a limit or a count was exceeded, raise your quota as docs/cluster.md "
    "describes. If capacity is short, another instance type or region may have some."
)


class Capacity:
    """Watches a cluster, from a thread of its own, while work waits for resources."""

    def __init__(self, ray: Any, wanted: Resources, has_begun: Callable[[], bool]) -> None:
        """Prepare to watch for `wanted`. `has_begun` says whether any of our work has started."""
        self._ray = ray
        self._wanted = wanted
        self._has_begun = has_begun
        self._log = AutoscalerLog(logs_folder())
        self._last_asked = time.monotonic() - ASK_SECONDS
        self._last_said: dict[str, float] = {}  # when each topic was last printed
        self._full_since: float | None = None
        self._why_hopeless: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Explain each wait in the block, and end it with an error if no worker can ever come."""
        try:
            with repeating(self._look, 1):
                yield
        except KeyboardInterrupt:
            if self._why_hopeless:
                raise InputError(self._why_hopeless) from None
            raise

    def _look(self, stop: threading.Event) -> None:
        """Ask Ray how the cluster stands, and tell the user why our work waits, if it does.

        If no node fits the work and no more will be launched, interrupt the main thread, so that
        `watching` raises an error. Setting `stop` ends these calls.
        """
        now = time.monotonic()
        if now - self._last_asked < ASK_SECONDS:
            return
        self._last_asked = now
        try:
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            why_stopped = why_launches_stopped()
            status = autoscaler_status(self._ray)
            is_free = fits(self._wanted, self._ray.available_resources())
        except Exception:  # if the head does not answer, the main thread will meet that itself
            return

        has_node = any(fits(self._wanted, node) for node in nodes)
        waiting = f"Waiting for workers to join the cluster, with {in_words(self._wanted)}."
        if why_stopped and not has_node:
            self._why_hopeless = why_stopped
            stop.set()
            # The main thread is inside Ray. `connected` makes this signal act as Ctrl-C does.
            _thread.interrupt_main(signal.SIGTERM)
        elif why_stopped:
            self._say("stopped", f"{why_stopped}\nThe trials go on, on the workers that run.")
        elif refusal := self._recent_refusal(status):
            opening = "No more workers come." if has_node else waiting
            self._say("refused", f"{opening} The cloud refused one: {refusal}\n{AFTER_A_REFUSAL}")
        elif not has_node and status.pending_nodes:
            self._say("starting", f"{waiting} One is being started and set up.")
        elif not has_node:
            self._say("none", f"{waiting} None is starting yet.")
        elif is_free or self._has_begun():
            self._full_since = None
        else:
            self._say_if_full_for_long(now)

    def _say_if_full_for_long(self, now: float) -> None:
        """Blame other work for the wait, but only once our own workers have had time to start."""
        if self._full_since is None:
            self._full_since = now
        elif now - self._full_since >= OWN_START_SECONDS:
            needs = in_words(self._wanted)
            self._say("full", f"Waiting for {needs}, which other work on the cluster is using.")

    def _recent_refusal(self, status: Any) -> str | None:
        """Return the cloud's reason for refusing a worker just now.

        Return None if there was no recent refusal, or if another worker is starting all the same.
        """
        since = time.time() - RECENT_SECONDS
        recent = [launch for launch in status.failed_launches if launch.failed_ts_s > since]
        if not recent or status.pending_nodes:
            return None
        self._log.read_on()  # Only the head has this log. Elsewhere, Ray's words serve.
        return (self._log.refusal or recent[-1].details)[:LONGEST_CAUSE]

    def _say(self, topic: str, message: str) -> None:
        """Print a message, unless one on the same topic was printed in the last few minutes."""
        now = time.monotonic()
        if topic not in self._last_said or now - self._last_said[topic] >= REPEAT_SECONDS:
            self._last_said[topic] = now
            say(f"{message}\n{LOOK}")
