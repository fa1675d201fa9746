"""Reads VaTeX, a corpus of video captions in English and Chinese that comes as JSON.

Each video has ten captions in each language, of which the last five translate each other. The test
set is not public, so Wu et al. test on the second half of the validation videos, and so do we.

`trial.data_folder` uses `Vatex` in place of the general `Corpus` for such a folder.
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mmt.data.corpus import prepared_split
from mmt.data.manifest import Manifest
from mmt.data.names import MissingLanguage
from mmt.data.split import Split
from mmt.data.text import is_text, read_text
from mmt.errors import InputError

CAPTION_FIELDS = {"en": "enCap", "zh": "chCap"}
CAPTIONS_PER_VIDEO = 10
PARALLEL_CAPTIONS = 5  # the last ones of each video
MANIFEST = Manifest(name="VaTeX (Wang et al., 2019)", raw=True, characters=["zh"])  # its defaults
INAPPLICABLE_KEYS = ("splits", "references", "columns", "images", "segmented")  # of corpus.yaml


def is_vatex(root: Path) -> bool:
    """Say whether a data folder holds VaTeX, going by the name of its training file."""
    return any(root.glob("vatex_train*.json"))


class _Video(NamedTuple):
    """One video's id, with all its captions in the two languages of the pair."""

    name: str
    captions: list[list[str]]  # those in the source language, then those in the target language


class Vatex:
    """VaTeX in a data folder. It serves wherever a `Corpus` does, and has the same attributes."""

    names = ("train", "val", "test")
    untrainable = None

    def __init__(self, root: Path, pair: str, manifest: Manifest = MANIFEST) -> None:
        """Refuse a pair that VaTeX lacks, and warn of keys in `corpus.yaml` that do not apply."""
        self.root = root
        self.languages = pair.split("-")
        self.manifest = manifest
        self.uses: dict[Path, str] = {}
        self.passed: dict[Path, str] = {}
        self.warnings = [
            f"corpus.yaml: `{key}` has no effect on VaTeX."
            for key in INAPPLICABLE_KEYS
            if getattr(manifest, key)
        ]
        self._videos = cache(self._read_videos)  # val and test come from one file
        if any(language not in CAPTION_FIELDS for language in self.languages):
            raise MissingLanguage(
                f"{root} holds VaTeX, whose pairs are en-zh and zh-en, not {pair}.", CAPTION_FIELDS
            )

    def read(self, name: str) -> Split:
        """Return a split, with a line for each parallel caption, and its video as the image."""
        source = []
        target = []
        images = []
        for video in self._videos_of_split(name):
            source += video.captions[0][-PARALLEL_CAPTIONS:]
            target += video.captions[1][-PARALLEL_CAPTIONS:]
            images += [video.name] * PARALLEL_CAPTIONS
        split = prepared_split(name, source, [target], self.languages, self.manifest)
        return replace(split, images=images)

    def _videos_of_split(self, name: str) -> list[_Video]:
        """Return a split's videos. `val` and `test` are the two halves of the validation file."""
        if name == "train":
            return self._videos("train")
        videos = self._videos("val")
        half = len(videos) // 2
        return videos[:half] if name == "val" else videos[half:]

    def _read_videos(self, part: str) -> list[_Video]:
        """Read and check the one JSON file of the part `train` or `val`."""
        paths = sorted(self.root.glob(f"vatex_{part}*.json"))
        if len(paths) != 1:
            raise InputError(f"{self.root} needs one vatex_{part}*.json, and has {len(paths)}.")
        path = paths[0]
        self.uses[path] = "train" if part == "train" else "val, and its second half test"

        videos = []
        try:
            for entry in json.loads(read_text(path)):
                name = entry["videoID"]
                captions = [entry[CAPTION_FIELDS[language]] for language in self.languages]
                videos.append(_Video(name, captions))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is not a JSON list of videoID, enCap and chCap: {error}"
            ) from None
        _check_videos(videos, path)
        return videos


def _check_videos(videos: list[_Video], path: Path) -> None:
    """Refuse a file that cannot be halved, or that has a video without its name or captions."""
    if len(videos) < 2:
        raise InputError(f"{path} lists fewer than two videos.")
    for video in videos:
        if not is_text(video.name):
            raise InputError(f"{path}: the videoID {video.name!r:.40} is not text.")
        if not all(_are_ten_captions(captions) for captions in video.captions):
            raise InputError(f"{path}: {video.name} needs ten captions in each language.")


def _are_ten_captions(captions: object) -> bool:
    """Say whether a value from the JSON file is a list of ten captions, none of them blank."""
    if not isinstance(captions, list) or len(captions) != CAPTIONS_PER_VIDEO:
        return False
    return all(is_text(caption) and caption.strip() for caption in captions)
