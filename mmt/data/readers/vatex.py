"""VaTeX's JSON. Its test set is not public, so Wu et al. use half of its validation videos."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from mmt.data.corpus import Split, prepared_split
from mmt.data.manifest import Manifest
from mmt.data.names import MissingLanguage
from mmt.data.text import is_text, read_text
from mmt.errors import InputError

CAPTIONS = {"en": "enCap", "zh": "chCap"}
PARALLEL = 5  # the last captions of each video
MANIFEST = Manifest(name="VaTeX (Wang et al., 2019)", raw=True, characters=["zh"])
OF_OTHER_LAYOUTS = ("splits", "references", "columns", "images", "segmented")


def is_vatex(root: Path) -> bool:
    return any(root.glob("vatex_train*.json"))


class Vatex:
    names = ("train", "val", "test")
    untrainable = None

    def __init__(self, root: Path, pair: str, manifest: Manifest = MANIFEST) -> None:
        self.root, self.languages, self.manifest = root, pair.split("-"), manifest
        self.uses: dict[Path, str] = {}
        self.passed: dict[Path, str] = {}
        idle = [key for key in OF_OTHER_LAYOUTS if getattr(manifest, key)]
        self.warnings = [f"corpus.yaml: `{key}` has no effect on VaTeX." for key in idle]
        self._videos = cache(self._read_videos)
        if set(self.languages) - CAPTIONS.keys():
            raise MissingLanguage(
                f"{root} holds VaTeX, whose pairs are en-zh and zh-en, not {pair}.", CAPTIONS
            )

    def _read_videos(self, part: str) -> list[tuple[str, list[list[str]]]]:
        paths = sorted(self.root.glob(f"vatex_{part}*.json"))
        if len(paths) != 1:
            raise InputError(f"{self.root} needs one vatex_{part}*.json, and has {len(paths)}.")
        self.uses[paths[0]] = "train" if part == "train" else "val, and its second half test"
        try:
            videos = [
                (video["videoID"], [video[CAPTIONS[language]] for language in self.languages])
                for video in json.loads(read_text(paths[0]))
            ]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{paths[0]} is not a JSON list of videoID, enCap and chCap: {error}"
            ) from None
        if len(videos) < 2:
            raise InputError(f"{paths[0]} lists fewer than two videos.")
        for name, sides in videos:
            if not is_text(name):
                raise InputError(f"{paths[0]}: the videoID {name!r:.40} is not text.")
            if not all(map(_ten_captions, sides)):
                raise InputError(f"{paths[0]}: {name} needs ten captions in each language.")
        return videos

    def read(self, name: str) -> Split:
        videos = self._videos("train" if name == "train" else "val")
        half = len(videos) // 2
        videos = {"train": videos, "val": videos[:half], "test": videos[half:]}[name]
        source, target = (
            [caption for _, sides in videos for caption in sides[side][-PARALLEL:]]
            for side in (0, 1)
        )
        split = prepared_split(name, source, [target], self.languages, self.manifest)
        return replace(split, images=[video for video, _ in videos for _ in range(PARALLEL)])


def _ten_captions(captions: object) -> bool:
    whole = isinstance(captions, list) and all(is_text(c) and c.strip() for c in captions)
    return whole and len(captions) == 2 * PARALLEL  # type: ignore[arg-type]
