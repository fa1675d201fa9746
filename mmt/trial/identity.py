"""The ids of a trial that trains, and of its stages."""

from typing import Any

from mmt.backbones import backbone_of
from mmt.config import Config, Options
from mmt.data.text_forms import Form
from mmt.fusions import fusion_of
from mmt.objectives import objective_of, stages_of
from mmt.support.files import digest
from mmt.trial.base import Identity
from mmt.trial.data_folder import DataFolder

EVALUATION_REVISION = 1  # raise it when decoding or scoring changes


def identify(config: Config, folder: DataFolder) -> Identity | None:
    """None while the trial's features are absent."""
    folder.check_trainable(config.system.pair)
    if folder.missing_features(config):
        return None
    backbone, fusion = backbone_of(config), fusion_of(config)
    data, training_data = _data(config, folder), folder.training_data(config)
    system = config.system.hashed(without={"fusion", "mask", "objective", "min_test_sentences"})
    trained: Any = {
        "system": system | {"backbone": backbone.identity},
        "mask": training_data.mask.to_json(),
        "backbone": [backbone.kind.revision, config.backbone.hashed()],
        "fusion": [
            fusion.identity,
            fusion.kind.revision_with(config.fusion),
            fusion.kind.hashed_options(config.fusion),
        ],
        "images": config.images and config.images.hashed(),
        "training": config.training.hashed(),
        "data": [data["train"], data["val"]],
        "retriever": fusion.kind.data_identity(config.fusion, training_data),  # a released name
    }
    if revision := backbone.kind.base_revision():
        backbone.kind.codec_for(config, [], [])  # a pair that it does not know is refused here
        trained["base"] = revision
    stages, plug_ins = list[str](), _training_plug_ins(config)
    for stage in stages_of(config):
        is_shared = not stages and objective_of(config).after_mle
        settings = stage.settings() | ({} if is_shared else plug_ins)
        trained = digest([trained, stage.name, stage.revision, settings])
        stages.append(trained)
    parts = [trained, EVALUATION_REVISION, config.decoding.hashed(), data]
    for further in (plug_ins, _copies(config, folder), _scored_in_new_form(config, folder)):
        if further:
            parts.append(further)
    return Identity(digest(parts), stages, data)


def _copies(config: Config, folder: DataFolder) -> dict[str, list[str]]:
    """Return the images of each scored split that has one image under several names.

    They decide which wrong images its sentences are given, and nothing in training.
    """
    return {
        name: split.local_image_ids
        for name, split in folder.text(config).items()
        if name != "train" and split.local_image_ids != split.image_names
    }


def _scored_in_new_form(config: Config, folder: DataFolder) -> list[str]:
    """Name the splits for which releases left a pretrained model's output in the wrong form.

    Their references have viramas set apart, or do not show that they are lower-cased tokens.
    """
    names = []
    for name, split in folder.text(config).items():
        if name == "train" or not split.scored_as or split.references.raw:
            continue
        form = Form.of(split.references)
        hides_its_form = "lc.norm.tok" in split.steps and not (form.lower_case and form.tokenized)
        if split.target and (form.spaced_viramas or hides_its_form):
            names.append(name)
    return names


def _training_plug_ins(config: Config) -> dict[str, Any]:
    """The code and options of a user's objective and reward, each in place of its path."""
    keys = config.plug_ins.keys() & {"objective", "reward"}
    options = {key: (getattr(config, key) or Options()).hashed(without=keys) for key in keys}
    return {key: [config.plug_ins[key].identity, options[key]] for key in keys}


def _data(config: Config, folder: DataFolder) -> dict[str, Any]:
    splits, source = folder.splits(config.system.pair), folder.features(config)
    data: dict[str, Any] = {name: {"text": split.text_digest} for name, split in splits.items()}
    for name, split in folder.text(config).items():
        data[name] |= {"raw": split.text_digest} if split.scored_as else {}
    if source is not None:
        own_image = fusion_of(config).kind.own_image
        for name in data if own_image == "always" else ["train"]:
            data[name]["features"] = source.fingerprint(name)
        if own_image == "never":
            pictured, pair = folder.pictured(config)
            data["train"]["pool"] = [source.corpus["train"].text_digest, pictured.held_out(pair)]
    return data
