"""Locks between processes. The system frees one when its holder dies, so none goes stale."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mmt.errors import InputError
from mmt.support.console import say
from mmt.support.files import digest


def _lock_file(path: Path) -> Path:
    elsewhere = os.environ.get("MMT_LOCKS")
    return Path(elsewhere) / digest(str(path.resolve())) if elsewhere else path


def is_held(path: Path) -> bool:
    """Whether a live process holds it. Asking writes nothing, and two that ask do not clash."""
    try:
        with _lock_file(path).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Hold the lock file `path` or, with `MMT_LOCKS` set, its stand-in in that folder."""
    path = _lock_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, fallback_to_soft=False)  # a soft lock outlives a lost node
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if waiting:
            say(waiting)
        lock.acquire(poll_interval=0.2)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        raise InputError(
            f"The file system of {path.parent} has no locks. On one machine, set MMT_LOCKS to a "
            "folder on a local disk."
        ) from None
    try:
        yield
    finally:
        lock.release()
