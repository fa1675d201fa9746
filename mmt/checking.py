"""What a data folder holds, and everything that is wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import mean
from typing import Any

import numpy as np

from mmt.data.corpus import Corpus, Split
from mmt.errors import InputError
from mmt.folder import DataFolder
from mmt.fusions import FUSIONS
from mmt.settings import resolve
from mmt.vision.sources import parse_features
from mmt.vision.stored import LAYERS, find_features

SAMPLED_ROWS = 64


@dataclass
class Checked:
    found: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.faults += [line for line in str(error).splitlines() if line not in self.faults]


def overlaps(splits: dict[str, Split]) -> list[str]:
    trained, warnings = set(splits["train"].source), []
    for name, split in splits.items():
        lines = [number for number, line in enumerate(split.source, 1) if line in trained]
        if lines and name != "train":
            warnings.append(
                f"{len(lines)} of {len(split):,} source sentences in {name} are also in train "
                f"(first: line {lines[0]})."
            )
    return warnings


def check(folder: DataFolder, settings: dict[str, Any]) -> Checked:
    checked, pair = Checked(), resolve(settings).system.pair
    corpus, splits = Corpus(folder.root, pair, folder.manifest), {}
    for name in corpus.names:
        with checked.noting_faults():
            splits[name] = corpus.read(name)
            checked.found.append(_describe(splits[name]))
    if "train" not in splits:
        return checked
    checked.warnings += overlaps(splits)

    images = resolve(settings | {"fusion": "gated"}).images
    assert images is not None
    name = parse_features(images.features)[1]
    for kind in LAYERS:
        for split in splits.values():
            with checked.noting_faults():
                files = find_features(folder.root, name, kind, splits, only=split.name)
                if file := files.get(split.name):
                    sample = file.bank()[np.arange(min(len(split), SAMPLED_ROWS))]
                    checked.found.append(
                        f"{split.name}: {kind} features {file.shape} in {file.path.name}, "
                        f"mean {sample.mean():.3g}, deviation {sample.std():.3g}"
                    )
                    file.checked_digest  # noqa: B018
                elif files:
                    checked.warnings.append(f"{split.name} has no {kind} features.")
    if not checked.faults:
        lacks = {each: folder.lack(resolve(settings | {"fusion": each})) for each in FUSIONS}
        ready = ", ".join(fusion for fusion, lack in lacks.items() if not lack)
        checked.found.append(f"Fusions that can run with features={images.features}: {ready}")
        checked.warnings += dict.fromkeys(str(lack) for lack in lacks.values() if lack)
    return checked


def _describe(split: Split) -> str:
    lengths = [len(sentence.split()) for sentence in split.source]
    return (
        f"{split.name}: {len(split):,} sentences of {mean(lengths):.1f} words (longest "
        f"{max(lengths)}), {'with' if split.target else 'no'} references, "
        f"{'with' if split.images else 'no'} image names"
    )
