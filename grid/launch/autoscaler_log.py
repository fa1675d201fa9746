"""Reads the log of Ray's autoscaler, which starts and stops a cluster's machines from its head.

Only the log says why the cloud refused a worker, or that a worker's set-up failed. The status
that Ray reports has neither.

`launch_guard.py` uses this to stop launching workers that keep failing, and `capacity.py` to tell
the user why trials are waiting.
"""

import re
from collections import Counter
from pathlib import Path

REFUSAL = re.compile(r"Failed to launch \d+ nodes of type \S+: (?P<cause>.+)")
CHANGE = re.compile(
    r"Update instance (?P<old>\w+)->(?P<new>\w+) \(id=(?P<machine>[^,]+), type=(?P<kind>[^,]+),"
)
# Ray's names for the states of a machine.
STARTING = ("ALLOCATED", "RAY_INSTALLING")
WORKING = ("RAY_RUNNING", "RAY_STOP_REQUESTED")  # a busy node turns the request down
# A machine that the cloud takes back goes straight to TERMINATED, which is no fault of its set-up.
FAILED = ("RAY_INSTALL_FAILED", "ALLOCATION_TIMEOUT", "RAY_STOPPED")

# In monitor.out, Ray's own lines stand between those that the workers' commands print.
TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
RAYS_TRACEBACK = re.compile(r"Full traceback: .*?Error message: ", re.DOTALL)
RAYS_LINE = re.compile(r"\d{4}-\d\d-\d\d [\d:,]+\s+[A-Z]+ \w+\.py:\d+ -- ")
UPTIME = "load average"  # Ray runs `uptime` to see whether SSH works
END_OF_FAILURE = "Error message: "


def set_up_output(folder: Path) -> list[str]:
    """Return what workers printed while they were set up, as far as the last failure.

    Every worker and every try prints much the same, so a line is kept only where it came last.

    The result is shown to the user as the reason why no more workers are launched. `folder` holds
    Ray's logs.
    """
    text = (folder / "monitor.out").read_text(errors="replace")
    text = RAYS_TRACEBACK.sub(END_OF_FAILURE, TERMINAL_CODE.sub("", text))
    rays_error = ""
    if END_OF_FAILURE in text:  # it is not there if the set-up only took too long
        text, _, rest = text.rpartition(END_OF_FAILURE)
        rays_error = rest.partition("\n")[0]
    lines = []
    for line in [*text.splitlines(), rays_error]:
        if line.strip() and not RAYS_LINE.search(line) and UPTIME not in line:
            lines.append(line.rstrip())
    # A dict keeps the first of equal keys, so going backwards keeps each line's last place.
    latest_first = dict.fromkeys(reversed(lines))
    return list(reversed(latest_first))


class AutoscalerLog:
    """What the log says of the cluster's machines, as far as the last call of `read_on`."""

    def __init__(self, folder: Path) -> None:
        self.refusal = ""  # the cloud's own words, the last time that it refused a worker
        self.failed_set_ups = 0  # since a machine last joined
        self._working: dict[str, str] = {}  # from each machine that has joined to its node type
        self._path = folder / "monitor.log"
        self._bytes_read = 0

    def working(self) -> Counter[str]:
        """Count the machines that have joined and still run, by node type."""
        return Counter(self._working.values())

    def read_on(self) -> None:
        """Take in the lines that have been added since the last call."""
        try:
            if self._path.stat().st_size < self._bytes_read:  # Ray has begun a new file
                self._bytes_read = 0
            log = self._path.open("rb")
        except FileNotFoundError:
            return
        with log:
            log.seek(self._bytes_read)
            for line in log:
                if not line.endswith(b"\n"):  # it is still being written
                    break
                self._bytes_read += len(line)
                self._take_in(line.decode(errors="replace"))

    def _take_in(self, line: str) -> None:
        """Note a line that tells of a machine's new state or of a refusal, and ignore any other."""
        if change := CHANGE.search(line):
            self._follow(**change.groupdict())
        elif refusal := REFUSAL.search(line):
            self.refusal = refusal["cause"]

    def _follow(self, machine: str, kind: str, old: str, new: str) -> None:
        """Record that a machine went from the state `old` to `new`, and count failed set-ups.

        `kind` is the machine's node type. One set-up that succeeds puts the count back to 0.
        """
        if new in WORKING:
            self._working[machine] = kind
        else:
            self._working.pop(machine, None)
        if old in STARTING and new in WORKING:
            self.failed_set_ups = 0
        if old in STARTING and new in FAILED:
            self.failed_set_ups += 1
