"""What a data folder holds, and everything that is wrong with it."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.manifest import manifest_file
from mmt.data.overlap import with_seen_rows
from mmt.data.readers.captions import TASK_2
from mmt.data.readers.layout import ONLY_AUDITED
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.fusions.base import objects_of
from mmt.resolve import resolve
from mmt.speed.hardware import choose
from mmt.support.files import cache_folder
from mmt.trial import inputs
from mmt.trial.data_folder import DataFolder
from mmt.trial.inventory import inventory
from mmt.trial.kinds import config_to_train, keys_of_our_model, trials_to_try
from mmt.trial.plugin_check import check_plugin
from mmt.vision.feature_layouts import FeatureQuery, find_features
from mmt.vision.image_records import EXTRACTION, record_path
from mmt.vision.sources import parse_features
from mmt.vision.stored import LAYERS, FeatureFile, feature_folder

SAMPLED_ROWS = 64


@dataclass
class Survey:
    found: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # what became of each


def check(folder: DataFolder, settings: dict[str, Any]) -> Survey:
    checked, config = Survey(), config_to_train(settings)
    usual = config.system.pair
    pair = usual if "pair" in map(str.lower, settings) else folder.own_pair(usual)
    if pair != usual:
        settings = settings | {"pair": pair}
        checked.warnings.append(f"There is no {usual}, so {pair} was checked: --set pair={pair}.")
    given, settings = settings, keys_of_our_model(settings)
    splits, checked.faults = folder.survey(pair)
    checked.found += map(_describe, splits.values())
    checked.warnings += inputs.text_warnings(folder, pair)
    corpus, manifest = folder.corpus(pair), manifest_file(folder.root)
    uses = ({manifest: "the corpus's description"} if manifest.exists() else {}) | corpus.uses
    _check_photos(folder, pair, splits, checked, uses)
    if "train" in splits:
        checked.warnings += inputs.overlap_warnings(with_seen_rows(splits))
        if not checked.faults:
            checked.warnings += inputs.repeated_image_warnings(folder.identified(pair))
        checked.faults += inputs.overlap_faults(folder, splits)
        _check_models(folder, settings, splits, checked, uses)
    if corpus.untrainable:
        checked.found.append(ONLY_AUDITED)
    if config.system.mask != "none" and not checked.faults:
        checked.found.append(str(inputs.hidden_words(resolve(settings), folder)))
    if not checked.faults:
        _try_trainer(folder, given, checked)
    at_fault = (
        path for path in folder.root.glob("features_*/*") if str(path) in str(checked.faults)
    )
    uses |= {path: "" for path in at_fault if path not in uses}
    checked.files = inventory(folder.root, uses, corpus.passed | inputs.misnamed(folder))
    checked.warnings = list(dict.fromkeys(checked.warnings))
    checked.faults = list(dict.fromkeys(checked.faults))
    return checked


def _check_photos(
    folder: DataFolder, pair: str, splits: dict[str, Split], checked: Survey, uses: dict[Path, str]
) -> None:
    try:
        photo_source = folder.photo_source(pair)
        for split in (text for text in splits.values() if photo_source and text.images):
            names = list(dict.fromkeys(split.image_names))
            if gaps := [
                n for n, found in zip(names, photo_source.hashes(names), strict=True) if not found
            ]:
                checked.warnings.append(
                    f"{len(gaps):,} of {len(names):,} photos of {split.name} are missing from "
                    f"{photo_source}, or have a name that fits several, such as '{gaps[0]}'."
                )
        uses |= {
            archive.path: "photos" for archive in photo_source.archives if archive.path not in uses
        }
    except InputError as error:
        checked.warnings.append(f"{error} Only `mmt features` needs the photos.")


def _check_models(
    folder: DataFolder,
    settings: dict[str, Any],
    splits: dict[str, Split],
    checked: Survey,
    uses: dict[Path, str],
) -> None:
    config = resolve(settings)
    pair = config.system.pair
    if pair.startswith("en-") and (folder.root / TASK_2 / "raw").is_dir():
        uses[folder.root / TASK_2] = "further captions of train, for the retriever"
    own = {key.lower() for key in vars(config.fusion)} if "fusion" in config.plug_ins else set()
    ours = {key: value for key, value in settings.items() if key.lower() not in own}
    backbone = config.components["backbone"].kind
    fitting = [name for name, kind in FUSIONS.items() if not kind.unfit(backbone)]
    configs = {name: resolve(ours | {"fusion": name}) for name in fitting}
    configs[config.system.fusion] = config
    images = next(config.images for config in configs.values() if config.images)
    objects = str(settings.get("objects", objects_of(config.fusion))).lower()
    for kind in LAYERS:
        name = objects if kind == "objects" else parse_features(images.features)[1]
        wanted = FeatureQuery(folder.root, name, kind, splits)
        files = _check_features(wanted, checked)
        checked.warnings += [assumed for file in files.values() for assumed in file.assumed]
        checked.faults += inputs.feature_faults(folder, pair, splits, files)
        _add_uses(wanted, files, uses)
    try:
        if backbone.base_revision():
            backbone.codec_for(config, [], [])
        if not checked.faults:
            checked.faults += inputs.letter_faults(inputs.unknown_letters(config, folder))
    except InputError as error:
        checked.faults.append(str(error))
    if not checked.faults:
        lacks = {name: _lack(folder, own_config) for name, own_config in configs.items()}
        ready = ", ".join(fusion for fusion, lack in lacks.items() if not lack)
        checked.found.append(f"Fusions that can run with features={images.features}: {ready}")
        asked = lacks if config.images is None else [config.system.fusion]
        checked.warnings += [str(lacks[name]) for name in asked if lacks[name]]
        if config.plug_ins and not folder.missing_features(config):
            _try_plug_ins(config, folder, checked)


def _lack(folder: DataFolder, config: Config) -> InputError | None:
    try:
        return folder.missing_features(config)
    except InputError as error:  # the features are sound, but do not serve this fusion
        return error


def _try_plug_ins(config: Config, folder: DataFolder, checked: Survey) -> None:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            checked.warnings += check_plugin(config, folder, Path(scratch), choose())
    except InputError as error:
        checked.faults.append(str(error))
        return
    names = ", ".join(plug_in.name for plug_in in config.plug_ins.values())
    checked.found.append(f"{names}: trained one step, translated, saved and loaded")


def _try_trainer(folder: DataFolder, given: dict[str, Any], checked: Survey) -> None:
    """Run the user's own trainer on a few sentences, if the keys name one."""
    try:
        for trial in trials_to_try(given, folder):
            if lack := trial.inputs.missing_features:
                checked.warnings.append(f"The trainer is not tried with images. {lack}")
            else:
                checked.found.append(trial.try_out(choose()))
    except InputError as error:
        checked.faults.append(str(error))


def _add_uses(wanted: FeatureQuery, files: dict[str, FeatureFile], uses: dict[Path, str]) -> None:
    folder = feature_folder(wanted.root, wanted.name)
    for split, file in files.items():
        path = folder if file.path.parent.parent == cache_folder() else file.path
        if wanted.kind == "objects":
            uses |= dict.fromkeys(set(folder.glob("*")) - uses.keys() - {path}, "")
        uses[path] = "; ".join(filter(None, [uses.get(path), f"{split}, {wanted.kind} features"]))
        uses |= dict.fromkeys([record_path(file.path), folder / EXTRACTION], "")


def _check_features(wanted: FeatureQuery, checked: Survey) -> dict[str, FeatureFile]:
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
            f"mean {sample.mean():.3g}, deviation {sample.std():.3g}; {file.order}"
        )
    if files and not faults:
        gaps = [split for split in wanted.splits if split not in files]
        checked.warnings += [f"{split} has no {wanted.kind} features." for split in gaps]
    return files


def _describe(split: Split) -> str:
    references = 1 + len(split.others) if split.others else "with" if split.target else "no"
    lengths = [len(sentence.split()) for sentence in split.source]
    return (
        f"{split.name}: {len(split):,} sentences of {mean(lengths):.1f} words (longest "
        f"{max(lengths)}), {references} references, "
        f"{'with' if split.images else 'no'} image names"
        f"{', in contrastive pairs' if split.is_in_pairs else ''}"
    )
