"""From a config and a data folder to an untrained translator, its features and its trainer."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.text import too_long
from mmt.data.vocabulary import Codec
from mmt.errors import InputError
from mmt.fusions.base import objects_of
from mmt.model.network import Model, Sizes, trained_parameters
from mmt.objectives import objective_of
from mmt.objectives.base import Learner
from mmt.speed.hardware import Hardware
from mmt.support.console import say
from mmt.support.randomness import stream_seed
from mmt.training.trainer import Trainer
from mmt.translation.model_folder import Detector
from mmt.translation.translator import TooManySubwords, Translator
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank
from mmt.vision.detection import side_of
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import Normalizer, parse_features


def training_text(train: Split) -> tuple[list[str], list[str]]:
    """Both sides, with pairs past the limit on length blanked, so that no row moves."""
    pairs = zip(train.source, train.target or [], strict=True)
    kept = [("", "") if any(map(too_long, pair)) else pair for pair in pairs]
    return [source for source, _ in kept], [target for _, target in kept]


def learn_codec(config: Config, folder: DataFolder) -> Codec:
    folder.check_trainable(config.system.pair)
    system, mask = config.system, folder.mask(config)
    source, target = training_text(folder.splits(system.pair)["train"])
    source = list(map(mask.apply, source))
    return backbone_of(config).kind.codec_for(config, source, target)


def feature_shape(config: Config, folder: DataFolder) -> tuple[int, ...]:
    source = folder.features(config)
    return source.shape if source else ()


def assemble(
    config: Config, folder: DataFolder, retrievers: Path, device: torch.device
) -> tuple[Translator, dict[str, Bank]]:
    """The banks are those of the splits whose own images the fusion reads."""
    codec, mask = learn_codec(config, folder), folder.mask(config)
    source, shape = folder.features(config), feature_shape(config, folder)
    sizes = Sizes.of(codec, shape)
    if cause := too_large(count_parameters(config, sizes)):
        raise InputError(cause)
    model = Model(config, sizes, codec.specials)
    fusion, banks, normalizer, origin, images = model.fusion, {}, Normalizer(), None, None
    if source and config.images:
        banks = source.banks(None if fusion.own_image == "always" else ["train"])
        normalizer = Normalizer.fit(config.images.feature_norm, banks["train"])
        origin = recorded_origin(folder.root, parse_features(config.images.features)[1])
        images = banks["train"].mapped(normalizer)
        banks = {} if fusion.borrows_images else banks  # those match none of the sentences
    data = folder.training_data(config, retrievers)
    model.use_prepared(fusion.prepare_data(config.fusion, data, images, device))
    manifest = folder.manifest_of(config.system.pair)
    characters, model = tuple(manifest.characters), model.to(device)
    mask = replace(mask, of_raw_text=codec.is_raw)
    parts = config, codec, mask, model, shape, normalizer, characters, origin
    joins = manifest.segmented is not False
    detector = _detector(config, folder, images.classes) if images and images.classes else None
    return Translator(*parts, manifest.cased or codec.is_raw, joins, detector), banks


def _detector(config: Config, folder: DataFolder, classes: tuple[str, ...]) -> Detector | None:
    origin = recorded_origin(folder.root, objects_of(config.fusion))
    if not origin:
        return None
    return Detector(weights=origin["weights"], classes=classes, side=side_of(origin))


def _check_subwords(translator: Translator, split: Split) -> None:
    try:
        for side, sentences in enumerate([split.source, split.target or []]):
            translator.check_subwords(sentences, side)
    except TooManySubwords as error:
        raise InputError(f"{split.name}, line {error.row + 1}: {error.cause}") from None


def make_trainer(
    translator: Translator, splits: dict[str, Split], banks: dict[str, Bank], hardware: Hardware
) -> Trainer:
    config, val = translator.config, splits["val"]
    for split in (text for name, text in splits.items() if name != "train"):
        _check_subwords(translator, split)
    source, target = training_text(splits["train"])
    examples = translator.examples(source, target, banks.get("train"))
    limit = min(config.training.max_training_tokens, translator.most_subwords)
    longest = np.maximum(examples.source.lengths, examples.target.lengths) - 1
    rows = np.flatnonzero((longest > 0) & (longest <= limit))
    if not len(rows):
        raise InputError(f"Every training pair is longer than max_training_tokens={limit}.")
    if left_out := len(examples) - len(rows):
        say(f"Leaving out {left_out:,} training pairs longer than max_training_tokens={limit}.")
    torch.default_generator.manual_seed(stream_seed(config.system.seed, "helpers"))
    helpers = objective_of(config).helpers(translator.model)
    helpers = {name: helper.to(translator.device) for name, helper in helpers.items()}
    learner = Learner(translator.model, helpers, translator.codec, examples, target)
    validation = translator.examples(val.source, val.target, banks.get("val"))
    return Trainer(translator, learner, rows, validation, val.target or [], hardware)


BYTES_A_PARAMETER = 16  # the weight, its gradient and Adam's two moments


class _Undrawn(TorchFunctionMode):
    """Drawing normal values that do not exist costs torch two seconds of imports."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") == "normal_":
            return arguments[0] if arguments else keywords["tensor"]
        return function(*arguments, **keywords or {})


def count_parameters(config: Config, sizes: Sizes) -> int:
    """The trained ones, of the model and of its objective's own networks."""

    def count() -> int:
        model = Model(config, sizes)
        return sum(map(trained_parameters, [model, *objective_of(config).helpers(model).values()]))

    with torch.random.fork_rng([]):
        try:
            with torch.device("meta"), _Undrawn():
                return count()
        except Exception as error:
            if "overflow" in str(error).lower():
                raise InputError("The model is too large for torch to describe.") from None
        return count()  # a plug-in may need real values, such as pretrained weights, to start


def too_large(parameters: int) -> str | None:
    """Why this machine cannot train a model."""
    needed = parameters * BYTES_A_PARAMETER
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed <= memory:
        return None
    return (
        f"The model has {parameters:,} parameters, which need {needed / 1e9:,.0f} GB to train. "
        f"This machine has {memory / 1e9:,.0f} GB."
    )
