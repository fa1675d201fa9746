"""Putting a report's files into the experiment's folder, with nothing of the user's lost.

`grid/summary.py` makes the report again at the end of every command, and a user may have edited
`paper.tex` or a table in place since the last one. So `written.json`, the *record*, has the hash of
each file as we wrote it, and a file with any other content is taken to be the user's.
"""

import hashlib
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from mmt.errors import Damaged
from mmt.support.console import listed, say
from mmt.support.files import read_versioned, replacing, write_json

FORMAT = 1
RECORD = "written.json"
EARLIER = "earlier"  # the folder for copies of files that had to make way
# Other commands read these, so they are always replaced, even if the user has edited them.
READ_BY_COMMANDS = ("results.csv", "verdicts.json", "report.html")
PATTERNS = (*READ_BY_COMMANDS, "methods.txt", "paper.tex", "tables/*", "figures/*")
HASH_LENGTH = 16
Hashes = dict[str, list[str]]  # by a file's path in the folder, each content that counts as ours


def save_report(folder: Path, files: Mapping[str, bytes], keeps_last: bool = False) -> None:
    """Write the files, and remove those that we wrote before and no longer make.

    A file that the user has edited stays, and ours goes beside it. The exceptions are
    `READ_BY_COMMANDS` and a folder with no record, where the old file is copied into `earlier/` and
    replaced. With `keeps_last`, the whole of the last report is copied there first. The caller asks
    for that when the last report has trials that the new one lacks.
    """
    written = _read_record(folder)
    edited, to_replace = _files_not_ours(folder, files, written)
    _keep_copies(folder, list(read_report(folder)) if keeps_last else to_replace)

    placed = {}
    for name, content in files.items():
        placed[_name_beside(name) if name in edited else name] = content
    for name in map(_name_beside, edited):
        if not _is_ours_or_absent(folder / name, written.get(name, [])):
            _keep_copies(folder, [name])  # The user has edited the file beside theirs too.
    _replace_files(folder, placed, written)
    for name in edited:
        say(f"{folder / name} was edited, so it is kept. The new one is {_name_beside(name)}.")


def _files_not_ours(
    folder: Path, files: Mapping[str, bytes], written: Hashes
) -> tuple[list[str], list[str]]:
    """Find the files that are in the way of new ones, and whose content we did not write.

    Return those that stay where they are, and then those that are replaced once they are copied.
    """
    edited = []
    to_replace = []
    for name, content in files.items():
        if _is_ours_or_absent(folder / name, [_hash(content), *written.get(name, [])]):
            continue
        # Earlier releases kept no record, so their files cannot be told from edited ones.
        if written and name not in READ_BY_COMMANDS:
            edited.append(name)
        else:
            to_replace.append(name)
    return edited, to_replace


def _replace_files(folder: Path, files: Mapping[str, bytes], written: Hashes) -> None:
    """Write the new files and remove our old ones, so that the record is true at every moment.

    An old file is removed only if the user has not edited it.
    """
    new_hashes = {name: [_hash(content)] for name, content in files.items()}

    # If the command is stopped half-way, each file may have its old or its new content.
    old_or_new = {}
    for name in written | new_hashes:
        old_or_new[name] = written.get(name, []) + new_hashes.get(name, [])
    _write_record(folder, old_or_new)

    write_files(folder, files)
    for name in written.keys() - files.keys():
        if _hash_of_file(folder / name) in written[name]:
            (folder / name).unlink()
    _write_record(folder, new_hashes)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by their paths in a folder. Each appears only once it is whole.

    The copy of the report for MLflow is written with this too, into a temporary folder.
    """
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)


def read_report(folder: Path) -> dict[str, bytes]:
    """Return the report's files as they stand in the folder, by their paths there.

    MLflow is given these files, and `save_report` copies them when it keeps the last report.
    """
    files = {}
    for pattern in PATTERNS:
        for path in folder.glob(pattern):
            if path.is_file():
                files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


def _keep_copies(folder: Path, names: list[str]) -> None:
    """Copy these files into a new folder under `earlier/`, and tell the user where it is."""
    present = [name for name in dict.fromkeys(names) if (folder / name).is_file()]
    if not present:
        return
    # The last part keeps apart two copies that are made within one second.
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6}"
    destination = folder / EARLIER / stamp
    for name in present:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, destination / name)
    copied = listed(present) if len(present) <= len(READ_BY_COMMANDS) else "report"
    say(f"A copy of the earlier {copied} is in {destination}")


def _name_beside(name: str) -> str:
    """Return the name that our file gets beside an edited one: `paper.new.tex` for `paper.tex`."""
    stem, _, suffix = name.rpartition(".")
    return f"{stem}.new.{suffix}"


def _is_ours_or_absent(path: Path, our_hashes: list[str]) -> bool:
    """Return whether a file can be overwritten without losing anything of the user's."""
    present_hash = _hash_of_file(path)
    return present_hash is None or present_hash in our_hashes


def _hash(content: bytes) -> str:
    """Return the short hash by which the record knows a file's content."""
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def _hash_of_file(path: Path) -> str | None:
    """Return the hash of a file's content, or None if there is no such file."""
    return _hash(path.read_bytes()) if path.is_file() else None


def _read_record(folder: Path) -> Hashes:
    """Return the hashes of the files that we last wrote. There are none if the record is lost."""
    try:
        recorded = read_versioned(folder / RECORD, FORMAT).get("files", {})
    except (FileNotFoundError, Damaged):
        return {}
    # The folder may come from somebody else, and its record must not reach outside it.
    hashes = {}
    for name in recorded:
        is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if is_inside:
            hashes[name] = recorded[name]
    return hashes


def _write_record(folder: Path, hashes: Hashes) -> None:
    """Save the hashes by which the next command will tell our files from edited ones."""
    write_json(folder / RECORD, {"format": FORMAT, "files": hashes})
