"""Downloads one large file, so that a cut connection costs only what had not yet arrived.

`vision.flickr30k` fetches its archive of photos with this. The Hugging Face hub's own client would
not do, since it discards a partial file when its process ends.
"""

import hashlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests

from mmt.errors import InputError
from mmt.support.console import Pace, disk_size, say
from mmt.support.files import naming_a_full_disk

CHUNK_BYTES = 2**16  # a cut loses the chunk that was arriving
SILENCE_SECONDS = 60


@dataclass(frozen=True)
class RemoteFile:
    """A file on a server, with what it must be once it has arrived."""

    url: str
    size: int  # in bytes
    sha256: str


def bytes_left(remote: RemoteFile, path: Path) -> int:
    """Return how much of a download to `path` has still to come."""
    return max(0, remote.size - _size(_partial(path)))


def download(remote: RemoteFile, path: Path) -> None:
    """Download a file, going on from any earlier try, and check its checksum.

    `path` appears only once the check has passed. A corrupt download is removed and refused.
    """
    partial = _partial(path)
    if _size(partial):
        say(f"Going on from the {disk_size(_size(partial))} that came before.")
    _receive_all(remote, partial)

    say(f"Checking {path.name}")
    with partial.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum != remote.sha256:
        partial.unlink()  # nothing tells which of its bytes are wrong
        raise InputError(
            f"{path.name} arrived corrupt: its checksum is not the published one. That copy was "
            "removed, and nothing else was changed. Run the same command to download it again."
        )
    partial.replace(path)


def _receive_all(remote: RemoteFile, partial: Path) -> None:
    """Fill the partial file, asking for the rest again after each cut connection.

    Give up with an InputError as soon as one request brings nothing new.
    """
    pace = Pace("Downloading", remote.size, already=_size(partial), shown=disk_size)
    while _size(partial) < remote.size:
        size_before = _size(partial)
        try:
            _receive_rest(remote, partial, pace)
            cause = "the server ended its reply early"
        except requests.RequestException as error:
            cause = _cause(error)
        if _size(partial) <= size_before:
            raise InputError(
                f"The download of {remote.url} stopped at {disk_size(_size(partial))} of "
                f"{disk_size(remote.size)}, because {cause}. What arrived is kept. Run the same "
                "command to go on."
            )


def _receive_rest(remote: RemoteFile, partial: Path, pace: Pace) -> None:
    """Make one request, and write what it brings into its place in the file."""
    partial.touch()
    headers = {"Range": f"bytes={_size(partial)}-", "Accept-Encoding": "identity"}
    with requests.get(remote.url, headers=headers, stream=True, timeout=SILENCE_SECONDS) as reply:
        reply.raise_for_status()
        # A server may ignore the range, and send the file from its start.
        sends_only_the_rest = reply.status_code == HTTPStatus.PARTIAL_CONTENT
        start = _size(partial) if sends_only_the_rest else 0
        with naming_a_full_disk(partial), partial.open("r+b") as file:
            file.seek(start)
            for chunk in reply.iter_content(CHUNK_BYTES):
                file.write(chunk)
                pace.reach(file.tell())
                if file.tell() > remote.size:
                    break  # it is another file, which the checksum will show


def _cause(error: requests.RequestException) -> str:
    """Say why a request failed, in words that can follow "because"."""
    if error.response is not None:
        return f"the server answered with status {error.response.status_code}"
    return "the connection was lost"


def _partial(path: Path) -> Path:
    """Return where a download lies until it is complete and checked."""
    return path.with_name(f"{path.name}.partial")


def _size(path: Path) -> int:
    """Return how many bytes a file has, or 0 if it does not exist yet."""
    return path.stat().st_size if path.exists() else 0
