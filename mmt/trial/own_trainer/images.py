"""The images that a user's own training program, the *trainer*, finds in its input folder, DATA.

They are features or photos. Either may be the real ones, or a *control*: another sentence's image
(shuffled), or noise. Real images are linked where that is possible, since a corpus has gigabytes.
`job.py` chooses the images of each run, or *trial*, here, and has them written.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from mmt.data.names import first_rows
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.support.console import track
from mmt.support.files import digest
from mmt.support.randomness import stream
from mmt.trial.data_folder import DataFolder, has_any_photo
from mmt.vision.banks import Bank
from mmt.vision.photo_sources import Photo, PhotoSource
from mmt.vision.photos import read_photo
from mmt.vision.same_images import names_by_content
from mmt.vision.sources import FeatureSource, shuffled_rows
from mmt.vision.stored import FeatureFile, map_npy

NOISE_SIDE = 256  # pixels. The real photo's own size would tell the trainer something about it


@dataclass(frozen=True)
class SplitImages(ABC):
    """The image that each line of one split is given."""

    ids: list[str]  # for each line, a name that it shares with the lines of the same image
    fingerprint: Any  # all that decides these images, for the trial's id

    @abstractmethod
    def write(self, folder: Path, name: str, rows: np.ndarray | None = None) -> None:
        """Write them into a DATA folder as the set `name`. `rows` picks and reorders the lines."""


# Features


@dataclass(frozen=True)
class SplitFeatures(SplitImages):
    """One split's features, which a trainer finds in `features/NAME.npy`."""

    load: Callable[[], Bank]
    stored: FeatureFile | None = None  # the user's file, if these are its own rows

    def write(self, folder: Path, name: str, rows: np.ndarray | None = None) -> None:
        """Link to the user's own file if it serves as it is, and otherwise write the rows out."""
        path = folder / "features" / f"{name}.npy"
        path.parent.mkdir(exist_ok=True)
        if rows is None and self.stored and _is_usable_as_it_is(self.stored):
            path.symlink_to(self.stored.path.resolve())
            return
        bank = self.load()
        _write_bank(path, bank if rows is None else bank.taken(rows))


def features_by_split(source: FeatureSource) -> dict[str, SplitImages]:
    """Describe the features of each split that has any. They are read only when written."""
    banks = cache(source.banks)

    def of_split(name: str) -> SplitFeatures:
        return SplitFeatures(
            ids=source.corpus[name].local_image_ids,
            fingerprint=source.fingerprint(name),
            load=lambda: banks()[name],
            stored=None if source.control else source.files[name],
        )

    return {name: of_split(name) for name in source.corpus if source.covers(name)}


def _is_usable_as_it_is(file: FeatureFile) -> bool:
    """Say whether a file is a plain float array with a row for each line, so a link will do."""
    is_rearranged = file.part or file.chosen_rows or file.described
    if file.path.suffix != ".npy" or is_rearranged or file.stored_shape != file.shape:
        return False
    return map_npy(file.path).dtype in (np.float16, np.float32)


def _write_bank(path: Path, bank: Bank) -> None:
    """Write a `.npy` file block by block, since regions may not fit in memory."""
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": bank.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in bank.blocks():
            file.write(block.data)


# Photos


@dataclass(frozen=True)
class HashedPhoto:
    """A line's real photo, with the hash of its content."""

    photo: Photo
    content: str

    @property
    def key(self) -> list[Any]:
        """What tells this photo from every other, and from other cropped boxes of the same one."""
        return [self.content, self.photo.box]

    def place_in(self, folder: Path) -> str:
        """Put the photo into a folder unless it is there, and return its name in that folder.

        It keeps its own file name, for a trainer that looks up features of its own by that name.
        """
        file = self.photo.file
        name = file.name if file else PurePosixPath(self.photo.name).name
        if self.photo.box:
            name = f"{PurePosixPath(name).stem}-{digest(self.key)}.png"
        elif (folder / name).exists() and not self._is_at(folder / name):
            name = f"{self.content}-{name}"  # two of the corpus's folders have a photo of this name
        path = folder / name
        if path.exists():
            return name

        if self.photo.box:
            read_photo(self.photo).save(path)
        elif file:
            path.symlink_to(file)
        else:  # it lies in an archive or a table, where no link can point
            path.write_bytes(self.photo.read_bytes())
        return name

    def _is_at(self, path: Path) -> bool:
        """Say whether the file at this path is this photo, and not another of the same name."""
        if path.is_symlink() and path.readlink() == self.photo.file:
            return True
        return path.read_bytes() == self.photo.read_bytes()


@dataclass(frozen=True)
class NoisePhoto:
    """Random pixels that stand in for one image, wherever in the corpus it appears."""

    image_id: str
    seed: int

    @property
    def key(self) -> list[Any]:
        return [self.image_id, self.seed]

    def place_in(self, folder: Path) -> str:
        """Draw the pixels into a folder unless they are there, and return the file's name."""
        name = f"{digest(self.key)}.jpg"
        if not (folder / name).exists():
            random = stream(self.seed, "pixels", self.image_id)
            pixels = random.integers(256, size=(NOISE_SIDE, NOISE_SIDE, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / name)
        return name


@dataclass(frozen=True)
class SplitPhotos(SplitImages):
    """One split's photos. A trainer finds their names in `image_splits/NAME.txt`."""

    photos: list[HashedPhoto] | list[NoisePhoto]

    def write(self, folder: Path, name: str, rows: np.ndarray | None = None) -> None:
        """Put the photos into `images/`, and list each line's file name in `image_splits/`."""
        chosen = self.photos if rows is None else [self.photos[row] for row in rows]
        for subfolder in ("images", "image_splits"):
            (folder / subfolder).mkdir(exist_ok=True)
        lines = []
        for photo in track(chosen, f"Placing the photos of {name}"):
            lines.append(photo.place_in(folder / "images") + "\n")
        (folder / "image_splits" / f"{name}.txt").write_text("".join(lines), encoding="utf-8")


@lru_cache(maxsize=4)  # every trial of a space asks
def real_photos(data: DataFolder, pair: str) -> dict[str, list[HashedPhoto]]:
    """Find each line's photo, by split. A test set that has no photo at all is left out."""
    source = data.whole.photo_source(pair)
    if not source:
        raise InputError(
            f"features=photos needs the photos, and {data.root} has none. Put them in its folder "
            "`images`, or name their place as `photos` in corpus.yaml."
        )
    photos_of_split = {}
    for name, split in data.splits(pair).items():
        is_needed = name in ("train", "val")
        if is_needed or has_any_photo(source, split):
            photos_of_split[name] = hashed_photos(source, split)
    return photos_of_split


def hashed_photos(source: PhotoSource, split: Split) -> list[HashedPhoto]:
    """Find the photo of each line of a split, and refuse the split if one is missing."""
    if not split.images:
        raise InputError(
            f"features=photos needs the name of each line's photo, and {split.name} has no such "
            f"list. Write one as image_splits/{split.name}.txt."
        )
    hashes = source.hashes(split.images)
    photos = list(map(HashedPhoto, source.photos(split.images), hashes))
    missing = [hashed.photo for hashed in photos if not hashed.content]
    if missing:
        raise InputError(
            f"The photos of {len(missing):,} lines of {split.name} are missing or cannot be read, "
            f"such as {missing[0]}."
        )
    return photos


def photos_by_split(
    real: dict[str, list[HashedPhoto]], control: str | None, seed: int
) -> dict[str, SplitImages]:
    """Choose the photo that each line is given: its own, or that of a control.

    An image that appears in several splits gets the same stand-in in each, as with features.
    """
    if control == "matched_noise":
        raise InputError("matched_noise is a control for features. For photos, use noise.")
    end_to_end = list(chain.from_iterable(real.values()))
    names = [hashed.photo.name for hashed in end_to_end]
    all_ids = iter(names_by_content(names, [hashed.content for hashed in end_to_end]))
    ids = {name: list(islice(all_ids, len(photos))) for name, photos in real.items()}
    stand_ins = shuffled_rows(ids, seed) if control == "shuffled" else {}

    by_split: dict[str, SplitImages] = {}
    for name, photos in real.items():
        shown: list[HashedPhoto] | list[NoisePhoto] = photos
        if control == "shuffled":
            shown = [end_to_end[row] for row in stand_ins[name]]
        elif control == "noise":
            shown = [NoisePhoto(image_id, seed) for image_id in ids[name]]
        fingerprint = digest([[photo.key for photo in shown], first_rows(ids[name])])
        by_split[name] = SplitPhotos(ids[name], fingerprint, shown)
    return by_split
