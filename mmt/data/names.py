"""Interprets the names that a corpus's files give to splits, languages and images.

Corpora spell one thing in many ways: `valid` and `dev` are both the split `val`, and `a.jpg#3` is
the image `a.jpg`. An image list is a file that names the image of each line of a split. A line of
it may end in a box, to which the photo is cropped.

A split is a training, validation or test set. The readers of corpora and of image features share
these rules, so that they agree on which split and which image a name means.
"""

import re
from collections.abc import Container, Hashable, Iterable

from mmt.errors import InputError

SPLIT_NAME = r"train|val|valid|dev|test[\w-]*"  # the usual names
SYNONYMS = {"valid": "val", "dev": "val"}
RARER_NAMES = {
    "validation": "val",
    "challenge-test-set": "test_challenge",  # Visual Genome's
    "chtest": "test_challenge",
}
# Multi30k's test sets, each with the names that Wu et al. and torchtext gave it.
MULTI30K = {
    "test_2016_flickr": ["test.2016", "test2016", "test_2016"],
    "test_2017_flickr": ["test.2017", "test2017", "test_2017"],
    "test_2017_mscoco": ["test_2017_coco", "test.coco", "testcoco", "test_coco"],
    "test_2018_flickr": ["test.2018", "test2018", "test_2018"],
}
MULTI30K_ORDER = ("train", "val", *MULTI30K)  # in files that hold its splits end to end

# The code of each language whose English name may stand in the name of a file or a column.
CODES = {
    "arabic": "ar",
    "assamese": "as",
    "bengali": "bn",
    "chinese": "zh",
    "czech": "cs",
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "hausa": "ha",
    "hindi": "hi",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "malayalam": "ml",
    "odia": "or",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
    "turkish": "tr",
    "ukrainian": "uk",
}

PHOTO_TYPES = ("jpg", "jpeg", "png", "gif", "bmp", "webp", "tif", "tiff")
# What may follow an image's name in an image list. The box is written as a W3C media fragment.
BOX = re.compile(r"#xywh=(-?\d{1,9}),(-?\d{1,9}),(\d{1,9}),(\d{1,9})$")
AFTER_FILE_NAME = re.compile(rf"(\.(?:{'|'.join(PHOTO_TYPES)})) ?#[^./]*$", re.IGNORECASE)
CAPTION_NUMBER = re.compile(r"(?<=[^\s/])#\d+$")
Box = tuple[int, ...]  # x, y, width and height, in pixels


class MissingLanguage(InputError):
    """The corpus lacks a language of the pair.

    `found` lists those that it has, so that a command that was given no pair can try them.
    """

    def __init__(self, message: str, found: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.found = sorted(found)


def canonical(split: str) -> str:
    """Return our name for a split: `val` for `valid` and `dev`, and any other name unchanged."""
    return SYNONYMS.get(split, split)


def split_named(word: str) -> str | None:
    """Return the split that this part of a file's name stands for, or None if it names none."""
    if re.fullmatch(r"test[\w-]*(\.[\w-]+)*", word, re.IGNORECASE):
        return "test" + word[len("test") :]  # the rest keeps its case
    lower = word.lower()
    if re.fullmatch(SPLIT_NAME, lower):
        return canonical(lower)
    return RARER_NAMES.get(lower)


def multi30k_name(split: str) -> str:
    """Return Multi30k's own name for a test set that others renamed, and any other as it is.

    `test2016` gives `test_2016_flickr`. Published scores and files are matched by that name.
    """
    for name, other_names in MULTI30K.items():
        if split in other_names:
            return name
    return split


def spellings(split: str, taken: Container[str]) -> list[str]:
    """Return the names that a split's image list or features may be filed under, its own first.

    Names that are `taken` by other splits of the corpus are left out.
    """
    if split == "val":
        other_names = [*SYNONYMS, "validation"]
    else:
        official_name = multi30k_name(split)
        other_names = [official_name, *MULTI30K.get(official_name, [])]
    free_names = [name for name in other_names if name != split and name not in taken]
    return [split, *free_names]


def image_name(line: str) -> str:
    """Return the image that a line of an image list names, without any box or caption number.

    `a.jpg#3`, as MSCOCO numbers its captions, gives `a.jpg`. `photo #3.jpg` stays as it is.
    """
    if "#" not in line:
        return line
    name = BOX.sub("", line)
    name = AFTER_FILE_NAME.sub(r"\1", name)
    return CAPTION_NUMBER.sub("", name)


def box_of(line: str) -> Box | None:
    """Return the box at the end of a line of an image list, if it has one."""
    match = BOX.search(line)
    if not match:
        return None
    return tuple(int(number) for number in match.groups())


def with_box(name: str, box: Box | None) -> str:
    """Return the line of an image list that stands for this image, cropped to any box.

    For example `a.jpg#xywh=10,20,100,50`. `image_name` and `box_of` take such a line apart.
    """
    if not box:
        return name
    numbers = ",".join(str(number) for number in box)
    return f"{name}#xywh={numbers}"


def name_and_box(line: str) -> str:
    """Return a line of an image list without any caption number.

    What is left decides which pixels a network sees, so lines that agree in it share features.
    """
    return with_box(image_name(line), box_of(line))


def first_rows(values: Iterable[Hashable]) -> list[int]:
    """Return for each value the row in which it first came: a, b, a gives 0, 1, 0.

    Callers use this to stand for a group of lines with the same image by its first line.
    """
    first_row_of: dict[Hashable, int] = {}
    rows = []
    for row, value in enumerate(values):
        rows.append(first_row_of.setdefault(value, row))
    return rows


def names_by_row(split: str, rows: Iterable[int]) -> list[str]:
    """Return names such as `val/3`, for images that have no names of their own."""
    return [f"{split}/{row}" for row in rows]
