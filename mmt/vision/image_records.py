"""The images that a file of features was made from, so that its rows are found by name."""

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
    images: list[str]  # each row's name, with any box
    photos: list[str]  # the hash of each row's photo
    places: list[str]  # where the photos lay
    features: str = ""  # the hash of the finished file
    warnings: list[str] = field(default_factory=list)  # of its extraction

    @classmethod
    def beside(cls, features: Path) -> Self | None:
        path = record_path(features)
        if not path.exists():
            return None
        stored = read_versioned(path, FORMAT, EXTRACT_AGAIN)
        try:
            record = TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            record = None
        if not record or not 0 < len(record.images) == len(record.photos):
            raise damaged(path, EXTRACT_AGAIN)
        return record

    def write_beside(self, features: Path) -> None:
        write_json(record_path(features), {"format": FORMAT} | asdict(self))

    def changed(self, hashes: list[str]) -> list[str]:
        """The images whose photo now has another hash. One that is gone has not changed."""
        rows = zip(self.images, self.photos, hashes, strict=True)
        return list(dict.fromkeys(name for name, old, new in rows if new and new != old))


def record_path(features: Path) -> Path:
    return features.with_name(f"{features.name}.images.json")


def names_digest(names: list[str]) -> str:
    """All that the first release recorded of an image list."""
    return digest([PurePath(name).name for name in names])


def read_extraction(folder: Path) -> dict | None:
    """The origin of a set of features, and how far each of its files is."""
    remedy = f"Copy it again, or move {folder} away and run `mmt features` again."
    path = folder / EXTRACTION
    return read_versioned(path, FORMAT, remedy) if path.exists() else None
