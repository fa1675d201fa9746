"""Ends what is left of a Ray that we started, and removes its folder, however its driver ended.

    python cleanup.py FOLDER    acts once standard input is closed

Ray's own agents outlive a killed driver by minutes, trying to report to a server that is gone.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def end_processes(folder: Path) -> None:
    """Ray's are known by their logs, which lie in its folder."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_rays = process.name().startswith(("ray::", "raylet", "gcs_server"))
            if is_rays and any(Path(f.path).is_relative_to(folder) for f in process.open_files()):
                process.kill()


if __name__ == "__main__":
    sys.stdin.read()
    end_processes(Path(sys.argv[1]).resolve())
    shutil.rmtree(sys.argv[1], ignore_errors=True)
