"""What a file's name says: `news-train.tok.en.gz` is a stem and a language."""

import re
from pathlib import Path
from typing import NamedTuple

from mmt.data.names import CODES, PHOTO_TYPES, split_named
from mmt.data.readers.table_files import FORMATS, has_tabs

SHARD = re.compile(r"-(\d{5})(?:-of-(\d{5}))?(?:-[0-9a-f]{8,})?$")  # as Hugging Face numbers them
LANGUAGE = re.compile(r"[a-z]\w*")
REGION = re.compile(r"\.([a-z]{2,3})-([A-Z]{2}|[A-Z][a-z]{3}|\d{3})(?=\.|$)")  # zh-CN is zh_cn
NOT_TEXT = {*PHOTO_TYPES, "npy", "npz", "pth", "hdf5", "zip", "tar"}
TRAIN = re.compile(r"(.*?)(?<![a-z])train(?![a-z])(.*)", re.IGNORECASE | re.DOTALL)
PAIR = re.compile(r"(?<![a-z])([a-z]{2})-([a-z]{2})(?![a-z])")
OTHER_REFERENCE = re.compile(r"(.+)\.ref[._-]?(\d+)\.([a-z]\w*)|(.+)\.([a-z]\w*)\.(?:ref)?(\d+)")


class Family(NamedTuple):
    """Files that differ only in their split and language."""

    prefix: str = ""
    suffix: str = ""
    table: str = ""  # the format; empty for a sentence a line

    def __str__(self) -> str:
        return f"{self.prefix}train{self.suffix}.{self.table or '{lang}'}"

    def middle(self, name: "FileName") -> str | None:
        """What stands where a member of the family names its split."""
        pattern = f"{re.escape(self.prefix)}(.+){re.escape(self.suffix)}"
        match = re.fullmatch(pattern, name.stem)
        return match[1] if match and name.table == self.table else None

    @property
    def languages(self) -> set[str]:
        """Those that the names mention, as `train.en-de` and `hindi-visual-genome-train` do."""
        words = f"{self.prefix} {self.suffix}".lower()
        named = {CODES[word] for word in re.findall(r"[a-z]+", words) if word in CODES}
        return named.union(*PAIR.findall(words))


class FileName(NamedTuple):
    path: Path
    stem: str
    language: str = ""
    table: str = ""
    reference: int | None = None  # its number, among several

    @property
    def family(self) -> Family | None:
        """That of a training file."""
        match = TRAIN.fullmatch(self.stem)
        return Family(match[1], match[2], self.table) if match else None


def parse_name(path: Path) -> FileName | None:
    name = REGION.sub(lambda m: f".{m[1]}_{m[2]}".lower(), path.name.removesuffix(".gz"))
    if match := OTHER_REFERENCE.fullmatch(name):
        stem, language, number = match.group(1, 3, 2) if match[1] else match.group(4, 5, 6)
        return FileName(path, stem, language, reference=int(number))
    stem, _, ending = name.rpartition(".")
    ending = ending.lower()
    if ending == "txt" and (match := re.fullmatch(r"(.+)\.([a-z]{2})", stem)):
        return FileName(path, match[1], match[2])
    if ending in FORMATS:
        is_table = ending != "txt" or has_tabs(path)
        return FileName(path, SHARD.sub("", stem), table=ending) if is_table else None
    is_text = stem and LANGUAGE.fullmatch(ending) and ending not in NOT_TEXT
    return FileName(path, stem, ending) if is_text else None


def names_in(folder: Path) -> list[FileName]:
    """Its files, and the shards of a table that has a folder for each split."""
    names: list[FileName] = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            names += filter(None, [parse_name(path)])
        elif split_named(path.name):
            shards = (file for file in sorted(path.glob("[!.]*.parquet")))
            names += [FileName(shard, path.name, table="parquet") for shard in shards]
    return names


def in_natural_order(paths: list[Path]) -> list[Path]:
    """Shard 10 comes after shard 9."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))
