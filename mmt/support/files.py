"""Whole-or-nothing writes, content hashes and the user's cache."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from mmt.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
        if temporary.is_dir() and path.exists():
            shutil.rmtree(path)
        temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            disk = next(folder for folder in path.resolve().parents if folder.is_mount())
            cause = f"{error.strerror} (the disk mounted at {disk})"
            raise OSError(error.errno, cause, str(path)) from None
        raise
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


def read_versioned(path: Path, newest: int) -> Any:
    try:
        stored = read_json(path)
    except ValueError:
        raise InputError(f"{path} is damaged: it is not whole JSON.") from None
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
    if not memo.exists():
        with path.open("rb") as file:
            write_text(memo, hashlib.file_digest(file, "sha256").hexdigest()[:16])
    return memo.read_text()
