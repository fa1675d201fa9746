"""Ids: hashes of what decides a result. Paths and devices never enter one."""

from dataclasses import dataclass
from typing import Any

from mmt.backbones import BACKBONES
from mmt.config import Config
from mmt.data.masking import read_mask
from mmt.fusions.lookup import find_fusion
from mmt.objectives import stages_of
from mmt.retrieval.bert import bert_identity
from mmt.retrieval.dense import DenseOptions
from mmt.support.files import digest
from mmt.trial.data_folder import DataFolder

EVALUATION_REVISION = 1  # raise it when decoding or scoring changes
RETRIEVER_REVISION = 1


@dataclass(frozen=True)
class Identity:
    trial: str
    stages: list[str]  # each covers those before it, and nothing that comes after
    data: dict[str, Any]  # the content hashes of each split


def identify(config: Config, folder: DataFolder) -> Identity | None:
    """None while the trial's features are absent."""
    if folder.lack(config):
        return None
    system, fusion = config.system, find_fusion(config.system.fusion)
    data = _data(config, folder)
    trained: Any = {
        "system": system.hashed(without={"fusion", "mask", "objective"}),
        "mask": read_mask(system.mask).to_json(),
        "backbone": [BACKBONES[system.backbone].revision, config.backbone.hashed()],
        "fusion": [fusion.identity, fusion.kind.revision, config.fusion.hashed(without={"bert"})],
        "images": config.images and config.images.hashed(),
        "training": config.training.hashed(),
        "data": [data["train"], data["val"]],
        "retriever": retriever_id(config, folder),
    }
    stages = []
    for stage in stages_of(config):
        trained = digest([trained, stage.name, stage.revision, stage.settings()])
        stages.append(trained)
    trial = digest([trained, EVALUATION_REVISION, config.decoding.hashed(), data])
    return Identity(trial, stages, data)


def retriever_id(config: Config, folder: DataFolder) -> str | None:
    real = folder.features(config, real=True)
    if real is None or not isinstance(config.fusion, DenseOptions):
        return None
    pictured, pair = folder.pictured(config)
    options = config.fusion.hashed(without={"bert", "retrieved"})
    content = [pictured.captions_digest(pair), real.fingerprint("train"), pictured.held_out(pair)]
    return digest([RETRIEVER_REVISION, options, bert_identity(config.fusion.bert), content])


def _data(config: Config, folder: DataFolder) -> dict[str, Any]:
    splits, source = folder.splits(config.system.pair), folder.features(config)
    data: dict[str, Any] = {name: {"text": split.text_digest} for name, split in splits.items()}
    if source is not None:
        own_image = find_fusion(config.system.fusion).kind.own_image
        for name in data if own_image == "always" else ["train"]:
            data[name]["features"] = source.fingerprint(name)
        if own_image == "never":
            pictured, pair = folder.pictured(config)
            data["train"]["pool"] = [source.corpus["train"].text_digest, pictured.held_out(pair)]
    return data
