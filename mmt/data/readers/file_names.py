"""Works out from a file's name what it holds, for `layout` to put a corpus together from.

`news-train.tok.en.gz` has the stem `news-train.tok` and the language `en`. It belongs to the family
`news-train.tok.{lang}`, and so does `news-dev.tok.de`. A shard is one of the numbered files that a
large table is cut into.

A split is a training, validation or test set, and a reference is a human translation. A table is a
file with columns, such as TSV or Parquet.
"""

import re
from pathlib import Path
from typing import NamedTuple

from mmt.data.names import CODES, PHOTO_TYPES, split_named
from mmt.data.readers.table_files import FORMATS, has_tabs

# How Hugging Face numbers shards: train-00000-of-00002, perhaps with a hash after it.
SHARD = re.compile(r"-(?P<number>\d{5})(?:-of-(?P<total>\d{5}))?(?:-[0-9a-f]{8,})?$")
LANGUAGE = re.compile(r"[a-z]\w*")
LANGUAGE_WITH_REGION = re.compile(r"\.([a-z]{2,3})-([A-Z]{2}|[A-Z][a-z]{3}|\d{3})(?=\.|$)")
STEM_AND_LANGUAGE = re.compile(r"(?P<stem>.+)\.(?P<language>[a-z]{2})")
NOT_TEXT = {*PHOTO_TYPES, "npy", "npz", "pth", "hdf5", "zip", "tar"}
AROUND_TRAIN = re.compile(
    r"(?P<prefix>.*?)(?<![a-z])train(?![a-z])(?P<suffix>.*)", re.IGNORECASE | re.DOTALL
)
PAIR = re.compile(r"(?<![a-z])([a-z]{2})-([a-z]{2})(?![a-z])")
# The two ways to name a further reference: test.ref2.de, and test.de.1 or test.de.ref1.
FURTHER_REFERENCES = (
    re.compile(r"(?P<stem>.+)\.ref[._-]?(?P<number>\d+)\.(?P<language>[a-z]\w*)"),
    re.compile(r"(?P<stem>.+)\.(?P<language>[a-z]\w*)\.(?:ref)?(?P<number>\d+)"),
)
SORTED_DIGITS = 20  # numbers are padded to this many digits, so that they sort as text


class Family(NamedTuple):
    """A set of file names that differ only in their split and their language."""

    prefix: str = ""  # of the stem, before the split's name
    suffix: str = ""  # of the stem, after the split's name
    table: str = ""  # the format of a table; empty for files with a sentence a line

    def __str__(self) -> str:
        """Return the name of the family's training file, as `splits` in `corpus.yaml` takes it."""
        extension = self.table or "{lang}"
        return f"{self.prefix}train{self.suffix}.{extension}"

    def middle(self, name: "FileName") -> str:
        """Return the part of a file's stem in which this family has the split's name.

        That is what lies between the prefix and the suffix. The result is "" if the stem lacks
        those, or if the file has another format than the family.
        """
        pattern = f"{re.escape(self.prefix)}(.+){re.escape(self.suffix)}"
        match = re.fullmatch(pattern, name.stem)
        if match and name.table == self.table:
            return match[1]
        return ""

    def split_of(self, name: "FileName") -> str | None:
        """Return the split that a file holds, or None if the file is no member of this family."""
        return split_named(self.middle(name))

    @property
    def languages(self) -> set[str]:
        """Return the languages that the stem mentions, as in `train.en-de` or `hindi-train`.

        `layout` uses them to pass over the files of other language pairs.
        """
        affixes = f"{self.prefix} {self.suffix}".lower()
        words = re.findall(r"[a-z]+", affixes)
        languages = {CODES[word] for word in words if word in CODES}
        for pair in PAIR.findall(affixes):
            languages.update(pair)
        return languages


class FileName(NamedTuple):
    """The parts of the name of a file that may belong to a corpus."""

    path: Path
    stem: str
    language: str = ""  # empty for a table
    table: str = ""  # the format of a table; empty for a file with a sentence a line
    reference: int | None = None  # its number, if it is one of several references

    @property
    def family(self) -> Family | None:
        """Return the family whose training file this is, or None if it is no training file."""
        match = AROUND_TRAIN.fullmatch(self.stem)
        if not match:
            return None
        return Family(match["prefix"], match["suffix"], self.table)


def parse_name(path: Path) -> FileName | None:
    """Take a file's name apart. Return None if the file can be neither text nor a table."""
    name = path.name.removesuffix(".gz")
    name = LANGUAGE_WITH_REGION.sub(_with_underscore, name)
    for pattern in FURTHER_REFERENCES:
        match = pattern.fullmatch(name)
        if match:
            return FileName(path, match["stem"], match["language"], reference=int(match["number"]))

    stem, _, extension = name.rpartition(".")
    extension = extension.lower()
    if extension == "txt":  # this may be text, as train.en.txt is, or a table, or neither
        match = STEM_AND_LANGUAGE.fullmatch(stem)
        if match:
            return FileName(path, match["stem"], match["language"])
        if not has_tabs(path):
            return None
    if extension in FORMATS:
        return FileName(path, SHARD.sub("", stem), table=extension)
    if stem and LANGUAGE.fullmatch(extension) and extension not in NOT_TEXT:
        return FileName(path, stem, language=extension)
    return None


def _with_underscore(match: re.Match[str]) -> str:
    """Spell `.zh-CN` as `.zh_cn`, since a hyphen separates the languages of a pair like `en-de`."""
    language, region = match.groups()
    return f".{language}_{region}".lower()


def names_in(folder: Path) -> list[FileName]:
    """Return the files of a folder that may belong to a corpus.

    They include the Parquet shards in any subfolder that is named after a split.
    """
    if not folder.is_dir():
        return []
    names = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            name = parse_name(path)
            if name:
                names.append(name)
        elif split_named(path.name):
            for shard in sorted(path.glob("[!.]*.parquet")):
                names.append(FileName(shard, stem=path.name, table="parquet"))
    return names


def in_natural_order(paths: list[Path]) -> list[Path]:
    """Sort paths with their numbers by value, so that shard 10 comes after shard 9."""

    def with_padded_numbers(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(SORTED_DIGITS), str(path))

    return sorted(paths, key=with_padded_numbers)
