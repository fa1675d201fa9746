"""Whole-or-nothing writes, content hashes and the user's cache."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from mmt.errors import InputError, damaged


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """Have the error say which disk is full, and which file was being written."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            disk = next(folder for folder in path.resolve().parents if folder.is_mount())
            cause = f"{os.strerror(error.errno)} (the disk mounted at {disk})"
            raise OSError(error.errno, cause, str(path)) from None
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        with naming_a_full_disk(path):
            yield temporary
            if temporary.is_dir() and path.exists():
                shutil.rmtree(path)
            temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def read_versioned(path: Path, newest: int, remedy: str = "It is not whole JSON.") -> Any:
    try:
        stored = read_json(path)
    except ValueError:
        stored = None
    if not isinstance(stored, dict):
        raise damaged(path, remedy)
    check_format(path, stored.get("format", 1), newest)
    return stored


def check_format(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{path} was written by a newer mmt-grid. Upgrade to open it.")


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def cache_folder() -> Path:
    return Path(os.environ.get("MMT_CACHE") or platformdirs.user_cache_dir("mmt-grid"))


def file_digest(path: Path) -> str:
    """The hash of a file's content, remembered until the file is touched."""
    status = path.stat()
    version = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = cache_folder() / "digests" / digest(version)
    found = memo.read_text(errors="replace") if memo.exists() else ""
    if not re.fullmatch("[0-9a-f]{16}", found):
        write_text(memo, found := _content_digest(path))
    return found


def _content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _files_in(path: Path) -> list[Path]:
    return sorted(file for file in [path, *path.rglob("*")] if file.is_file())


def size_of(path: Path) -> int:
    """The bytes of a file, or of all those in a folder."""
    return sum(file.stat().st_size for file in _files_in(path))


def free_bytes(path: Path) -> int:
    """Return the room on the disk that a path lies on, or will lie on once it is made."""
    existing = next(folder for folder in (path, *path.resolve().parents) if folder.exists())
    return shutil.disk_usage(existing).free


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """A cached file or folder. `make` writes it again unless it is just as it was left."""
    seal = path.with_name(f"{path.name}.seal")

    def content() -> bytes:
        files = (file for file in _files_in(path) if "__pycache__" not in file.parts)
        return digest(list(map(_content_digest, files))).encode()

    if not (seal.exists() and seal.read_bytes() == content()):
        with replacing(path) as temporary:
            make(temporary)
        write_text(seal, content().decode())
    return path
