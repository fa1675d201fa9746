"""The images that a system is shown in an audit: each line's own, a blank one, and noise.

An *audit* tests whether a finished system uses its images, and these are its *conditions*. Most
systems are shown photos. One of our own models may be given stored features in their place, as a
*bank* with a row for each line. Each kind of system picks its conditions in its method
`conditions`.
"""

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
MOST_NAMED = 5  # missing photos, in a message


@dataclass(frozen=True)
class Picture:
    """An image that is loaded only when it is needed, since most answers may be stored already."""

    key: str  # a hash of its content
    load: Callable[[], Any] = field(compare=False)  # gives a photo, or a row of features


@dataclass(frozen=True)
class ImageConditions:
    """Every image that the lines of one test set can be given."""

    own: list[Picture]  # of each line
    names: list[str]  # of each line's image. Lines with the same name share an image
    blank: Picture
    noise: Picture
    image_form: str | None  # "photos" or "features". None for a model that reads no image

    def wrong_rows(self, seed: int, shuffle: int) -> np.ndarray:
        """Return, for each line, the line whose image it is given as its wrong one.

        A model that is trained here with this seed is tested on the same draw, so the two can be
        compared.
        """
        return derangement(self.names, stream(seed, "audit", shuffle))


def photo_conditions(photo_source: PhotoSource, lines: list[str], seed: int) -> ImageConditions:
    """Return the photos that an image list names, a grey photo, and one of random pixels."""
    photos = photo_source.photos(lines)
    hashes = photo_source.hashes(lines)
    _check_readable(photos, hashes)

    own_pictures = []
    for photo, content_hash in zip(photos, hashes, strict=True):
        # The name counts too, since a program may look something up by it.
        key = digest([content_hash, shown_name(photo)])
        own_pictures.append(Picture(key, partial(_load_photo, photo)))
    blank = Picture("blank", _grey_photo)
    random_pixels = Picture(f"noise {seed}", partial(_noise_photo, seed))
    names = names_by_content([photo.name for photo in photos], hashes)
    return ImageConditions(own_pictures, names, blank, random_pixels, "photos")


def _check_readable(photos: list[Photo], hashes: list[str]) -> None:
    """Refuse photos that have no hash, which means that they could not be read."""
    pairs = zip(photos, hashes, strict=True)
    unreadable = list(dict.fromkeys(str(photo) for photo, hashed in pairs if not hashed))
    if unreadable:
        examples = ", ".join(unreadable[:MOST_NAMED])
        raise InputError(f"{len(unreadable):,} photos are missing or cannot be read: {examples}.")


def _load_photo(photo: Photo) -> Image.Image:
    return _named(read_photo(photo), photo.name)


def _grey_photo() -> Image.Image:
    return _named(Image.new("RGB", (SIDE, SIDE), GREY), "blank")


def _noise_photo(seed: int) -> Image.Image:
    pixels = stream(seed, "pixels").integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    return _named(Image.fromarray(pixels), "noise")


def _named(image: Image.Image, name: str) -> Image.Image:
    """Attach a name to an image, for a program that looks up features of its own by it."""
    image.info["name"] = name
    return image


def feature_conditions(bank: Bank, names: list[str], content: Any, seed: int) -> ImageConditions:
    """Return each line's features, their mean as the blank, and noise of the features' scale.

    `content` identifies the whole bank, so that no row need be read to find its key.
    """

    def load_row(row: int) -> np.ndarray:
        return bank[np.array([row])][0]

    def load_mean() -> np.ndarray:
        return bank.averaged()[np.array([0])][0]

    def load_noise() -> np.ndarray:
        return noise([""], bank.shape[1:], seed, *bank.moments()).whole()[0]

    own_pictures = [
        Picture(digest([content, row]), partial(load_row, row)) for row in range(len(bank))
    ]
    blank = Picture(digest([content, "mean"]), load_mean)
    random_features = Picture(digest([content, [seed]]), load_noise)
    return ImageConditions(own_pictures, names, blank, random_features, "features")
