"""What a data folder holds, and everything that is wrong with it."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from mmt.config import Config
from mmt.data.corpus import Split
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.resolve import resolve
from mmt.speed.hardware import choose
from mmt.trial.data_folder import DataFolder
from mmt.trial.rehearsal import rehearse
from mmt.vision.layouts import FeatureQuery, find_features
from mmt.vision.sources import parse_features
from mmt.vision.stored import LAYERS

SAMPLED_ROWS = 64


@dataclass
class Checked:
    found: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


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


def warnings(data: DataFolder, pair: str) -> list[str]:
    """What `mmt check` warns of in the text, for the commands that train on it."""
    return overlaps(data.splits(pair))


def check(folder: DataFolder, settings: dict[str, Any]) -> Checked:
    config = resolve(settings)
    splits, faults = folder.survey(config.system.pair)
    checked = Checked(found=list(map(_describe, splits.values())), faults=faults)
    if "train" not in splits:
        return checked
    checked.warnings += overlaps(splits)

    own = {key.lower() for key in vars(config.fusion)} if "fusion" in config.plug_ins else set()
    ours = {key: value for key, value in settings.items() if key.lower() not in own}
    configs = {name: resolve(ours | {"fusion": name}) for name in FUSIONS}
    configs[config.system.fusion] = config
    images = next(each.images for each in configs.values() if each.images)
    for kind in LAYERS:
        _check_features(
            FeatureQuery(folder.root, parse_features(images.features)[1], kind, splits), checked
        )
    if not checked.faults:
        lacks = {name: folder.lack(each) for name, each in configs.items()}
        ready = ", ".join(fusion for fusion, lack in lacks.items() if not lack)
        checked.found.append(f"Fusions that can run with features={images.features}: {ready}")
        checked.warnings += dict.fromkeys(str(lack) for lack in lacks.values() if lack)
        if config.plug_ins and not folder.lack(config):
            _try_plug_ins(config, folder, checked)
    return checked


def _try_plug_ins(config: Config, folder: DataFolder, checked: Checked) -> None:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            checked.warnings += rehearse(config, folder, Path(scratch), choose())
    except InputError as error:
        checked.faults.append(str(error))
        return
    names = ", ".join(each.name for each in config.plug_ins.values())
    checked.found.append(f"{names}: trained one step, translated, saved and loaded")


def _check_features(wanted: FeatureQuery, checked: Checked) -> None:
    files, faults = find_features(wanted)
    checked.faults += faults
    for split, file in files.items():
        try:
            _ = file.checked_digest
        except InputError as error:
            checked.faults.append(str(error))
            continue
        sample = file.bank()[np.arange(min(file.shape[0], SAMPLED_ROWS))]
        checked.found.append(
            f"{split}: {wanted.kind} features {file.shape} in {file.path.name}, "
            f"mean {sample.mean():.3g}, deviation {sample.std():.3g}"
        )
    if files and not faults:
        gaps = [split for split in wanted.splits if split not in files]
        checked.warnings += [f"{split} has no {wanted.kind} features." for split in gaps]


def _describe(split: Split) -> str:
    lengths = [len(sentence.split()) for sentence in split.source]
    return (
        f"{split.name}: {len(split):,} sentences of {mean(lengths):.1f} words (longest "
        f"{max(lengths)}), {'with' if split.target else 'no'} references, "
        f"{'with' if split.images else 'no'} image names"
    )
