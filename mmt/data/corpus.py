"""A parallel corpus: in Multi30k's layout, or a folder of `train.en`, `train.de` and the like."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.text import check_length, read_aligned
from mmt.errors import InputError
from mmt.support.files import digest

TEXT_FOLDER = Path("data/task1/tok")
IMAGE_LISTS = Path("data/task1/image_splits")
INFIX = ".lc.norm.tok."
SPLIT_NAME = r"train|val|valid|dev|test[\w-]*"
Files = dict[str, dict[str, Path]]  # by split, then language


@dataclass(frozen=True)
class Split:
    name: str
    source: list[str]
    target: list[str] | None  # None for a test set without references
    images: list[str] | None

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def text_digest(self) -> str:
        return digest([self.source, self.target])

    @cached_property
    def images_digest(self) -> str:
        return digest(self.images)


class Corpus:
    """The files of one pair. `names` is train, val, then each test set with the source language."""

    def __init__(self, root: Path, pair: str, manifest: Manifest) -> None:
        self.root, self.manifest, self.languages = root, manifest, pair.split("-")
        self.files = _text_files(root, manifest, self.languages)
        for split in ("train", "val"):
            for language in self.languages:
                if language not in self.files.get(split, {}):
                    found = ", ".join(sorted(self.files.get(split, {}))) or "none"
                    raise InputError(
                        f"The pair {pair} needs {split}.{language} in {root}, or "
                        f"{TEXT_FOLDER / (split + INFIX + language)} as in Multi30k. "
                        f"Languages found for {split}: {found}."
                    )
        tests = {name for name, files in self.files.items() if self.languages[0] in files}
        self.names = ["train", "val", *sorted(tests - {"train", "val"})]

    def read(self, name: str) -> Split:
        source, target = (self.files[name].get(language) for language in self.languages)
        image_list = image_lists(self.root, self.manifest).get(name)
        paths = [path for path in (source, target, image_list) if path]
        lines = dict(zip(paths, read_aligned(paths), strict=True))
        sides = []
        for path, language in zip((source, target), self.languages, strict=True):
            if path and name != "train":  # long training pairs are left out instead
                for number, line in enumerate(lines[path], 1):
                    check_length(line, f"{path}, line {number}")
            sides.append([self.manifest.prepare(s, language) for s in lines[path]] if path else [])
        return Split(name, sides[0], sides[1] or None, lines[image_list] if image_list else None)


def image_lists(root: Path, manifest: Manifest) -> dict[str, Path]:
    """By split, the file that names each line's image."""
    folders = [root / "image_splits", root / IMAGE_LISTS]
    found = {path.stem: path for folder in folders for path in sorted(folder.glob("*.txt"))}
    found |= {split: root / name for split, name in manifest.images.items()}
    return {_canonical(split): path for split, path in found.items() if not split.startswith(".")}


def _text_files(root: Path, manifest: Manifest, languages: list[str]) -> Files:
    if not root.is_dir():
        raise InputError(f"The data folder {root} does not exist.")
    folder, infix = (root / TEXT_FOLDER, INFIX) if (root / TEXT_FOLDER).is_dir() else (root, ".")
    pattern = re.compile(rf"({SPLIT_NAME}){re.escape(infix)}(\w+?)(?:\.gz)?")
    files: Files = {}
    for path in sorted(folder.iterdir()):
        if match := pattern.fullmatch(path.name):
            first = files.setdefault(_canonical(match[1]), {}).setdefault(match[2], path)
            if first.name != path.name.removesuffix(".gz") and first != path:
                raise InputError(f"{first} and {path} could both be the validation set. Keep one.")
    for split, template in manifest.splits.items():
        if "{lang}" not in template or not re.fullmatch(r"[\w-]+", split):
            raise InputError(f"{root / MANIFEST}: write '{split}' like `train: news.{{lang}}.txt`.")
        paths = {language: root / template.replace("{lang}", language) for language in languages}
        files[_canonical(split)] = {key: path for key, path in paths.items() if path.exists()}
        if not files[_canonical(split)]:
            raise InputError(f"{root / MANIFEST} names {paths[languages[0]]}, which is missing.")
    return files


def _canonical(split: str) -> str:
    return "val" if split in ("valid", "dev") else split
