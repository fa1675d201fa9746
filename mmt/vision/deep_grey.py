"""Grey photos that are stored as floats or wide integers, as scientific TIFF files often are."""

import numpy as np
from PIL import Image


def is_deep_grey(photo: Image.Image) -> bool:
    return photo.mode.startswith(("I", "F"))


def in_eight_bits(photo: Image.Image) -> Image.Image:
    """Scale the levels to 0-255. Pillow would clip them, which leaves a black or white photo.

    The file does not say which level is white, so that is the least of 1, 255 and 65,535 that no
    pixel exceeds.
    """
    levels = np.asarray(photo)
    darkest, brightest = levels.min(), levels.max()
    if not 0 <= darkest <= brightest < 2**16:
        raise ValueError(
            f"its grey levels run from {darkest:g} to {brightest:g}, so black and white are not "
            "known. Save it with 8 or 16 bits"
        )
    if brightest <= 1:
        levels = np.round(levels * 255)
    elif brightest > 255:
        levels = levels // 256
    return Image.fromarray(levels.astype(np.uint8))


def was_misread(photo: Image.Image) -> bool:
    """Whether features and answers that releases stored for this photo came from other pixels."""
    if not is_deep_grey(photo):
        return False
    brightest = np.asarray(photo).max()
    return bool(photo.mode == "F" or not 255 < brightest < 2**16)
