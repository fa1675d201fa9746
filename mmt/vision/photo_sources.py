"""Finds the photo that each line of an image list names, and hashes photos by their content.

An image list is a file that names the image of each sentence, perhaps with a box to crop it to. A
`PhotoSource` searches the folders and archives that hold a corpus's photos. The hashes tell whether
stored features and translations still belong to the photos that are there now.
"""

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

HASH_REVISION = 2  # raise it when `_photo_hash` changes, since its results are cached
USUAL_PLACES = ("images", "photos", "*-images", "*.images")  # in a data folder
ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
BAD_PHOTO = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)  # what Pillow raises
OPAQUE = 255


class PhotoSource:
    """The folders and archives that hold a corpus's photos. It is false if there are none."""

    def __init__(self, archives: list[Archive]) -> None:
        self.archives = archives
        # The first look into an archive lists it, and only one thread should do that.
        self._finding = Lock()

    @classmethod
    def at(cls, places: Sequence[Path]) -> "PhotoSource":
        """Return the source of the photos in these folders, zip files or tar files."""
        return cls([archive_at(place.expanduser().resolve()) for place in places])

    def __bool__(self) -> bool:
        return bool(self.archives)

    def __str__(self) -> str:
        return ", ".join(str(archive.path) for archive in self.archives)

    def photos(self, lines: list[str]) -> list["Photo"]:
        """Return the photo of each line of an image list, without reading any yet."""
        # One look now reports a damaged archive once, and not again for each of its photos.
        self.find(image_name(lines[0]))
        return [Photo(image_name(line), box_of(line), self) for line in lines]

    def find(self, name: str) -> list[tuple[Archive, Member]]:
        """Return every file that an image's name could mean, each with the archive it is in."""
        matches = []
        with self._finding:
            for archive in self.archives:
                matches += [(archive, member) for member in archive.find(name)]
        return matches

    def read(self, name: str) -> bytes:
        """Return the bytes of a photo. Raise FileNotFoundError if no file has this name.

        A name that fits several files is refused, unless all of them have the same bytes.
        """
        matches = self.find(name)
        if not matches:
            raise FileNotFoundError(name)
        first_archive, first_member = matches[0]
        data = first_member.read()
        for archive, member in matches[1:]:
            if member.read() != data:
                raise InputError(
                    f"'{name}' could be {first_archive.path / first_member.name} or "
                    f"{archive.path / member.name}, which differ. Give the image names their "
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
        """Return `photo_hashes` for these images, cached while their files are unchanged."""
        versions = [archive.version(names) for archive in self.archives]
        cache_key = [HASH_REVISION, names, versions]
        return remembered("photo-hashes", cache_key, lambda: photo_hashes(self.photos(names)))


@dataclass(frozen=True)
class Photo:
    """One photo of a source, with any box to crop it to. It serves wherever a photo's path does."""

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
        """Return the bytes of the whole photo, as `Path.read_bytes` does for a photo's path."""
        return self.photo_source.read(self.name)


AnyPhoto = Photo | Path


def shown_name(photo: AnyPhoto) -> str:
    """Return a photo's name with any box, by which records and messages identify it.

    For a `Photo`, this is what `names.name_and_box` gives for its line of the image list.
    """
    if isinstance(photo, Photo):
        return with_box(photo.name, photo.box)
    return photo.name


def photo_hashes(photos: Sequence[AnyPhoto]) -> list[str]:
    """Return the hash of each photo's content, or "" if it cannot be read. Each is read once."""
    photo_by_path = {str(photo): photo for photo in photos}
    hash_by_path = {}
    for path, photo in track(list(photo_by_path.items()), "Reading photos"):
        try:
            hash_by_path[path] = _photo_hash(photo.read_bytes())
        except (OSError, InputError):
            hash_by_path[path] = ""
    return [hash_by_path[str(photo)] for photo in photos]


def _photo_hash(data: bytes) -> str:
    """Hash a photo's bytes, with a mark added if earlier releases decoded them differently.

    Those releases laid transparent photos on another ground, and scaled deep grey ones in another
    way. With the mark, what they made from such a photo counts as made from another photo.
    """
    with suppress(*BAD_PHOTO):
        photo = Image.open(io.BytesIO(data))
        if was_misread(photo):
            return content_hash(data + b"scaled")
        if _has_transparent_pixels(photo):
            return content_hash(data + b"white")
    return content_hash(data)


def _has_transparent_pixels(photo: Image.Image) -> bool:
    """Say whether any pixel really is transparent. Many photos have an unused alpha channel."""
    if not photo.has_transparency_data:
        return False
    opacity = np.asarray(photo.convert("RGBA"))[..., 3]
    return opacity.min() < OPAQUE


def usual_places(root: Path) -> list[Path]:
    """Return the folders or archives of photos that a data folder has under the usual names.

    If there is a folder, archives are passed over, since it was probably unpacked from them.
    """
    folders = []
    for pattern in USUAL_PLACES:
        folders += [path for path in sorted(root.glob(pattern)) if path.is_dir()]
    if folders:
        return folders

    archives = []
    for pattern in USUAL_PLACES:
        for extension in ARCHIVE_ENDINGS:
            archives += sorted(root.glob(pattern + extension))
    return archives
