"""Converts deep grey photos, whose levels are floats or wide integers, to the usual 8 bits.

Scientific TIFF files are often stored like that.
"""

import numpy as np
from PIL import Image

WHITE_IN_8_BITS = 255
WHITE_IN_16_BITS = 65_535


def is_deep_grey(photo: Image.Image) -> bool:
    """Say whether a photo needs `in_eight_bits` before Pillow can convert it to RGB."""
    return photo.mode.startswith(("I", "F"))  # Pillow's modes for integers and floats


def in_eight_bits(photo: Image.Image) -> Image.Image:
    """Scale the levels to 0-255. Pillow would clip them, which leaves a black or white photo.

    The file does not say which level is white. So white is taken to be the least of 1, 255 and
    65,535 that no pixel exceeds. Levels outside that whole range raise a ValueError.
    """
    levels = np.asarray(photo)
    darkest = levels.min()
    brightest = levels.max()
    if not 0 <= darkest <= brightest < WHITE_IN_16_BITS + 1:  # NaN fails this too
        raise ValueError(
            f"its grey levels run from {darkest:g} to {brightest:g}, so black and white are not "
            "known. Save it with 8 or 16 bits"
        )
    if brightest <= 1:
        levels = np.round(levels * WHITE_IN_8_BITS)
    elif brightest > WHITE_IN_8_BITS:
        levels = levels // 256  # the upper 8 of 16 bits
    return Image.fromarray(levels.astype(np.uint8))


def was_misread(photo: Image.Image) -> bool:
    """Say whether earlier releases turned this photo into other pixels than `in_eight_bits` does.

    The two agree only on integers that use the range of 16 bits. For any other deep grey photo, the
    features and translations that those releases stored must not be reused.
    """
    if not is_deep_grey(photo):
        return False
    brightest = np.asarray(photo).max()
    uses_16_bits = WHITE_IN_8_BITS < brightest <= WHITE_IN_16_BITS
    return photo.mode == "F" or not uses_16_bits
