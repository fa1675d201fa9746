"""Reading photos as a person sees them: upright, and in RGB."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mmt.errors import InputError
from mmt.support.console import track
from mmt.vision.networks import Extractor

BATCH_PHOTOS = 32


def read_photo(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            photo = ImageOps.exif_transpose(stored)
            if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
            return photo.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"unreadable ({error})"
        raise InputError(f"{path}: {cause}") from None


def photo_faults(paths: list[Path]) -> list[str]:
    def fault(path: Path) -> str | None:
        try:
            read_photo(path)
        except InputError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        checks = [pool.submit(fault, path) for path in dict.fromkeys(paths)]
        return [found for check in track(checks, "Checking photos") if (found := check.result())]


def features_of(paths: list[Path], extractor: Extractor) -> dict[str, np.ndarray]:
    """One batch, by layer."""
    with ThreadPoolExecutor() as pool:
        return extractor(list(pool.map(lambda path: extractor.prepare(read_photo(path)), paths)))
