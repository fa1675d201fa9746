"""Stops the launch of workers whose set-up keeps failing. Ray would replace them for ever.

    python -m grid.launch.launch_guard /tmp/ray/session_latest

This runs on the head for as long as Ray does, whether or not a grid is running. It acts through
the autoscaler's config, which Ray reads again every few seconds, by lowering each limit on workers
to the number that already work. The old limits and the reason are kept in the same file, so the
grid can show the reason, and the next `ray up` brings the limits back.

The *head* is the machine on which Ray's autoscaler starts the workers, and the *grid* is the
command `mmt-grid`. A worker's *set-up* is the commands that install the project on it.
"""

import json
import sys
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from grid.launch.autoscaler_log import AutoscalerLog, set_up_output
from mmt.support.files import write_json

MOST_FAILURES = 3
LINES_SHOWN = 20
POLL_SECONDS = 1
CONFIG = Path("~/ray_bootstrap_config.yaml")
STOP = "launches_stopped"  # under `provider`, the only place where Ray allows keys of our own


def autoscaler_config() -> dict[str, Any]:
    """Return the cluster's config as `ray up` left it on the head, or {} on any other machine."""
    path = CONFIG.expanduser()
    return yaml.safe_load(path.read_text()) if path.exists() else {}


def why_launches_stopped() -> str | None:
    """Return the message for the user if the guard has stopped this cluster's launches."""
    stop = autoscaler_config().get("provider", {}).get(STOP)
    return stop["reason"] if stop else None


def guard(latest_session: Path) -> None:
    """Follow the autoscaler's log, and stop its launches once several set-ups in a row fail.

    `latest_session` is Ray's link to its current folder. The guard ends when that link moves on.
    """
    session = latest_session.resolve(strict=True)
    logs = session / "logs"
    log = AutoscalerLog(logs)
    _allow_launches()
    while latest_session.resolve() == session:
        log.read_on()
        before = _read_config()
        config = deepcopy(before)
        if log.failed_set_ups >= MOST_FAILURES:
            log.failed_set_ups = 0
            stop = {"reason": _reason(logs), "node_types": before["available_node_types"]}
            config["provider"].setdefault(STOP, stop)
        if STOP in config["provider"]:
            _limit_to_working(config, log)
        if config != before:
            write_json(CONFIG.expanduser(), config)
        time.sleep(POLL_SECONDS)


def _limit_to_working(config: dict[str, Any], log: AutoscalerLog) -> None:
    """Lower each limit on workers to the number that work, so that Ray launches no other.

    The limits follow the workers down, so that one which goes is not replaced either.
    """
    working = log.working()
    for name, node_type in config["available_node_types"].items():
        node_type["min_workers"] = 0
        node_type["max_workers"] = min(node_type["max_workers"], working[name])


def _read_config() -> dict[str, Any]:
    """Read the config so that it can be written back unchanged. `ray up` writes it as JSON."""
    return json.loads(CONFIG.expanduser().read_text())


def _allow_launches() -> None:
    """Put back the limits on workers that an earlier stop lowered, when the guard starts.

    `ray up` cannot be relied on for that, since it sends the config again only if it has changed.
    """
    config = _read_config()
    if stop := config["provider"].pop(STOP, None):
        config["available_node_types"] = stop["node_types"]
        write_json(CONFIG.expanduser(), config)


def _reason(logs: Path) -> str:
    """Return the message that tells the user of the stop, with the end of the set-up's output."""
    printed = [f"    {line}" for line in set_up_output(logs)[-LINES_SHOWN:]]
    return "\n".join(
        [
            f"The set-up of {MOST_FAILURES} workers in a row failed, so no more are launched. "
            "It ended with:",
            *printed,
            f"The whole output is in monitor.out and monitor.err, in {logs} on the head.",
            "Put the cause right, and run `ray up` again. The head costs money until `ray down`.",
        ]
    )


if __name__ == "__main__":
    guard(Path(sys.argv[1]))
