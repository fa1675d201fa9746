"""Keeps float16 copies of large image features on this machine's own disk.

`prefetch` stages features here when they do not fit on the GPU. All the trials (training runs) on
the machine then map one file, and so share one copy in memory. A set is one such file.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mmt.data.cache import is_whole_array, new_array
from mmt.errors import InputError
from mmt.support.files import replacing
from mmt.support.locks import locked

# Enough for the real features and one seed's noise, which take 6 GB each on Multi30k.
KEPT_SETS = 2


def staged(content: str, shape: tuple[int, ...], fill: Callable[[np.ndarray], None]) -> np.ndarray:
    """Return the array whose hash is `content`. If it is not on the disk yet, `fill` writes it."""
    folder = _own_folder()
    path = folder / f"{content}.npy"
    with locked(folder / "lock", "Waiting for another trial to prepare its features"):
        if not is_whole_array(path):
            _make_room(folder)
            with replacing(path) as temporary:
                array = new_array(temporary, np.float16, shape)
                fill(array)
        path.touch()  # so that the sets in use are the last to go
        return np.lib.format.open_memmap(path, mode="r")


def _own_folder() -> Path:
    """Return this user's temporary folder for the copies. Refuse it if another user owns it.

    The user's cache would not do, since the machines of a cluster share that over the network.
    """
    folder = Path(tempfile.gettempdir(), f"mmt-grid-features-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder


def _make_room(folder: Path) -> None:
    """Remove the oldest sets, to make room for one more. A trial that has one open can go on."""
    for unfinished in folder.glob(".*.npy"):  # left by a trial that was killed
        unfinished.unlink()
    newest_first = sorted(folder.glob("*.npy"), key=os.path.getmtime, reverse=True)
    for path in newest_first[KEPT_SETS - 1 :]:
        path.unlink()
