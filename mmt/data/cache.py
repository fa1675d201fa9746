"""Keeps slow results, such as tokenised text, in the user's cache folder.

A result is filed under its `kind`, which names a subfolder, and under the hash of a `key`, which
must hold everything that decides the result. A result that is absent or damaged is computed again.
Many training runs may start together, so a lock makes them wait for one computation instead of
each repeating it.
"""

import os
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from mmt.support.files import (
    cache_folder,
    digest,
    naming_a_full_disk,
    read_json,
    replacing,
    write_json,
)
from mmt.support.locks import locked

Value = TypeVar("Value")
# What NumPy may raise for a damaged .npy file. It reads the header as a Python literal, and lets
# that parser's errors through.
BAD_ARRAY = (ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError)


def cache_file(kind: str, key: object, suffix: str = ".json") -> Path:
    """Return where the result for this key is kept. The key is anything that JSON can hold."""
    return cache_folder() / kind / f"{digest(key)}{suffix}"


def remembered(kind: str, key: object, compute: Callable[[], Value]) -> Value:
    """Return the cached value for this key. If there is none, compute it and cache it as JSON.

    The value must be a list or a dict, since a file of either that was cut short does not parse.
    """
    path = cache_file(kind, key)
    with locked(path.with_suffix(".lock")):
        try:
            return read_json(path)
        except (FileNotFoundError, ValueError):
            value = compute()
            write_json(path, value)
            return value


def remembered_array(kind: str, key: object, write: Callable[[Path], object]) -> Path:
    """Return the path of the cached .npy file for this key. If there is none, `write` makes it.

    This is `remembered` for arrays that are too large to load whole, such as image features.
    `write` is given a temporary path, so that no reader ever sees a half-written file.
    """
    path = cache_file(kind, key, ".npy")
    with locked(path.with_suffix(".lock")):
        if not is_whole_array(path):
            with replacing(path) as temporary:
                write(temporary)
    return path


def new_array(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> np.memmap:
    """Create a .npy file, and return it mapped into memory for the caller to fill.

    Its room on the disk is reserved at once. A full disk then raises an error here, whereas it
    would kill the process during a later write to the mapped file.
    """
    with naming_a_full_disk(path):
        array = np.lib.format.open_memmap(path, "w+", dtype, shape)
        try:
            with path.open("r+b") as file:
                if hasattr(os, "posix_fallocate"):  # macOS lacks it
                    os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
        except OSError:
            path.unlink()
            raise
    return array


def is_whole_array(path: Path) -> bool:
    """Say whether a .npy file exists and is as long as its header promises.

    A file that fails this, as after a crash or on a full disk, must be made again.
    """
    try:
        np.lib.format.open_memmap(path, mode="r")
    except (OSError, *BAD_ARRAY):
        return False
    return True


def stamp(path: Path) -> list[str | int]:
    """Return a cache key that changes whenever the file does, without reading the file.

    The key includes the time of the last change of status (ctime). A program can put back the time
    of modification, but not that one.
    """
    status = path.stat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
