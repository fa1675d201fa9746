"""Finds and reads photos by name in a folder, a zip file, a tar file or Parquet tables.

Each of those is an `Archive` here, and each file in it a `Member`. So a corpus's photos can be used
as they were downloaded, and an image list may leave out their folders and extensions.

An image list is the file that names the image of each sentence. `photo_sources` searches these
archives for those names.
"""

import io
import lzma
import os
import re
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from mmt.data.cache import stamp
from mmt.data.names import PHOTO_TYPES
from mmt.data.readers.embedded import EmbeddedPhotos
from mmt.data.text import composed
from mmt.errors import InputError
from mmt.support.console import say
from mmt.support.files import cache_folder

PROGRESS_BYTES = 2**30  # unpacking reports its progress each time that it has written this much
READ_BYTES = 2**20
ZIP_SIGNATURE = b"PK"
PADDED_NUMBER = re.compile(r"(?:^|[/_])0+(\d+)$")
# What the standard library raises for a damaged archive.
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
# What it raises for one that has a password, or a field out of range.
UNSUPPORTED = (RuntimeError, ValueError, OverflowError)


class Member(NamedTuple):
    """One file in an archive."""

    name: str  # its path within the archive
    read: Callable[[], bytes]


def _normalized(name: str) -> str:
    """Spell a path in one way, whether it was written on Windows, macOS or Linux."""
    with_slashes = name.replace("\\", "/")
    return composed(with_slashes).removeprefix("./")


def _without_photo_extension(name: str) -> str:
    """Remove an extension such as `.jpg`. Any other dot belongs to the name, and stays."""
    stem, _, extension = name.rpartition(".")
    return stem if extension.lower() in PHOTO_TYPES else name


class Archive(ABC):
    """A place that holds photos. It is listed once, when a photo is first looked for."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def members(self) -> Iterable[Member]:
        """List all the files in the archive."""

    def version(self, names: list[str]) -> list[Any]:
        """Return a cache key that changes whenever one of these photos does.

        For an archive that is one file, that file's size and times serve for all its photos.
        """
        return stamp(self.path)

    def find(self, name: str) -> list[Member]:
        """Return the files that a name from an image list may mean, which may be none or several.

        An exact path wins. Otherwise the name may lack the file's folders or extension, or be its
        number without the leading zeros.
        """
        name = _normalized(name)
        if name in self._by_path:
            return [self._by_path[name]]
        return self._by_other_name.get(name) or self._by_number.get(name, [])

    @cached_property
    def _by_path(self) -> dict[str, Member]:
        """Return each file by its path. Of two with one path, the later replaces the earlier."""
        return {_normalized(member.name): member for member in self.members()}

    @cached_property
    def _by_other_name(self) -> dict[str, list[Member]]:
        """Return the files by every other name that an image list may give them.

        `a/b.jpg` is also found as `b.jpg`, `a/b` and `b`, and as `photos.zip/a/b.jpg` if
        that is the archive's name.
        """
        members_by_name = defaultdict(list)
        for path, member in self._by_path.items():
            for spelling in {path, _without_photo_extension(path)}:
                parts = [self.path.name, *spelling.split("/")]
                for start in range(len(parts)):
                    members_by_name["/".join(parts[start:])].append(member)
        return members_by_name

    @cached_property
    def _by_number(self) -> dict[str, list[Member]]:
        """Return the files by their number, without its leading zeros.

        COCO's tables say 139 for 000000000139.jpg and COCO_val2014_000000000139.jpg.
        """
        members_by_number = defaultdict(list)
        for path, member in self._by_path.items():
            match = PADDED_NUMBER.search(_without_photo_extension(path))
            if match:
                members_by_number[match[1]].append(member)
        return members_by_number


class Folder(Archive):
    """Photos that lie as plain files in a folder and its subfolders."""

    def members(self) -> Iterator[Member]:
        """List every file below the folder, under its path from there."""
        for folder, _, file_names in os.walk(self.path):
            for file_name in sorted(file_names):
                path = Path(folder, file_name)
                yield Member(path.relative_to(self.path).as_posix(), path.read_bytes)

    def find(self, name: str) -> list[Member]:
        """Find files as `Archive.find` does. A name that is a path needs no listing first."""
        path = self.path / name
        # For a name that is too long, this gives False where `Path.is_file` raises an error.
        if os.path.isfile(path):  # noqa: PTH113
            return [Member(name, path.read_bytes)]
        return super().find(name)

    def version(self, names: list[str]) -> list[Any]:
        """Return a stamp of each photo's own file, since editing one does not touch the folder."""
        stamps = []
        for name in names:
            for member in self.find(name):
                path = self.path / member.name
                if path.exists():
                    stamps.append(stamp(path))
        return stamps


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turn a failure to unpack an archive into a message that names it."""
    try:
        yield
    except (*DAMAGE, *UNSUPPORTED, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise  # this is about a file itself, such as its permissions, and names it already
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"Cannot read {path} as a whole zip or tar: {cause}") from None


class Zip(Archive):
    """Photos in a zip file, each of which is unpacked when it is read."""

    def members(self) -> list[Member]:
        """List the entries of the zip file, which stays open so that they can be read later."""
        with _reporting_damage(self.path):
            archive = zipfile.ZipFile(self.path)

        def read(entry: zipfile.ZipInfo) -> bytes:
            with _reporting_damage(self.path):
                return archive.read(entry)

        return [Member(entry.filename, partial(read, entry)) for entry in archive.infolist()]


class _InOneFile(Archive):
    """Photos that are each a span of bytes in one open file, which threads may read at once."""

    def _keep_open(self, file: IO[bytes]) -> IO[bytes]:
        """Have a file closed when this archive is no longer in use, and return the file."""
        weakref.finalize(self, file.close)
        return file

    def _copy_to_temporary_file(self, photos: Iterable[tuple[str, bytes]]) -> list[Member]:
        """Copy photos that can be read only in order, so that they can be read in any order.

        The copy lies on the cache's disk, and goes when the process ends.
        """
        cache_folder().mkdir(parents=True, exist_ok=True)
        file = self._keep_open(tempfile.TemporaryFile(dir=cache_folder()))  # noqa: SIM115
        members = []
        for name, data in photos:
            start = file.tell()
            size = file.write(data)
            members.append(_span_of_file(name, file, start, size))
            if start // PROGRESS_BYTES < (start + size) // PROGRESS_BYTES:
                say(f"Unpacking {self.path.name}: {len(members):,} photos so far")
        file.flush()
        return members


def _span_of_file(name: str, file: IO[bytes], start: int, size: int) -> Member:
    """Return a member that reads these bytes without moving the position that threads share."""
    return Member(name, partial(os.pread, file.fileno(), size, start))


class Tar(_InOneFile):
    """Photos in a tar file. A plain one is read in place, and a compressed one is unpacked once."""

    def members(self) -> list[Member]:
        """List the plain files and the hard links of the tar file, each ready to be read."""
        with _reporting_damage(self.path), tarfile.open(self.path) as archive:
            is_compressed = not isinstance(archive.fileobj, io.BufferedReader)
            members = self._unpack(archive) if is_compressed else self._list_in_place(archive)
            return members + _hard_links(archive, members)

    def _unpack(self, archive: tarfile.TarFile) -> list[Member]:
        """Copy the files out of a compressed tar file, which allows no reading at an offset."""
        members = self._copy_to_temporary_file(_files_in_tar(archive))
        stream: Any = archive.fileobj
        while stream.read(READ_BYTES):  # the checksum comes last, and reading it checks it
            pass
        return members

    def _list_in_place(self, archive: tarfile.TarFile) -> list[Member]:
        """List the files of an uncompressed tar file, each as a span of that file's bytes."""
        file = self._keep_open(self.path.open("rb"))
        members = []
        for entry in archive:
            if entry.isfile():
                members.append(_span_of_file(entry.name, file, entry.offset_data, entry.size))
        return members


def _files_in_tar(archive: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each plain file, in the archive's order."""
    for entry in archive:
        file = archive.extractfile(entry) if entry.isfile() else None
        if file:
            yield entry.name, file.read()


def _hard_links(archive: tarfile.TarFile, files: list[Member]) -> list[Member]:
    """Return a member for each hard link in a tar file, which reads the file that it points to."""
    file_by_name = {member.name: member for member in files}
    links = []
    for entry in archive:
        if entry.islnk() and entry.linkname in file_by_name:
            links.append(Member(entry.name, file_by_name[entry.linkname].read))
    return links


class InTables(_InOneFile):
    """Photos that lie inside the corpus's own Parquet files."""

    def __init__(self, photos: EmbeddedPhotos) -> None:
        first_table = next(iter(photos.columns))
        super().__init__(first_table)
        self.photos = photos

    def members(self) -> list[Member]:
        """Copy each distinct photo out of the tables, since Parquet is read only in order here."""
        return self._copy_to_temporary_file(self.photos.distinct())

    def version(self, names: list[str]) -> list[Any]:
        """Return a cache key that changes whenever any table with photos does."""
        return [[stamp(path), column] for path, column in self.photos.columns.items()]


def archive_at(path: Path) -> Archive:
    """Return the folder, zip file or tar file at this path as an archive."""
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise InputError(f"The folder or archive of photos {path} does not exist.")
    with path.open("rb") as file:
        starts_like_zip = file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
    if starts_like_zip or path.suffix.lower() == ".zip":
        return Zip(path)
    return Tar(path)
