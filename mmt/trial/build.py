"""Builds an untrained translator, its image features and its trainer, from a trial's config.

A *trial* is one training run. Real trials, checks of a user's plug-in and estimates of time all
build their models here, so they agree. The *backbone* is the translation network, the *fusion*
brings the image into it, and the *objective* is what training optimises. A *codec* turns sentences
into subword ids and back. A *bank* holds one split's image features. A *mask* hides source words.
"""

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
from mmt.data.split import Split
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
from mmt.translation.model_folder import DetectorRecord
from mmt.translation.translator import TooManySubwords, Translator
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank
from mmt.vision.detection import side_of
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import Normalizer, parse_features

BYTES_A_PARAMETER = 16  # in training: the weight, its gradient and Adam's two moments


def training_text(train: Split) -> tuple[list[str], list[str]]:
    """Return the sources and the targets to train on.

    A pair that is past the limit on length is blanked and not removed, so that every later
    sentence keeps the row of its image.
    """
    sources = []
    targets = []
    for source, target in zip(train.source, train.target or [], strict=True):
        is_kept = not (too_long(source) or too_long(target))
        sources.append(source if is_kept else "")
        targets.append(target if is_kept else "")
    return sources, targets


def learn_codec(config: Config, folder: DataFolder) -> Codec:
    """Learn a trial's subwords from its masked training text, or load a pretrained model's."""
    pair = config.system.pair
    folder.check_trainable(pair)
    mask = folder.mask(config)
    sources, targets = training_text(folder.splits(pair)["train"])
    masked_sources = list(map(mask.apply, sources))
    return backbone_of(config).kind.codec_for(config, masked_sources, targets)


def feature_shape(config: Config, folder: DataFolder) -> tuple[int, ...]:
    """Return the shape of one image's features. It is empty for a trial that reads none."""
    source = folder.features(config)
    return source.shape if source else ()


def assemble(
    config: Config, folder: DataFolder, retrievers: Path, device: torch.device
) -> tuple[Translator, dict[str, Bank]]:
    """Build an untrained translator, and the bank of each split whose own images it reads.

    A fusion that retrieves images trains its retriever here, or finds it stored in `retrievers`.
    """
    codec = learn_codec(config, folder)
    mask = folder.mask(config)
    feature_source = folder.features(config)
    shape = feature_shape(config, folder)
    sizes = Sizes.of(codec, shape)
    if cause := too_large(count_parameters(config, sizes)):
        raise InputError(cause)
    model = Model(config, sizes, codec.specials)
    fusion = model.fusion

    banks: dict[str, Bank] = {}
    normalizer = Normalizer()
    origin = None  # the network and the weights that the features came from
    training_images = None
    if feature_source and config.images:
        wanted_splits = None if fusion.own_image == "always" else ["train"]  # None means all
        banks = feature_source.banks(wanted_splits)
        normalizer = Normalizer.fit(config.images.feature_norm, banks["train"])
        _, feature_set = parse_features(config.images.features)
        origin = recorded_origin(folder.root, feature_set)
        training_images = banks["train"].mapped(normalizer)
        if fusion.borrows_images:
            banks = {}  # they are a pool to retrieve from, and match none of the sentences
    training_data = folder.training_data(config, retrievers)
    model.use_prepared(fusion.prepare_data(config.fusion, training_data, training_images, device))

    detector = None
    if training_images and training_images.classes:
        detector = _detector(config, folder, training_images.classes)
    manifest = folder.manifest_of(config.system.pair)
    is_cased = manifest.cased or codec.is_raw
    # Subword marks in the input are joined, unless the corpus is known not to be cut into subwords.
    joins_subwords = manifest.segmented is not False
    translator = Translator(
        config,
        codec,
        replace(mask, of_raw_text=codec.is_raw),
        model.to(device),
        shape,
        normalizer,
        tuple(manifest.characters),
        origin,
        is_cased,
        joins_subwords,
        detector,
    )
    return translator, banks


def _detector(
    config: Config, folder: DataFolder, classes: tuple[str, ...]
) -> DetectorRecord | None:
    """Describe the detector that found the objects, so that the model can use it on new photos.

    Returns None if the origin of the objects was not recorded.
    """
    origin = recorded_origin(folder.root, objects_of(config.fusion))
    if not origin:
        return None
    return DetectorRecord(weights=origin["weights"], classes=classes, side=side_of(origin))


def make_trainer(
    translator: Translator, splits: dict[str, Split], banks: dict[str, Bank], hardware: Hardware
) -> Trainer:
    """Encode the training and validation text, and set up what trains the translator on it.

    Training pairs that are blank or too long are left out. A sentence of any other split that is
    too long for the model is refused.
    """
    config = translator.config
    for name, split in splits.items():
        if name != "train":
            _check_subwords(translator, split)
    sources, targets = training_text(splits["train"])
    examples = translator.examples(sources, targets, banks.get("train"))

    limit = min(config.training.max_training_tokens, translator.most_subwords)
    # (pairs,): the subwords of the longer side, without the one that ends the sentence.
    lengths = np.maximum(examples.source.lengths, examples.target.lengths) - 1
    rows = np.flatnonzero((lengths > 0) & (lengths <= limit))
    if not len(rows):
        raise InputError(f"Every training pair is longer than max_training_tokens={limit}.")
    if left_out := len(examples) - len(rows):
        say(f"Leaving out {left_out:,} training pairs longer than max_training_tokens={limit}.")

    # The objective's own networks, such as A2C's critic, draw their weights from their own stream.
    torch.default_generator.manual_seed(stream_seed(config.system.seed, "helpers"))
    helpers = objective_of(config).helpers(translator.model)
    helpers = {name: helper.to(translator.device) for name, helper in helpers.items()}
    learner = Learner(translator.model, helpers, translator.codec, examples, targets)

    val = splits["val"]
    validation = translator.examples(val.source, val.target, banks.get("val"))
    return Trainer(translator, learner, rows, validation, val.target or [], hardware)


def _check_subwords(translator: Translator, split: Split) -> None:
    """Refuse a scored split with a sentence too long for the model, before any training."""
    try:
        for side, sentences in enumerate([split.source, split.target or []]):
            translator.check_subwords(sentences, side)
    except TooManySubwords as error:
        raise InputError(f"{split.name}, line {error.row + 1}: {error.cause}") from None


class _SkippingNormalDraws(TorchFunctionMode):
    """Turns `normal_` into nothing, for a model that is built without values just to be counted.

    The first call of `normal_` on a tensor without values makes torch import further modules, which
    takes two seconds.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") == "normal_":
            return arguments[0] if arguments else keywords["tensor"]
        return function(*arguments, **keywords or {})


def count_parameters(config: Config, sizes: Sizes) -> int:
    """Count the trained parameters of the model and of its objective's own networks.

    The networks are first built on torch's `meta` device, which allocates nothing, so that a model
    too large for memory can be refused. If that fails, they are built for real. Sizes that overflow
    torch's integers are refused.
    """

    def count() -> int:
        model = Model(config, sizes)
        helpers = objective_of(config).helpers(model)
        return trained_parameters(model) + sum(map(trained_parameters, helpers.values()))

    # Building draws weights. The CPU's random state is restored, so that counting changes no run.
    with torch.random.fork_rng(devices=[]):
        try:
            with torch.device("meta"), _SkippingNormalDraws():
                return count()
        except Exception as error:
            if "overflow" in str(error).lower():
                raise InputError("The model is too large for torch to describe.") from None
        # Any other error may mean that a plug-in needs real values, such as pretrained weights.
        # A true bug is raised again by this second attempt.
        return count()


def too_large(parameters: int) -> str | None:
    """Say why this machine's memory cannot train a model of this size, or return None if it can."""
    needed = parameters * BYTES_A_PARAMETER
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed <= memory:
        return None
    return (
        f"The model has {parameters:,} parameters, which need {needed / 1e9:,.0f} GB to train. "
        f"This machine has {memory / 1e9:,.0f} GB."
    )
