"""Ends what is left of a Ray that we started, and removes its folder, however its driver ended.

    python cleanup.py FOLDER

The driver starts this script with a pipe as its standard input. The pipe closes when the driver
ends, even if it is killed, and the script then acts. It is needed because Ray's own agents outlive
a killed driver by minutes, trying to report to a server that is gone.

The *driver* is the `mmt-grid` process that the user started.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil

RAYS_PROCESS_NAMES = ("ray::", "raylet", "gcs_server")


def end_processes(folder: Path) -> None:
    """Kill the processes of the Ray that keeps its files in `folder`, and of no other Ray.

    They are known by their open log files, which lie in that folder.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error):  # it has ended meanwhile, or is another user's
            if not process.name().startswith(RAYS_PROCESS_NAMES):
                continue
            open_paths = [Path(file.path) for file in process.open_files()]
            if any(path.is_relative_to(folder) for path in open_paths):
                process.kill()


if __name__ == "__main__":
    sys.stdin.read()
    end_processes(Path(sys.argv[1]).resolve())
    shutil.rmtree(sys.argv[1], ignore_errors=True)
