"""Corpora that are downloaded into the user's cache: Multi30k's text, and `--data hf:NAME`."""

import os
import re
from pathlib import Path
from typing import Any

from mmt.errors import InputError
from mmt.support import hub
from mmt.support.console import say, track
from mmt.support.files import cache_folder, read_json, write_json
from mmt.support.locks import locked

COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
URL = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}/"
CHECKSUMS = Path(__file__).with_name("multi30k.txt")


def multi30k_folder() -> Path:
    """Return the data folder that Multi30k is downloaded into."""
    return cache_folder() / f"multi30k-{COMMIT[:7]}"


def fetch_multi30k(checksums: Path | None = None) -> Path:
    """Download what is missing of Multi30k's text, from the mirror in `MMT_MULTI30K_URL` if any."""
    import pooch

    root = multi30k_folder()
    url = os.environ.get("MMT_MULTI30K_URL", URL).rstrip("/") + "/"
    files = pooch.create(root, url)
    files.load_registry(checksums or CHECKSUMS)
    pooch.get_logger().setLevel("ERROR")
    if not root.exists():
        say(f"Downloading Multi30k's text (for non-commercial research) to {root}")
    for name in track(list(files.registry), "Downloading"):
        try:
            files.fetch(name)
        except (OSError, ValueError) as error:
            differs = isinstance(error, ValueError) and "hash" in str(error)
            cause = "its checksum differs from the pinned one" if differs else type(error).__name__
            raise InputError(
                f"Cannot download {url}{name}: {cause}. Pass --data with a local copy of "
                "github.com/multi30k/dataset."
            ) from None
    return root


PREFIX = "hf:"
PART = r"\w[\w.-]*"
NAME = re.compile(rf"({PART}(?:/{PART})?)((?:/{PART})*)(?:@(\w[\w./-]*))?")
RECORD = ".downloaded.json"


def check_data(given: str | Path | None) -> None:
    """Refuse a mistyped folder. Commands ask this before their slow imports."""
    if given and not str(given).startswith(PREFIX) and not Path(given).expanduser().is_dir():
        raise InputError(f"The data folder {Path(given).expanduser().resolve()} does not exist.")


def located(data: str | Path) -> Path:
    """The folder that a user means."""
    check_data(data)
    if not str(data).startswith(PREFIX) or Path(data).exists():
        return Path(data)
    match = NAME.fullmatch(str(data).removeprefix(PREFIX).rstrip("/"))
    if not match:
        raise InputError(f"Write '{data}' as hf:OWNER/NAME, then any /FOLDER and @REVISION.")
    root = cache_folder() / "hub" / match[0].replace("/", "--")
    with locked(root.with_name(f"{root.name}.lock")):
        _update(root, match[1], match[2].lstrip("/"), match[3])
    say(f"{data} lies in {root / match[2].lstrip('/')}")
    return root / match[2].lstrip("/")


def _update(root: Path, name: str, folder: str, revision: str | None) -> None:
    """What the user has added, such as `corpus.yaml` and features, stays."""
    record = _record(root)
    whole = {file for file, size in record["sizes"].items() if _size(root / file) == size}
    is_whole = bool(record["commit"]) and whole == record["sizes"].keys()
    try:
        commit, files = hub.dataset_files(name, revision)
    except InputError as error:
        if not is_whole:
            raise
        return say(f"{error}\nThe copy from commit {record['commit'][:7]} is used.")
    if is_whole and commit == record["commit"]:
        return None
    files = [file for file in files if Path(file).is_relative_to(folder)]
    if not files:
        raise InputError(f"The data set '{name}' has no files in '{folder or '.'}'.")
    # Until all have come, the record names no commit, so a part is never taken for the whole.
    write_json(root / RECORD, {"commit": "", "sizes": dict.fromkeys(files) | record["sizes"]})
    for file in record["sizes"]:
        if file not in files or (record["sizes"][file] and file not in whole):
            (root / file).unlink(missing_ok=True)
    say(f"Downloading {name} at commit {commit[:7]}")
    for file in track(files, "Downloading"):
        hub.download_dataset_file(name, commit, file, root)
    write_json(root / RECORD, {"commit": commit, "sizes": {f: _size(root / f) for f in files}})
    return None


def _record(root: Path) -> dict[str, Any]:
    try:
        return read_json(root / RECORD)
    except (FileNotFoundError, ValueError):
        return {"commit": "", "sizes": {}}


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else -1


def data_root(given: Path | None) -> Path:
    """The folder that `--data` means."""
    return located(given) if given else fetch_multi30k()
