"""Writes files whole or not at all, hashes values and files, and finds the user's cache.

A training run may be killed at any moment, and other processes read its folder meanwhile. So
everything is written under a temporary name, and renamed once it is complete.
"""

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

DIGEST_LENGTH = 16  # hexadecimal digits. Ids are made of these hashes, so this must not change
FULL_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """If the block fails for lack of room, make its error name the disk and the file at `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in FULL_DISK_ERRORS:
            raise
        mount_point = next(folder for folder in path.resolve().parents if folder.is_mount())
        cause = f"{os.strerror(error.errno)} (the disk mounted at {mount_point})"
        raise OSError(error.errno, cause, str(path)) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder. It becomes `path` if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        with naming_a_full_disk(path):
            yield temporary
            if temporary.is_dir() and path.exists():  # renaming cannot replace a full folder
                shutil.rmtree(path)
            temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8, whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write a value as readable JSON, whole or not at all."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def read_versioned(path: Path, newest: int, remedy: str = "It is not whole JSON.") -> Any:
    """Read a stored JSON object. Refuse one that is damaged, or of a format after `newest`.

    An object without the key "format" has format 1. `remedy` ends the message about damage.
    """
    try:
        stored = read_json(path)
    except ValueError:
        raise damaged(path, remedy) from None
    if not isinstance(stored, dict):
        raise damaged(path, remedy)
    check_format(path, stored.get("format", 1), newest)
    return stored


def check_format(path: Path, version: int, newest: int) -> None:
    """Refuse a file of a newer format than this program knows, since it might misread that."""
    if version > newest:
        raise InputError(f"{path} was written by a newer mmt-grid. Upgrade to open it.")


def digest(value: Any) -> str:
    """Return a short hash of anything that JSON can hold. The order of keys does not matter.

    The ids of stored results and the names of cached files are made with this.
    """
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def cache_folder() -> Path:
    """Return the folder for downloads, and for whatever else can be made again if it is lost."""
    return Path(os.environ.get("MMT_CACHE") or platformdirs.user_cache_dir("mmt-grid"))


def file_digest(path: Path) -> str:
    """Return the hash of a file's content.

    Features take gigabytes, so the cache keeps the hash until the file is touched.
    """
    status = path.stat()
    version = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    cache_entry = cache_folder() / "digests" / digest(version)
    if cache_entry.exists():
        cached_hash = cache_entry.read_text(errors="replace")
        is_intact = re.fullmatch("[0-9a-f]+", cached_hash) and len(cached_hash) == DIGEST_LENGTH
        if is_intact:
            return cached_hash
    content_hash = _content_digest(path)
    write_text(cache_entry, content_hash)
    return content_hash


def _content_digest(path: Path) -> str:
    """Hash a file by reading all of it, without the cache that `file_digest` keeps."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _files_in(path: Path) -> list[Path]:
    """Return all the files under a folder or, if the path is a file, that file alone."""
    entries = [path, *path.rglob("*")]
    return sorted(entry for entry in entries if entry.is_file())


def size_of(path: Path) -> int:
    """Return the bytes of a file, or of all those in a folder."""
    return sum(file.stat().st_size for file in _files_in(path))


def free_bytes(path: Path) -> int:
    """Return the room on the disk that a path lies on, or will lie on once it is made."""
    nearest_first = [path, *path.resolve().parents]
    existing = next(folder for folder in nearest_first if folder.exists())
    return shutil.disk_usage(existing).free


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """Return the path of a cached file or folder, after `make` has written it if need be.

    A file `NAME.seal` beside the path holds the hash of what was written. If the content no longer
    matches that hash, because it was edited or cut short, `make` writes it again.
    """
    seal = path.with_name(f"{path.name}.seal")
    is_intact = seal.exists() and seal.read_bytes() == _tree_digest(path).encode()
    if not is_intact:
        with replacing(path) as temporary:
            make(temporary)
        write_text(seal, _tree_digest(path))
    return path


def _tree_digest(path: Path) -> str:
    """Hash the content of a file or a folder, without the bytecode that importing it leaves."""
    files = [file for file in _files_in(path) if "__pycache__" not in file.parts]
    return digest([_content_digest(file) for file in files])
