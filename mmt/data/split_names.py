"""What splits are called, here and by other toolkits."""

import re
from collections.abc import Container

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
    """Multi30k's own name for a test set that P1 or torchtext renamed."""
    return next((name for name, others in MULTI30K.items() if split in others), split)


def spellings(split: str, taken: Container[str]) -> list[str]:
    """The split's name, then its others, but for those that are `taken` by other splits."""
    own = multi30k_name(split)
    others = [*SYNONYMS, "validation"] if split == "val" else [own, *MULTI30K.get(own, [])]
    return [split, *(name for name in others if name != split and name not in taken)]
