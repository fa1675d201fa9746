"""Reading photos as a person sees them: upright, on white and in RGB."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mmt.data.cache import remembered
from mmt.data.names import Box
from mmt.errors import InputError
from mmt.support.console import track
from mmt.vision.deep_grey import in_eight_bits, is_deep_grey
from mmt.vision.networks import Extractor
from mmt.vision.photo_sources import AnyPhoto, Photo, PhotoSource, shown_name

BATCH_PHOTOS = 32
THUMBNAIL = (144, 144)
LEAST_INSIDE = 0.9  # the share of a box that lies in its photo, where annotators were only hasty
MOST_OVERHANGING = 0.2  # of the boxes. With more, the photos have been resized


def read_photo(path: AnyPhoto) -> Image.Image:
    """Cut to its box, if it has one that meets the photo."""
    photo = _whole_photo(path)
    corners = _inside(path.box, photo) if isinstance(path, Photo) and path.box else None
    return photo.crop(corners) if corners else photo


def decode_photo(file: io.BytesIO | Path) -> Image.Image:
    with Image.open(file) as stored:
        photo = ImageOps.exif_transpose(stored)
        if is_deep_grey(photo):
            photo = in_eight_bits(photo)
        if photo.has_transparency_data:  # what lies under it is often black
            white = Image.new("RGBA", photo.size, "white")
            photo = Image.alpha_composite(white, photo.convert("RGBA"))
        return photo.convert("RGB")


def _whole_photo(path: AnyPhoto) -> Image.Image:
    try:
        return decode_photo(io.BytesIO(path.read_bytes()))
    except FileNotFoundError:
        raise InputError(f"{path}: missing") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: unreadable (not a photo)") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: unreadable ({error})") from None


def _inside(box: Box, photo: Image.Image) -> tuple[int, int, int, int] | None:
    x, y, width, height = box
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, photo.width), min(y + height, photo.height)
    return (left, top, right, bottom) if left < right and top < bottom else None


def _overhangs(box: Box, photo: Image.Image) -> bool:
    left, top, right, bottom = _inside(box, photo) or (0, 0, 0, 0)
    return (right - left) * (bottom - top) < LEAST_INSIDE * box[2] * box[3]


def thumbnails(source: PhotoSource, lines: list[str]) -> list[bytes]:
    """A small JPEG for each line of an image list. It is empty where the photo cannot be read."""

    def small(photo: Photo) -> str:
        file = io.BytesIO()
        with suppress(InputError):
            picture = read_photo(photo)
            picture.thumbnail(THUMBNAIL)
            picture.save(file, "JPEG", quality=70, optimize=True)
        return base64.b64encode(file.getvalue()).decode()

    def every() -> list[str]:
        return list(map(small, track(source.photos(lines), "Making small copies of the photos")))

    key = [THUMBNAIL, lines, source.hashes(lines)]
    return list(map(base64.b64decode, remembered("thumbnails", key, every)))


def photo_faults(paths: Sequence[AnyPhoto]) -> list[str]:
    """A line for each photo that cannot be read."""

    def fault(path: AnyPhoto) -> str | None:
        try:
            _whole_photo(path)
        except InputError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        checks = [pool.submit(fault, path) for path in dict.fromkeys(paths)]
        faults = [found for check in track(checks, "Checking photos") if (found := check.result())]
    return list(dict.fromkeys(faults))


def check_boxes(paths: Sequence[AnyPhoto]) -> list[str]:
    """Refuse boxes if many do not fit their photos. Returns a warning if only some do not."""
    boxed = [path for path in dict.fromkeys(paths) if isinstance(path, Photo) and path.box]
    overhanging = [
        shown_name(photo)
        for photo in track(boxed, "Checking boxes")
        if photo.box and _overhangs(photo.box, _whole_photo(photo))
    ]
    if not overhanging:
        return []
    told = f"{len(overhanging):,} of {len(boxed):,} boxes reach well past their photo, such as "
    if len(overhanging) > max(1, MOST_OVERHANGING * len(boxed)):
        raise InputError(
            f"{told}{min(overhanging)}. Boxes count in pixels of the original photos, so give "
            "those, and not resized ones."
        )
    return [f"{told}{min(overhanging)}. The part inside is used, or else the whole photo."]


def features_of(paths: Sequence[AnyPhoto], extractor: Extractor) -> dict[str, np.ndarray]:
    """One batch, by layer."""
    with ThreadPoolExecutor() as pool:
        return extractor(list(pool.map(lambda path: extractor.prepare(read_photo(path)), paths)))
