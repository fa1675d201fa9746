"""A line of an image list: a photo's name, and perhaps a caption's number or a box."""

import re
from collections.abc import Hashable, Iterable

PHOTO_TYPES = ("jpg", "jpeg", "png", "gif", "bmp", "webp", "tif", "tiff")
BOX = re.compile(r"#xywh=(-?\d{1,9}),(-?\d{1,9}),(\d{1,9}),(\d{1,9})$")  # W3C's media fragment
AFTER_FILE_NAME = re.compile(rf"(\.(?:{'|'.join(PHOTO_TYPES)})) ?#[^./]*$", re.IGNORECASE)
CAPTION_NUMBER = re.compile(r"(?<=[^\s/])#\d+$")
Box = tuple[int, ...]  # x, y, width and height, in pixels


def image_name(line: str) -> str:
    """`a.jpg#3`, as MSCOCO numbers its captions, is `a.jpg`. `photo #3.jpg` stays as it is."""
    if "#" not in line:
        return line
    return CAPTION_NUMBER.sub("", AFTER_FILE_NAME.sub(r"\1", BOX.sub("", line)))


def box_of(line: str) -> Box | None:
    match = BOX.search(line)
    return tuple(map(int, match.groups())) if match else None


def with_box(name: str, box: Box | None) -> str:
    return f"{name}#xywh={','.join(map(str, box))}" if box else name


def shown(line: str) -> str:
    """What a network is shown. Lines that agree in this have the same features."""
    return with_box(image_name(line), box_of(line))


def first_rows(values: Iterable[Hashable]) -> list[int]:
    """For each value, the row where it first came."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(value, row) for row, value in enumerate(values)]


def names_by_row(split: str, rows: Iterable[int]) -> list[str]:
    """For images that have no names of their own."""
    return [f"{split}/{row}" for row in rows]
