"""Values kept in the user's cache. One that is absent or damaged is worked out again."""

import os
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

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
# NumPy reads a file's header as a Python literal, and lets that parser's errors through.
BAD_ARRAY = (ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError)


def cache_file(kind: str, key: Any, suffix: str = ".json") -> Path:
    return cache_folder() / kind / f"{digest(key)}{suffix}"


def remembered(kind: str, key: Any, compute: Callable[[], Value]) -> Value:
    """`key` is all that decides the value: a list or a dict, so that a cut file is no JSON."""
    path = cache_file(kind, key)
    with locked(path.with_suffix(".lock")):
        try:
            return read_json(path)
        except (FileNotFoundError, ValueError):
            write_json(path, value := compute())
            return value


def remembered_array(kind: str, key: Any, write: Callable[[Path], object]) -> Path:
    """The .npy file that `write` makes."""
    path = cache_file(kind, key, ".npy")
    with locked(path.with_suffix(".lock")):
        if not is_whole_array(path):
            with replacing(path) as temporary:
                write(temporary)
    return path


def new_array(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> np.memmap:
    """A .npy file to fill in. Its room is taken at once, since a full disk kills the process that
    writes to a mapped file."""
    with naming_a_full_disk(path):
        array = np.lib.format.open_memmap(path, "w+", dtype, shape)
        try:
            with path.open("r+b") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
        except OSError:
            path.unlink()
            raise
    return array


def is_whole_array(path: Path) -> bool:
    try:
        np.lib.format.open_memmap(path, mode="r")
    except (OSError, *BAD_ARRAY):
        return False
    return True


def stamp(path: Path) -> list[Any]:
    """Changes whenever the file does, even if its time of modification is put back."""
    status = path.stat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
