"""The places that hold photos: a folder, a zip, a tar, or Parquet files."""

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

SPOKEN_BYTES = 2**30
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
UNSUPPORTED = (RuntimeError, ValueError, OverflowError)  # a password, or a field out of range


class Member(NamedTuple):
    name: str  # its path within the archive
    read: Callable[[], bytes]


def _plain(name: str) -> str:
    return composed(name.replace("\\", "/")).removeprefix("./")


def _without_type(name: str) -> str:
    stem, _, ending = name.rpartition(".")
    return stem if ending.lower() in PHOTO_TYPES else name


class Archive(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def members(self) -> Iterable[Member]: ...

    def version(self, names: list[str]) -> list[Any]:
        """Changes whenever one of these photos does."""
        return stamp(self.path)

    @cached_property
    def _by_path(self) -> dict[str, Member]:
        """Of two with one path, the later replaced the earlier."""
        return {_plain(member.name): member for member in self.members()}

    @cached_property
    def _by_ending(self) -> dict[str, list[Member]]:
        """`a/b.jpg` is also found as `b.jpg`, `a/b` and `b`, and under the archive's own name."""
        found = defaultdict(list)
        for path, member in self._by_path.items():
            for spelling in {path, _without_type(path)}:
                parts = [self.path.name, *spelling.split("/")]
                for start in range(len(parts)):
                    found["/".join(parts[start:])].append(member)
        return found

    def find(self, name: str) -> list[Member]:
        """The one of just that path or else, in any subfolder, those of that name or id."""
        name = _plain(name)
        if name in self._by_path:
            return [self._by_path[name]]
        return self._by_ending.get(name) or self._by_number.get(name, [])

    @cached_property
    def _by_number(self) -> dict[str, list[Member]]:
        """COCO's tables say 139 for 000000000139.jpg and COCO_val2014_000000000139.jpg."""
        found = defaultdict(list)
        for path, member in self._by_path.items():
            if match := re.search(r"(?:^|[/_])0+(\d+)$", _without_type(path)):
                found[match[1]].append(member)
        return found


class Folder(Archive):
    def members(self) -> Iterator[Member]:
        for folder, _, files in os.walk(self.path):
            for path in (Path(folder, name) for name in sorted(files)):
                yield Member(path.relative_to(self.path).as_posix(), path.read_bytes)

    def find(self, name: str) -> list[Member]:
        path = self.path / name
        # Unlike Path's, this test is false for a name that is too long.
        is_file = os.path.isfile(path)  # noqa: PTH113
        return [Member(name, path.read_bytes)] if is_file else super().find(name)

    def version(self, names: list[str]) -> list[Any]:
        paths = (self.path / member.name for name in names for member in self.find(name))
        return [stamp(path) for path in paths if path.exists()]


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, *UNSUPPORTED, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"Cannot read {path} as a whole zip or tar: {cause}") from None


class Zip(Archive):
    def members(self) -> list[Member]:
        def read(entry: zipfile.ZipInfo) -> bytes:
            with _unpacking(self.path):
                return archive.read(entry)

        with _unpacking(self.path):
            archive = zipfile.ZipFile(self.path)
        return [Member(info.filename, partial(read, info)) for info in archive.infolist()]


class _InOneFile(Archive):
    """Each photo is a span of one file, which threads may read at once."""

    def _kept_open(self, file: IO[bytes]) -> IO[bytes]:
        weakref.finalize(self, file.close)
        return file

    def _spooled(self, photos: Iterable[tuple[str, bytes]]) -> list[Member]:
        """What can be read only in order is copied to a file that goes when the process does."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        file = self._kept_open(tempfile.TemporaryFile(dir=cache_folder()))  # noqa: SIM115
        members = []
        for name, data in photos:
            start = file.tell()
            members.append(_span(name, file, start, file.write(data)))
            if start // SPOKEN_BYTES < file.tell() // SPOKEN_BYTES:
                say(f"Unpacking {self.path.name}: {len(members):,} photos so far")
        file.flush()
        return members


def _span(name: str, file: IO[bytes], start: int, size: int) -> Member:
    return Member(name, partial(os.pread, file.fileno(), size, start))


class Tar(_InOneFile):
    def members(self) -> list[Member]:
        with _unpacking(self.path), tarfile.open(self.path) as archive:
            stream: Any = archive.fileobj
            if not isinstance(stream, io.BufferedReader):  # it is compressed
                members = self._spooled(_unpacked(archive))
                while stream.read(2**20):  # its checksum comes last
                    pass
            else:
                file = self._kept_open(self.path.open("rb"))
                files = (info for info in archive if info.isfile())
                members = [_span(info.name, file, info.offset_data, info.size) for info in files]
            by_name = {member.name: member for member in members}
            links = (info for info in archive if info.islnk() and info.linkname in by_name)
            return members + [by_name[info.linkname]._replace(name=info.name) for info in links]


def _unpacked(archive: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    for entry in archive:
        if entry.isfile() and (file := archive.extractfile(entry)):
            yield entry.name, file.read()


class InTables(_InOneFile):
    def __init__(self, photos: EmbeddedPhotos) -> None:
        super().__init__(next(iter(photos.columns)))
        self.photos = photos

    def members(self) -> list[Member]:
        return self._spooled(self.photos.distinct())

    def version(self, names: list[str]) -> list[Any]:
        return [[stamp(path), column] for path, column in self.photos.columns.items()]


def archive_at(path: Path) -> Archive:
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise InputError(f"The folder or archive of photos {path} does not exist.")
    with path.open("rb") as file:
        return Zip(path) if file.read(2) == b"PK" or path.suffix.lower() == ".zip" else Tar(path)
