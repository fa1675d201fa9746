"""The jobs of one launch, and which of them get another try. It knows nothing of Ray."""

import re
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from mmt.support.console import say
from mmt.trial.card_memory import larger_share

Job = dict[str, Any]
MOST_FORGIVEN = 20  # a trial that itself brings its nodes down must end too
OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|ALLOC_FAILED")
NOT_SHARED = "busy or unavailable"  # CUDA's words to a second process, in exclusive-process mode


class Queue:
    def __init__(
        self, jobs: list[Job], retries: int, lost_nodes: Callable[[], int], patience: int = 0
    ) -> None:
        """`patience` is how many seconds after its workers a node may be found to be lost."""
        self.waiting, self._retries, self._patience = deque(jobs), retries, patience
        self._lost_nodes, self._lost_before = lost_nodes, lost_nodes()
        self._raised, self._died = Counter[str](), Counter[str]()

    def retry(self, job: Job, cause: str | None) -> bool:
        """Whether a job that failed is queued again. It has no `cause` if its worker died."""
        key, share = job["id"], job["resources"].get("GPU")
        if cause and share and share < 1 and NOT_SHARED in cause:
            say(f"{job['name']} found its card closed to a second process, so it gets a whole one.")
            job = job | {"resources": job["resources"] | {"GPU": 1.0}}
        elif cause and share and OUT_OF_MEMORY.search(cause) and (larger := larger_share(share)):
            say(f"{job['name']} ran out of memory in {share:g} of a card, so it gets {larger:g}.")
            job = job | {"resources": job["resources"] | {"GPU": larger}}
        else:
            (self._raised if cause else self._died)[key] += 1
            deadline = time.monotonic() + (0 if cause else self._patience)
            while self._is_spent(key):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(1)
        self.waiting.append(job)
        return True

    def _is_spent(self, key: str) -> bool:
        """Ray does not always say why a worker died, so each lost node excuses one death of any
        job."""
        excused = min(self._died[key], self._lost_nodes() - self._lost_before, MOST_FORGIVEN)
        return self._raised[key] + self._died[key] - excused > self._retries
