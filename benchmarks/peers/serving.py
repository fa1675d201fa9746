"""A contestant's process: it does one turn's work for each line of stdin, and reports on it."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def peak_megabytes() -> float:
    """Unlike getrusage's, this peak does not carry over from the parent process."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def serve(turn: Callable[[Any], Any]) -> None:
    print("REPLY {}", flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        result = turn(json.loads(line))
        seconds = time.perf_counter() - started
        reply = {"seconds": seconds, "peak_mb": peak_megabytes(), "result": result}
        print("REPLY", json.dumps(reply), flush=True)
