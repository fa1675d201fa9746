"""Holds the jobs that wait to run, and decides which of those that fail get another try.

Ray Tune's own retries would count a lost machine against a trial, and cannot ask for a larger
share of a GPU, or *card*. So the grid retries by itself. This file knows nothing of Ray.

A *job* is one piece of work for a worker, usually a trial. `scheduler.py` takes jobs from the
queue, and calls `Queue.retry` for each that crashes.
"""

import re
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from mmt.support.console import say
from mmt.trial.card_memory import larger_share

Job = dict[str, Any]  # plain values for a worker, among them an `id`, a `name` and `resources`
# The most deaths of one job that lost machines excuse, in case the job itself brings them down.
MOST_FORGIVEN = 20
OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|ALLOC_FAILED")
NOT_SHARED = "busy or unavailable"  # CUDA's words to a second process, in exclusive-process mode


class Queue:
    """The jobs of one round, in the order in which they are to start."""

    def __init__(
        self, jobs: list[Job], retries: int, lost_nodes: Callable[[], int], patience: int = 0
    ) -> None:
        """Queue the jobs, each of which may be tried again `retries` times.

        `lost_nodes` counts the machines that the cluster has lost so far. Ray may notice a loss
        only `patience` seconds after the machine's workers have died.
        """
        self.waiting = deque(jobs)
        self._retries = retries
        self._patience = patience
        self._lost_nodes = lost_nodes
        self._lost_before = lost_nodes()
        self._errors_by_job = Counter[str]()
        self._deaths_by_job = Counter[str]()

    def retry(self, job: Job, cause: str | None) -> bool:
        """Queue a failed job again if it has a try left, and return whether it was queued.

        `cause` is the error that it raised, or None if its worker died. A try that failed only for
        lack of a larger share of the card is not counted.
        """
        share = _share_that_would_help(job, cause)
        if share:
            self.waiting.append(job | {"resources": job["resources"] | {"GPU": share}})
            return True

        if cause:
            self._errors_by_job[job["id"]] += 1
            deadline = time.monotonic()
        else:  # Ray may yet find that the worker's whole node is lost, which excuses the death
            self._deaths_by_job[job["id"]] += 1
            deadline = time.monotonic() + self._patience
        while self._has_no_try_left(job["id"]):
            if time.monotonic() >= deadline:
                return False
            time.sleep(1)
        self.waiting.append(job)
        return True

    def _has_no_try_left(self, job_id: str) -> bool:
        """Say whether a job has failed more often than it may, leaving out lost machines.

        Ray does not always say why a worker died, so each lost node excuses one death of any job.
        """
        deaths = self._deaths_by_job[job_id]
        newly_lost_nodes = self._lost_nodes() - self._lost_before
        excused_deaths = min(deaths, newly_lost_nodes, MOST_FORGIVEN)
        failures = self._errors_by_job[job_id] + deaths - excused_deaths
        return failures > self._retries


def _share_that_would_help(job: Job, cause: str | None) -> float | None:
    """Return a larger share of the card if the job failed for lack of one, and tell the user.

    That is so if it ran out of memory, or if the card allows only one process. Return None for any
    other failure, and if there is no larger share.
    """
    share = job["resources"].get("GPU")
    if not cause or not share:
        return None
    if share < 1 and NOT_SHARED in cause:
        say(f"{job['name']} found its card closed to a second process, so it gets a whole one.")
        return 1.0
    if OUT_OF_MEMORY.search(cause) and (larger := larger_share(share)):
        say(f"{job['name']} ran out of memory in {share:g} of a card, so it gets {larger:g}.")
        return larger
    return None
