"""End a trainer's processes once the trial that started them is over, however it ended.

    python watchdog.py NAME VALUE    acts once standard input is closed

The trial holds the other end of standard input, so that closes even if the trial is killed. The
trainer's processes are those that have inherited the environment variable NAME=VALUE. A process
group would not do, since launchers such as torchrun start their workers in groups of their own.
"""

import os
import sys
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 3  # between the request to end and the kill
POLL_SECONDS = 0.05


def marked_processes(name: str, value: str) -> list[psutil.Process]:
    """List the live processes that have this environment variable, and their descendants."""
    marked = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(name) == value:
                marked += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(marked))


def is_alive(process: psutil.Process) -> bool:
    """Say whether a process still runs. One that has ended but is not yet reaped does not."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_processes(name: str, value: str) -> None:
    """Ask the marked processes to end, and kill those that have not done so in time."""
    processes = marked_processes(name, value)
    if not processes:
        return
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()

    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    for process in processes + marked_processes(name, value):  # some may have started meanwhile
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    # Ray kills the children of a worker that it stops. After the fork, this is no longer one.
    if os.fork() == 0:
        sys.stdin.read()
        end_processes(*sys.argv[1:])
