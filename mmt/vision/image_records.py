"""Reads and writes the records that `mmt features` keeps beside the features that it extracts.

Each file of features has an `ImageRecord`, which names the photo behind each row. With it a line
finds its row by name, even after the corpus was reordered, and a changed photo is noticed. Each
folder of features has an `extraction.json`, which names the network and says how far each file is.

Features are the numbers that a vision network gives for a photo. An image list names the photo of
each sentence, perhaps with a box to crop it to. `extraction` writes the records, and `row_order`
reads them.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Self

from pydantic import TypeAdapter, ValidationError

from mmt.errors import damaged
from mmt.support.files import digest, read_versioned, write_json

FORMAT = 1
EXTRACTION = "extraction.json"
EXTRACT_AGAIN = "Run `mmt features` again."


@dataclass(frozen=True)
class ImageRecord:
    """The images that one file of features was made from. The fields' names are those on disk."""

    images: list[str]  # each row's name, with any box
    photos: list[str]  # the hash of each row's photo
    places: list[str]  # the folders or archives that the photos lay in
    features: str = ""  # the hash of the file of features, once it is finished
    warnings: list[str] = field(default_factory=list)  # from its extraction

    @classmethod
    def beside(cls, features: Path) -> Self | None:
        """Read the record that lies beside a file of features. Return None if there is none.

        A damaged record is refused, since its rows could no longer be matched to their images.
        """
        path = record_path(features)
        if not path.exists():
            return None
        stored = read_versioned(path, FORMAT, EXTRACT_AGAIN)
        try:
            record = TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            raise damaged(path, EXTRACT_AGAIN) from None
        if not record.images or len(record.images) != len(record.photos):
            raise damaged(path, EXTRACT_AGAIN)
        return record

    def write_beside(self, features: Path) -> None:
        """Store this record next to a file of features, where `beside` will find it."""
        write_json(record_path(features), {"format": FORMAT} | asdict(self))

    def changed(self, hashes: list[str]) -> list[str]:
        """Return the images whose photo has changed, given the present hash of each row's photo.

        A photo that is gone has an empty hash, and does not count as changed.
        """
        changed_images = []
        for image, recorded_hash, present_hash in zip(
            self.images, self.photos, hashes, strict=True
        ):
            if present_hash and present_hash != recorded_hash:
                changed_images.append(image)
        return list(dict.fromkeys(changed_images))


def record_path(features: Path) -> Path:
    """Return where the `ImageRecord` of a file of features lies."""
    return features.with_name(f"{features.name}.images.json")


def names_digest(names: list[str]) -> str:
    """Return the hash by which `extraction.json` recognises an image list and its order.

    Only the file names are hashed, so the photos may move to another folder.
    """
    return digest([PurePath(name).name for name in names])


def read_extraction(folder: Path) -> dict | None:
    """Return a folder's `extraction.json`, or None if `mmt features` did not make its features.

    Its "origin" names the network and the weights. Its "files" says how many rows of each are done.
    """
    path = folder / EXTRACTION
    if not path.exists():
        return None
    remedy = f"Copy it again, or move {folder} away and run `mmt features` again."
    return read_versioned(path, FORMAT, remedy)
