"""Turns the value of `--data` into a local folder, downloading the corpus if need be.

Without `--data`, that is Multi30k's text from a pinned commit. `--data hf:OWNER/NAME` is a data set
on the Hugging Face hub. Both are kept in the user's cache.
"""

import os
import re
from pathlib import Path
from typing import TypedDict

from mmt.errors import InputError
from mmt.support import hub
from mmt.support.console import say, track
from mmt.support.files import cache_folder, read_json, write_json
from mmt.support.locks import locked

COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
URL = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}/"
CHECKSUMS = Path(__file__).with_name("multi30k.txt")

HUB_PREFIX = "hf:"
PATH_PART = r"\w[\w.-]*"
HUB_ADDRESS = re.compile(
    rf"(?P<name>{PATH_PART}(?:/{PATH_PART})?)"
    rf"(?P<folder>(?:/{PATH_PART})*)"
    r"(?:@(?P<revision>\w[\w./-]*))?"
)
RECORD = ".downloaded.json"
ABSENT_SIZE = -1  # the size of a missing file, which equals no size in a record


class _DownloadRecord(TypedDict):
    """What has been downloaded of a data set on the hub. It is kept beside the files."""

    commit: str  # empty until every file has come
    sizes: dict[str, int | None]  # of each file in bytes, or None if it has not come yet


def data_root(typed_path: Path | None) -> Path:
    """Return the folder that `--data` means. If it was not given, that is Multi30k's."""
    return located(typed_path) if typed_path else fetch_multi30k()


def check_data(typed_path: str | Path | None) -> None:
    """Refuse a data folder that does not exist. Commands call this before their slow imports.

    A data set on the hub, or no `--data` at all, passes, since that is downloaded later.
    """
    if not typed_path or str(typed_path).startswith(HUB_PREFIX):
        return
    folder = Path(typed_path).expanduser()
    if not folder.is_dir():
        raise InputError(f"The data folder {folder.resolve()} does not exist.")


def multi30k_folder() -> Path:
    """Return the data folder that Multi30k is downloaded into."""
    return cache_folder() / f"multi30k-{COMMIT[:7]}"


def fetch_multi30k(checksums: Path | None = None) -> Path:
    """Download what is missing of Multi30k's text, and return its folder.

    The text comes from the mirror in `MMT_MULTI30K_URL`, if that is set. `checksums` lists the
    files with their hashes, and by default is the list that ships with this package.
    """
    import pooch

    root = multi30k_folder()
    url = os.environ.get("MMT_MULTI30K_URL", URL).rstrip("/") + "/"
    downloader = pooch.create(root, url)
    downloader.load_registry(checksums or CHECKSUMS)
    pooch.get_logger().setLevel("ERROR")
    if not root.exists():
        say(f"Downloading Multi30k's text (for non-commercial research) to {root}")
    for name in track(list(downloader.registry), "Downloading"):
        try:
            downloader.fetch(name)
        except (OSError, ValueError) as error:
            cause = type(error).__name__
            if isinstance(error, ValueError) and "hash" in str(error):
                cause = "its checksum differs from the pinned one"
            raise InputError(
                f"Cannot download {url}{name}: {cause}. Pass --data with a local copy of "
                "github.com/multi30k/dataset."
            ) from None
    return root


def located(data: str | Path) -> Path:
    """Return a local data folder as it is, or download `hf:OWNER/NAME` and return its folder."""
    check_data(data)
    if not str(data).startswith(HUB_PREFIX) or Path(data).exists():
        return Path(data)

    address = str(data).removeprefix(HUB_PREFIX).rstrip("/")
    match = HUB_ADDRESS.fullmatch(address)
    if not match:
        raise InputError(f"Write '{data}' as hf:OWNER/NAME, then any /FOLDER and @REVISION.")
    folder = match["folder"].lstrip("/")
    root = cache_folder() / "hub" / address.replace("/", "--")
    with locked(root.with_name(f"{root.name}.lock")):
        _update_copy(root, match["name"], folder, match["revision"])
    say(f"{data} lies in {root / folder}")
    return root / folder


def _update_copy(root: Path, name: str, folder: str, revision: str | None) -> None:
    """Bring the copy of a data set in `root` up to date. Offline, a complete copy is used as it is.

    Only the files under the data set's `folder` are downloaded. What the user has added to the
    copy, such as `corpus.yaml` and features, stays.
    """
    record = _read_record(root)
    sizes = record["sizes"]
    intact_files = {file for file, size in sizes.items() if _size(root / file) == size}
    is_complete = bool(record["commit"]) and intact_files == sizes.keys()
    try:
        commit, all_files = hub.dataset_files(name, revision)
    except InputError as error:
        if not is_complete:
            raise
        say(f"{error}\nThe copy from commit {record['commit'][:7]} is used.")
        return
    if is_complete and commit == record["commit"]:
        return

    files = [file for file in all_files if Path(file).is_relative_to(folder)]
    if not files:
        raise InputError(f"The data set '{name}' has no files in '{folder or '.'}'.")
    # Until all have come, the record names no commit, so a part is never taken for the whole.
    write_json(root / RECORD, _DownloadRecord(commit="", sizes=dict.fromkeys(files) | sizes))
    for file, size in sizes.items():
        was_damaged = size and file not in intact_files
        if was_damaged or file not in files:
            (root / file).unlink(missing_ok=True)

    say(f"Downloading {name} at commit {commit[:7]}")
    for file in track(files, "Downloading"):
        hub.download_dataset_file(name, commit, file, root)
    sizes = {file: _size(root / file) for file in files}
    write_json(root / RECORD, _DownloadRecord(commit=commit, sizes=sizes))


def _read_record(root: Path) -> _DownloadRecord:
    """Return the record of a copy. If it is absent or damaged, nothing counts as downloaded."""
    try:
        return read_json(root / RECORD)
    except (FileNotFoundError, ValueError):
        return _DownloadRecord(commit="", sizes={})


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else ABSENT_SIZE
