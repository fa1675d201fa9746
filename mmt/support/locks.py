"""Locks between processes. The system frees one when its holder dies, so none goes stale.

On Linux they are record locks. An NFS client turns `flock` into one, but the server's own
processes do not, and the two kinds do not see each other. They belong to the open file and not to
the process, so they hold between threads too. On macOS `flock` is both already.
"""

import errno
import fcntl
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mmt.errors import InputError
from mmt.support.console import say
from mmt.support.files import digest

POLL_SECONDS = 0.2
RECORD_KINDS = {
    fcntl.LOCK_EX: fcntl.F_WRLCK,
    fcntl.LOCK_SH: fcntl.F_RDLCK,
    fcntl.LOCK_UN: fcntl.F_UNLCK,
}


def _lock_file(path: Path) -> Path:
    elsewhere = os.environ.get("MMT_LOCKS")
    return Path(elsewhere) / digest(str(path.resolve())) if elsewhere else path


def _set(file: IO[bytes], kind: int) -> bool:
    """False if another holds it."""
    try:
        if sys.platform == "linux":
            whole_file = struct.pack("hhqqi4x", RECORD_KINDS[kind], os.SEEK_SET, 0, 0, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, whole_file)
        else:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL):
            raise
        raise InputError(
            f"The file system of {Path(file.name).parent} has no locks. On one machine, set "
            "MMT_LOCKS to a folder on a local disk."
        ) from None
    return True


def is_held(path: Path) -> bool:
    """Whether a live process holds it. Asking writes nothing, and two that ask do not clash."""
    try:
        with _lock_file(path).open("rb") as file:
            return not _set(file, fcntl.LOCK_SH)
    except (OSError, InputError):
        return False


@contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Hold the lock file `path` or, with `MMT_LOCKS` set, its stand-in in that folder."""
    path = _lock_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while not _set(file, fcntl.LOCK_EX):
            if waiting:
                say(waiting)
                waiting = ""
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            _set(file, fcntl.LOCK_UN)  # a forked child may still have the file open
