"""The names of splits, languages and images, as files give them."""

import re
from collections.abc import Container, Hashable, Iterable

from mmt.errors import InputError

SPLIT_NAME = r"train|val|valid|dev|test[\w-]*"
SYNONYMS = {"valid": "val", "dev": "val"}
RARER_NAMES = {
    "validation": "val",
    "challenge-test-set": "test_challenge",  # Visual Genome's
    "chtest": "test_challenge",
}
MULTI30K = {
    "test_2016_flickr": ["test.2016", "test2016", "test_2016"],
    "test_2017_flickr": ["test.2017", "test2017", "test_2017"],
    "test_2017_mscoco": ["test_2017_coco", "test.coco", "testcoco", "test_coco"],
    "test_2018_flickr": ["test.2018", "test2018", "test_2018"],
}
MULTI30K_ORDER = ("train", "val", *MULTI30K)  # in files that hold its splits end to end


def canonical(split: str) -> str:
    return SYNONYMS.get(split, split)


def split_named(word: str) -> str | None:
    """The split that this part of a file's name stands for."""
    if re.fullmatch(r"test[\w-]*(\.[\w-]+)*", word, re.IGNORECASE):
        return "test" + word[len("test") :]
    lower = word.lower()
    return canonical(lower) if re.fullmatch(SPLIT_NAME, lower) else RARER_NAMES.get(lower)


def multi30k_name(split: str) -> str:
    """Multi30k's own name for a test set that Wu et al. or torchtext renamed."""
    return next((name for name, others in MULTI30K.items() if split in others), split)


def spellings(split: str, taken: Container[str]) -> list[str]:
    """The split's name, then its others, but for those that are `taken` by other splits."""
    own = multi30k_name(split)
    others = [*SYNONYMS, "validation"] if split == "val" else [own, *MULTI30K.get(own, [])]
    return [split, *(name for name in others if name != split and name not in taken)]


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


class MissingLanguage(InputError):
    """The corpus lacks a language of the pair. It has those `found`."""

    def __init__(self, message: str, found: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.found = sorted(found)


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
