"""Decodes photos as a person sees them: upright, on white and in RGB.

An image list names the photo of each sentence, and a line of it may give a box, as x, y, width and
height in pixels. The photo is then cropped to that box. The extraction of features, the tests of
other people's systems and the report's thumbnails all read photos through here. A `path` is a file,
or a `Photo`, which may lie in an archive.
"""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from mmt.data.cache import remembered
from mmt.data.names import Box
from mmt.errors import InputError
from mmt.support.console import track
from mmt.vision.deep_grey import in_eight_bits, is_deep_grey
from mmt.vision.networks import Extractor
from mmt.vision.photo_sources import BAD_PHOTO, AnyPhoto, Photo, PhotoSource, shown_name

BATCH_PHOTOS = 32
THUMBNAIL_SIZE = (144, 144)
THUMBNAIL_QUALITY = 70
# A box overhangs if less than this share of it lies in its photo. A hasty annotator misses by less.
LEAST_INSIDE = 0.9
MOST_OVERHANGING = 0.2  # if a larger share of the boxes overhangs, the photos have been resized


def read_photo(path: AnyPhoto) -> Image.Image:
    """Return a photo, cropped to its box. If it has none, or that lies outside, return it whole."""
    photo = _read_whole_photo(path)
    if isinstance(path, Photo) and path.box:
        corners = _corners_inside(path.box, photo)
        if corners:
            return photo.crop(corners)
    return photo


def decode_photo(file: io.BytesIO | Path) -> Image.Image:
    """Return the picture in a file as RGB, turned upright, and with any transparency on white."""
    with Image.open(file) as stored:
        photo = ImageOps.exif_transpose(stored)
        if is_deep_grey(photo):
            photo = in_eight_bits(photo)
        if photo.has_transparency_data:  # dropping it would show what lies under it, often black
            white = Image.new("RGBA", photo.size, "white")
            photo = Image.alpha_composite(white, photo.convert("RGBA"))
        return photo.convert("RGB")


def _read_whole_photo(path: AnyPhoto) -> Image.Image:
    """Return a photo without cropping it. Refuse one that is missing or unreadable."""
    try:
        return decode_photo(io.BytesIO(path.read_bytes()))
    except FileNotFoundError:
        raise InputError(f"{path}: missing") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: unreadable (not a photo)") from None
    except BAD_PHOTO as error:
        raise InputError(f"{path}: unreadable ({error})") from None


def _corners_inside(box: Box, photo: Image.Image) -> tuple[int, int, int, int] | None:
    """Clip a box to the photo, and return its left, top, right and bottom.

    Return None if the box lies wholly outside the photo.
    """
    x, y, width, height = box
    left = max(x, 0)
    top = max(y, 0)
    right = min(x + width, photo.width)
    bottom = min(y + height, photo.height)
    if left < right and top < bottom:
        return left, top, right, bottom
    return None


def _overhangs(box: Box, photo: Image.Image) -> bool:
    """Say whether a box reaches well past the edge of its photo."""
    _, _, width, height = box
    area_inside = 0
    corners = _corners_inside(box, photo)
    if corners:
        left, top, right, bottom = corners
        area_inside = (right - left) * (bottom - top)
    return area_inside < LEAST_INSIDE * width * height


def check_boxes(paths: Sequence[AnyPhoto]) -> list[str]:
    """Refuse boxes if many do not fit their photos, and return a warning if only some do not.

    Boxes are in pixels of the original photos. On resized photos they would silently crop the wrong
    part, and boxes that overhang are the sign of that.
    """
    boxed = [path for path in dict.fromkeys(paths) if isinstance(path, Photo) and path.box]
    overhanging = []
    for photo in track(boxed, "Checking boxes"):
        if photo.box and _overhangs(photo.box, _read_whole_photo(photo)):
            overhanging.append(shown_name(photo))
    if not overhanging:
        return []

    finding = (
        f"{len(overhanging):,} of {len(boxed):,} boxes reach well past their photo, such as "
        f"{min(overhanging)}."
    )
    if len(overhanging) > max(1, MOST_OVERHANGING * len(boxed)):
        raise InputError(
            f"{finding} Boxes count in pixels of the original photos, so give those, and not "
            "resized ones."
        )
    return [f"{finding} The part inside is used, or else the whole photo."]


def photo_faults(paths: Sequence[AnyPhoto]) -> list[str]:
    """Return a message for each photo that cannot be read, so that all are reported at once."""
    faults = []
    with ThreadPoolExecutor() as pool:
        checks = [pool.submit(_fault_of, path) for path in dict.fromkeys(paths)]
        for check in track(checks, "Checking photos"):
            fault = check.result()
            if fault:
                faults.append(fault)
    return list(dict.fromkeys(faults))


def _fault_of(path: AnyPhoto) -> str | None:
    """Return the message that says why a photo cannot be read, or None if it can."""
    try:
        _read_whole_photo(path)
    except InputError as error:
        return str(error)
    return None


def features_of(paths: Sequence[AnyPhoto], extractor: Extractor) -> dict[str, np.ndarray]:
    """Return the features of one batch of photos, by layer. Threads decode the photos."""

    def prepare(path: AnyPhoto) -> Tensor:
        return extractor.prepare(read_photo(path))

    with ThreadPoolExecutor() as pool:
        pixels = list(pool.map(prepare, paths))
    return extractor(pixels)


def thumbnails(source: PhotoSource, lines: list[str]) -> list[bytes]:
    """Return a small JPEG for each line of an image list, empty if its photo is unreadable."""

    def make_all() -> list[str]:
        photos = track(source.photos(lines), "Making small copies of the photos")
        # The cache holds JSON, which cannot hold bytes.
        return [base64.b64encode(_thumbnail(photo)).decode() for photo in photos]

    cache_key = [THUMBNAIL_SIZE, lines, source.hashes(lines)]
    return [base64.b64decode(text) for text in remembered("thumbnails", cache_key, make_all)]


def _thumbnail(photo: Photo) -> bytes:
    """Return a small JPEG of a photo, or no bytes if it is unreadable, so that a report goes on."""
    file = io.BytesIO()
    with suppress(InputError):
        picture = read_photo(photo)
        picture.thumbnail(THUMBNAIL_SIZE)
        picture.save(file, "JPEG", quality=THUMBNAIL_QUALITY, optimize=True)
    return file.getvalue()
