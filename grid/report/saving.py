"""Putting a report's files into its space's folder, with nothing of the user's lost."""

import hashlib
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from mmt.errors import Damaged
from mmt.support.console import listed, say
from mmt.support.files import read_versioned, replacing, write_json

FORMAT = 1
RECORD = "written.json"  # the hashes of the files as we wrote them, which tell an edit
EARLIER = "earlier"  # a folder of files that had to make way
READ_BY_COMMANDS = ("results.csv", "verdicts.json", "report.html")  # so they must be up to date
PATTERNS = (*READ_BY_COMMANDS, "methods.txt", "paper.tex", "tables/*", "figures/*")
Hashes = dict[str, list[str]]  # by a file's path in the folder


def save_report(folder: Path, files: Mapping[str, bytes], keeps_last: bool = False) -> None:
    """Write the files, and remove those that we wrote before and no longer make.

    A file that the user has edited stays, and ours goes beside it. With `keeps_last`, the last
    report is copied into `earlier/` first.
    """
    written = _read_record(folder)
    foreign = [
        name
        for name, content in files.items()
        if _hash_of_file(folder / name) not in [None, _hash(content), *written.get(name, [])]
    ]
    # Earlier releases kept no record, so their files cannot be told from edited ones.
    edited = [name for name in foreign if written and name not in READ_BY_COMMANDS]
    displaced = [name for name in foreign if name not in edited]
    _keep_copies(folder, list(read_report(folder)) if keeps_last else displaced)

    placed = {_beside(name) if name in edited else name: files[name] for name in files}
    for name in map(_beside, edited):
        if _hash_of_file(folder / name) not in [None, *written.get(name, [])]:
            _keep_copies(folder, [name])
    hashes = {name: [_hash(content)] for name, content in placed.items()}
    # Until the last file is in place, each may be the old or the new one.
    either = {name: written.get(name, []) + hashes.get(name, []) for name in written | hashes}
    _write_record(folder, either)
    write_files(folder, placed)
    for name in written.keys() - placed.keys():
        if _hash_of_file(folder / name) in written[name]:
            (folder / name).unlink()
    _write_record(folder, hashes)
    for name in edited:
        say(f"{folder / name} was edited, so it is kept. The new one is {_beside(name)}.")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)


def read_report(folder: Path) -> dict[str, bytes]:
    """Return the report's files as they stand in the folder."""
    paths = [path for pattern in PATTERNS for path in folder.glob(pattern) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _keep_copies(folder: Path, names: list[str]) -> None:
    present = [name for name in dict.fromkeys(names) if (folder / name).is_file()]
    if not present:
        return
    kept = folder / EARLIER / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6}"
    for name in present:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, kept / name)
    what = listed(present) if len(present) <= len(READ_BY_COMMANDS) else "report"
    say(f"A copy of the earlier {what} is in {kept}")


def _beside(name: str) -> str:
    """Turn `paper.tex` into `paper.new.tex`."""
    stem, _, suffix = name.rpartition(".")
    return f"{stem}.new.{suffix}"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _hash_of_file(path: Path) -> str | None:
    return _hash(path.read_bytes()) if path.is_file() else None


def _read_record(folder: Path) -> Hashes:
    try:
        files = read_versioned(folder / RECORD, FORMAT).get("files", {})
    except (FileNotFoundError, Damaged):
        return {}
    # The folder may come from somebody else, and its record must not reach outside it.
    return {
        name: hashes
        for name, hashes in files.items()
        if not Path(name).is_absolute() and ".." not in Path(name).parts
    }


def _write_record(folder: Path, hashes: Hashes) -> None:
    write_json(folder / RECORD, {"format": FORMAT, "files": hashes})
