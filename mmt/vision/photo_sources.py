"""Each line's photo, wherever the photos lie."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image

from mmt.data.cache import remembered
from mmt.data.names import Box, box_of, image_name, with_box
from mmt.data.readers.embedded import content_hash
from mmt.errors import InputError
from mmt.support.console import track
from mmt.vision.archives import Archive, Folder, Member, archive_at
from mmt.vision.deep_grey import was_misread

HASH_REVISION = 2  # of `_photo_hash`, whose results are cached
USUAL_PLACES = ("images", "photos", "*-images", "*.images")
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class PhotoSource:
    def __init__(self, archives: list[Archive]) -> None:
        self.archives, self._finding = archives, Lock()

    @classmethod
    def at(cls, places: Sequence[Path]) -> "PhotoSource":
        return cls([archive_at(place.expanduser().resolve()) for place in places])

    def __bool__(self) -> bool:
        return bool(self.archives)

    def __str__(self) -> str:
        return ", ".join(str(archive.path) for archive in self.archives)

    def photos(self, lines: list[str]) -> list["Photo"]:
        """For the lines of an image list. A fault of a whole archive is raised here, once."""
        self.find(image_name(lines[0]))
        return [Photo(image_name(line), box_of(line), self) for line in lines]

    def find(self, name: str) -> list[tuple[Archive, Member]]:
        with self._finding:  # the first look into an archive lists it
            return [(archive, member) for archive in self.archives for member in archive.find(name)]

    def read(self, name: str) -> bytes:
        found = self.find(name)
        if not found:
            raise FileNotFoundError(name)
        data = found[0][1].read()
        if other := next((match for match in found[1:] if match[1].read() != data), None):
            first, second = (archive.path / member.name for archive, member in (found[0], other))
            raise InputError(
                f"'{name}' could be {first} or {second}, which differ. Give the image names their "
                "folder and ending, or remove one."
            )
        return data

    def file(self, name: str) -> Path | None:
        """Return the photo's own file, or None if it is packed in an archive or a table."""
        matches = self.find(name)
        if len(matches) != 1:
            self.read(name)  # refuses a name that fits no photo, or several that differ
        archive, member = matches[0]
        return archive.path / member.name if isinstance(archive, Folder) else None

    def hashes(self, names: list[str]) -> list[str]:
        """Of each photo's content; empty if it cannot be read."""
        key = [HASH_REVISION, names, [archive.version(names) for archive in self.archives]]
        return remembered("photo-hashes", key, lambda: photo_hashes(self.photos(names)))


@dataclass(frozen=True)
class Photo:
    """It stands wherever a photo's `Path` may."""

    name: str
    box: Box | None
    photo_source: PhotoSource

    def __str__(self) -> str:
        return str(self.photo_source.archives[0].path / self.name)

    @property
    def file(self) -> Path | None:
        """Return the file of the whole photo, without any box, or None if it is packed."""
        return self.photo_source.file(self.name)

    def read_bytes(self) -> bytes:
        return self.photo_source.read(self.name)


AnyPhoto = Photo | Path


def shown_name(photo: AnyPhoto) -> str:
    """As `image_names.shown` gives it for the photo's line."""
    return with_box(photo.name, photo.box) if isinstance(photo, Photo) else photo.name


def photo_hashes(photos: Sequence[AnyPhoto]) -> list[str]:
    found = dict.fromkeys(map(str, photos), "")
    for photo in track(list({str(entry): entry for entry in photos}.values()), "Reading photos"):
        try:
            found[str(photo)] = _photo_hash(photo.read_bytes())
        except (OSError, InputError):
            continue
    return [found[str(photo)] for photo in photos]


def _photo_hash(data: bytes) -> str:
    """Hash a photo's content, and how it is read where an earlier release read it otherwise.

    So what was made from a transparent photo on another ground, or from deep grey levels on
    another scale, counts as made from another photo.
    """
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        photo = Image.open(io.BytesIO(data))
        if was_misread(photo):
            return content_hash(data + b"scaled")
        if photo.has_transparency_data and np.asarray(photo.convert("RGBA"))[..., 3].min() < 255:
            return content_hash(data + b"white")
    return content_hash(data)


def usual_places(root: Path) -> list[Path]:
    """Where a corpus that does not name its photos has them. An unpacked archive is passed over."""
    folders = [path for name in USUAL_PLACES for path in sorted(root.glob(name)) if path.is_dir()]
    packed = (root.glob(name + ending) for name in USUAL_PLACES for ending in ARCHIVES)
    return folders or [path for paths in packed for path in sorted(paths)]
