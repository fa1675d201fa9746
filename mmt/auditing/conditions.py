"""What an audited system is shown."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from mmt.errors import InputError
from mmt.support.files import digest
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement, noise
from mmt.vision.photo_sources import Photo, PhotoSource, shown_name
from mmt.vision.photos import read_photo
from mmt.vision.same_images import names_by_content

SIDE = 512  # of the blank and the noise, in pixels
GREY = (128, 128, 128)
MOST_NAMED = 5


@dataclass(frozen=True)
class Picture:
    key: str  # a hash of its content
    load: Callable[[], Any] = field(compare=False)  # a photo, or one of our own models' features


@dataclass(frozen=True)
class ImageConditions:
    own: list[Picture]  # of each line
    names: list[str]  # lines with the same one share an image
    blank: Picture
    noise: Picture
    given: str  # "photos", "features", or "none" for a model that reads no image

    def wrong_rows(self, seed: int, shuffle: int) -> np.ndarray:
        """Whose image each line is given, as in the audit of a trained trial with that seed."""
        return derangement(self.names, stream(seed, "audit", shuffle))


def photo_conditions(photo_source: PhotoSource, lines: list[str], seed: int) -> ImageConditions:
    photos, hashes = photo_source.photos(lines), photo_source.hashes(lines)
    if lost := list({str(p): p for p, found in zip(photos, hashes, strict=True) if not found}):
        raise InputError(
            f"{len(lost):,} photos are missing or cannot be read: {', '.join(lost[:MOST_NAMED])}."
        )
    own = [
        Picture(digest([found, shown_name(photo)]), partial(_photo, photo))
        for photo, found in zip(photos, hashes, strict=True)
    ]
    blank = Picture("blank", lambda: _named(Image.new("RGB", (SIDE, SIDE), GREY), "blank"))
    pixels = Picture(f"noise {seed}", partial(_pixel_noise, seed))
    names = names_by_content([photo.name for photo in photos], hashes)
    return ImageConditions(own, names, blank, pixels, "photos")


def _photo(photo: Photo) -> Image.Image:
    return _named(read_photo(photo), photo.name)


def _pixel_noise(seed: int) -> Image.Image:
    values = stream(seed, "pixels").integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    return _named(Image.fromarray(values), "noise")


def _named(image: Image.Image, name: str) -> Image.Image:
    image.info["name"] = name  # for a system that looks up features of its own
    return image


def feature_conditions(bank: Bank, names: list[str], content: Any, seed: int) -> ImageConditions:
    """The mean image stands for a blank one, and noise has the features' own scale."""

    def picture(name: object, read: Callable[[], np.ndarray]) -> Picture:
        return Picture(digest([content, name]), lambda: read()[0])

    own = [picture(row, partial(bank.__getitem__, np.array([row]))) for row in range(len(bank))]
    blank = picture("mean", lambda: bank.averaged()[np.array([0])])
    drawn = picture([seed], lambda: noise([""], bank.shape[1:], seed, *bank.moments()).whole())
    return ImageConditions(own, names, blank, drawn, "features")
