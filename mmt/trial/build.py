"""From a config and a data folder to an untrained translator and the features that it reads."""

from pathlib import Path

import numpy as np
import torch

from mmt.backbones import BACKBONES
from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.masking import Mask, read_mask
from mmt.data.text import too_long
from mmt.data.vocabulary import Codec
from mmt.fusions.retrieving import Retrieving
from mmt.model.network import Critic, Model, Sizes
from mmt.retrieval.dense import DenseOptions, HeldOut, Retriever
from mmt.retrieval.pool import Pool, distinct_images
from mmt.retrieval.pretraining import pretrained_retriever
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import retriever_id
from mmt.vision.banks import Bank
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import Normalizer, image_names, parse_features


def training_text(train: Split) -> tuple[list[str], list[str]]:
    """Both sides, with pairs past the limit on length blanked, so that no row moves."""
    pairs = zip(train.source, train.target or [], strict=True)
    kept = [("", "") if any(map(too_long, pair)) else pair for pair in pairs]
    return [source for source, _ in kept], [target for _, target in kept]


def learn_codec(config: Config, folder: DataFolder) -> Codec:
    system, mask = config.system, read_mask(config.system.mask)
    source, target = training_text(folder.splits(system.pair)["train"])
    joint = BACKBONES[system.backbone].joint_vocabulary
    return Codec.learn(list(map(mask.apply, source)), target, system.merges, joint)


def feature_shape(config: Config, folder: DataFolder) -> tuple[int, ...]:
    source = folder.features(config)
    return source.shape if source else ()


def count_parameters(config: Config, sizes: Sizes) -> int:
    networks = [Model, Critic] if config.reinforcement else [Model]
    return sum(network(config, sizes).count_parameters() for network in networks)


def assemble(
    config: Config, folder: DataFolder, retrievers: Path, device: torch.device
) -> tuple[Translator, dict[str, Bank]]:
    """The banks are those of the splits whose own images the fusion reads."""
    codec, mask = learn_codec(config, folder), read_mask(config.system.mask)
    source, shape = folder.features(config), feature_shape(config, folder)
    model = Model(config, Sizes.of(codec, shape))
    banks, normalizer, origin = {}, Normalizer(), None
    if source and config.images:
        banks = source.banks(None if model.fusion.own_image == "always" else ["train"])
        normalizer = Normalizer.fit(config.images.feature_norm, banks["train"])
        origin = recorded_origin(folder.root, parse_features(config.images.features)[1])
    if isinstance(model.fusion, Retrieving):
        delivered = banks.pop("train").mapped(normalizer)
        model.fusion.use_pool(_pool(config, folder, delivered, mask, retrievers, device))
    characters, model = tuple(folder.manifest.characters), model.to(device)
    return Translator(config, codec, mask, model, shape, normalizer, characters, origin), banks


def mirror(translator: Translator) -> Critic:
    critic = Critic(translator.config, Sizes.of(translator.codec, translator.feature_shape))
    if isinstance(critic.fusion, Retrieving) and isinstance(translator.model.fusion, Retrieving):
        critic.fusion.use_pool(translator.model.fusion.pool)
    return critic.to(translator.device)


def _pool(
    config: Config,
    folder: DataFolder,
    delivered: Bank,
    mask: Mask,
    retrievers: Path,
    device: torch.device,
) -> Pool:
    pictured, pair = folder.pictured(config)
    splits, held_out = pictured.splits(pair), set(pictured.held_out(pair))
    names = image_names(splits["train"])
    rows = np.array([row for row, name in enumerate(names) if name not in held_out])
    first, image_of_caption = distinct_images([names[row] for row in rows])
    captions = [mask.apply(splits["train"].source[row]) for row in rows]

    retriever, real = None, folder.features(config, real=True)
    if isinstance(config.fusion, DenseOptions) and real:
        banks = real.banks(["train", "val"])
        image_of_row = dict(zip(rows.tolist(), image_of_caption.tolist(), strict=True))
        lessons = [(row, text) for row, text in pictured.captions(pair) if row in image_of_row]
        retriever = pretrained_retriever(
            retrievers / str(retriever_id(config, folder)),
            config.fusion,
            [text for _, text in lessons],
            np.array([image_of_row[row] for row, _ in lessons]),
            banks["train"][rows[first]],
            device,
        )
        if "val" in banks:
            retriever = _with_recall(retriever, splits["val"], banks["val"], mask)
    return Pool(captions, image_of_caption, delivered[rows[first]], retriever)


def _with_recall(retriever: Retriever, val: Split, images: Bank, mask: Mask) -> Retriever:
    first, image_of_sentence = distinct_images(image_names(val))
    sentences = retriever.encoder.encode(list(map(mask.apply, val.source)))
    held_out = HeldOut(sentences, images[first], image_of_sentence)
    return Retriever(retriever.encoder, retriever.towers, retriever.images, held_out)
