"""Locks between processes, which keep two of them from making the same result at once.

The operating system frees a lock when its holder dies, so no lock goes stale.

On Linux these are record locks, and not `flock` locks. On a folder that is shared by NFS, a
client's `flock` becomes a record lock while the server's own does not, so the two would not block
each other. The record locks are of the kind that belongs to an open file (OFD) and not to a
process, so they hold between threads too. On macOS, `flock` has neither problem, and is used.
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
STRUCT_FLOCK = "hhqqi4x"  # the layout of C's `struct flock` on 64-bit Linux
NO_LOCKS_ERRORS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
RECORD_KINDS = {  # the record lock that stands for each kind of `flock`
    fcntl.LOCK_EX: fcntl.F_WRLCK,
    fcntl.LOCK_SH: fcntl.F_RDLCK,
    fcntl.LOCK_UN: fcntl.F_UNLCK,
}


def _lock_file(path: Path) -> Path:
    """Return the file that is really locked for this path.

    On a file system that has no locks, the user names a local folder for them in `MMT_LOCKS`.
    """
    lock_folder = os.environ.get("MMT_LOCKS")
    if not lock_folder:
        return path
    return Path(lock_folder) / digest(str(path.resolve()))


def _try_lock_operation(file: IO[bytes], kind: int) -> bool:
    """Take or release a file's lock without waiting. Return False if another holder prevents it.

    `kind` is `LOCK_EX` or `LOCK_SH` to take the lock, and `LOCK_UN` to release it. A file system
    that has no locks is refused.
    """
    try:
        if sys.platform == "linux":
            # The fields are the kind, the origin, the start, the length (0 is all) and a process.
            whole_file = struct.pack(STRUCT_FLOCK, RECORD_KINDS[kind], os.SEEK_SET, 0, 0, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, whole_file)
        else:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno not in NO_LOCKS_ERRORS:
            raise
        raise InputError(
            f"The file system of {Path(file.name).parent} has no locks. On one machine, set "
            "MMT_LOCKS to a folder on a local disk."
        ) from None
    return True


def is_held(path: Path) -> bool:
    """Say whether a live process holds this lock, which shows that its work is still running.

    The check writes nothing. It briefly takes a shared lock, so two processes that check at once do
    not mistake each other for the holder. A lock file that is missing or unusable gives False.
    """
    try:
        with _lock_file(path).open("rb") as file:
            return not _try_lock_operation(file, fcntl.LOCK_SH)
    except (OSError, InputError):
        return False


@contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Wait for the lock at `path`, and hold it during the block.

    If another process or thread holds the lock, the message `waiting` is printed once.
    """
    path = _lock_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while not _try_lock_operation(file, fcntl.LOCK_EX):
            if waiting:
                say(waiting)
                waiting = ""
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            _try_lock_operation(file, fcntl.LOCK_UN)  # a forked child may still have the file open
