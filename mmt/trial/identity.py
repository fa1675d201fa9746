"""Works out the id of a trial that trains one of our models, and the ids of its stages.

A *trial* is one training run, and a *stage* is one part of its training, such as likelihood
training before reinforcement learning. A *plug-in* is a user's own code for a part of either.
`TrainingTrial` calls `identify`.

An id is a hash of all that decides a result, and stored work is found by it. So what enters these
hashes, in which order and under which names, is frozen. Something new may enter only where it has a
value that no release could give it.
"""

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
# These enter an id in another way: as code, as hidden words, as stages and as the text itself.
HASHED_OTHERWISE = {"fusion", "mask", "objective", "min_test_sentences"}


def identify(config: Config, folder: DataFolder) -> Identity | None:
    """Work out a trial's ids. Return None while its image features, which enter them, are
    absent.
    """
    folder.check_trainable(config.system.pair)
    if folder.missing_features(config):
        return None
    data_hashes = _data_hashes(config, folder)
    plug_ins = _training_plug_ins(config)

    # Each stage's id is a hash of the one before it, so it covers all earlier training.
    training_so_far: Any = _start_of_training(config, folder, data_hashes)
    stage_ids: list[str] = []
    for stage in stages_of(config):
        settings = stage.settings()
        is_shared_by_all_objectives = not stage_ids and objective_of(config).after_mle
        if not is_shared_by_all_objectives:
            settings = settings | plug_ins
        training_so_far = digest([training_so_far, stage.name, stage.revision, settings])
        stage_ids.append(training_so_far)

    deciding = [training_so_far, EVALUATION_REVISION, config.decoding.hashed(), data_hashes]
    # These count only where there are any, so that earlier trials keep their ids.
    for addition in (plug_ins, _copies(config, folder), _scored_in_new_form(config, folder)):
        if addition:
            deciding.append(addition)
    return Identity(digest(deciding), stage_ids, data_hashes)


def _start_of_training(
    config: Config, folder: DataFolder, data_hashes: dict[str, Any]
) -> dict[str, Any]:
    """Gather what every stage depends on: the model, the recipe, and the data that it learns from.

    The test sets are left out, so that a new one reuses the training.
    """
    backbone = backbone_of(config)
    fusion = fusion_of(config)
    training_data = folder.training_data(config)
    start = {
        "system": config.system.hashed(without=HASHED_OTHERWISE) | {"backbone": backbone.identity},
        "mask": training_data.mask.to_json(),
        "backbone": [backbone.kind.revision, config.backbone.hashed()],
        "fusion": [
            fusion.identity,
            fusion.kind.revision_with(config.fusion),
            fusion.kind.hashed_options(config.fusion),
        ],
        "images": config.images and config.images.hashed(),
        "training": config.training.hashed(),
        "data": [data_hashes["train"], data_hashes["val"]],
        # Any fusion may add something here. The name is from when only retrievers did.
        "retriever": fusion.kind.data_identity(config.fusion, training_data),
    }
    if pretrained_revision := backbone.kind.base_revision():
        backbone.kind.codec_for(config, [], [])  # this refuses a pair that the model does not know
        start["base"] = pretrained_revision
    return start


def _copies(config: Config, folder: DataFolder) -> dict[str, list[str]]:
    """Return the image ids of each scored split that has one image under several names.

    They decide which wrong images the split's sentences are tested with, and nothing in training.
    So they enter the trial's id, and not the ids of its stages.
    """
    copies = {}
    for name, split in folder.text(config).items():
        if name != "train" and split.local_image_ids != split.image_names:
            copies[name] = split.local_image_ids
    return copies


def _scored_in_new_form(config: Config, folder: DataFolder) -> list[str]:
    """Name the splits for which earlier releases left a pretrained model's output in a wrong form.

    The names give such a trial a new id, so that it is scored again. Either the references have
    spaces around each virama (a character of Indic scripts), or they were lower-cased and tokenised
    without their text showing it.
    """
    names = []
    for name, split in folder.text(config).items():
        is_converted = split.scored_as is not None and not split.references.raw
        if name == "train" or not is_converted or not split.target:
            continue
        form = Form.of(split.references)
        shows_its_form = form.lower_case and form.tokenized
        hides_its_form = "lc.norm.tok" in split.steps and not shows_its_form
        if form.spaced_viramas or hides_its_form:
            names.append(name)
    return names


def _training_plug_ins(config: Config) -> dict[str, Any]:
    """Return the hash of the code, and the options, of a user's own objective and reward."""
    keys = config.plug_ins.keys() & {"objective", "reward"}
    plug_ins = {}
    for key in keys:
        options = getattr(config, key) or Options()
        # The objective's option `reward` may hold a plug-in's path, which must not enter an id.
        plug_ins[key] = [config.plug_ins[key].identity, options.hashed(without=keys)]
    return plug_ins


def _data_hashes(config: Config, folder: DataFolder) -> dict[str, Any]:
    """Return, by split, the hashes of the text and of the features that the trial reads."""
    hashes: dict[str, Any] = {}
    for name, split in folder.splits(config.system.pair).items():
        hashes[name] = {"text": split.text_digest}
    for name, split in folder.text(config).items():
        if split.scored_as:  # a pretrained model reads the raw form of the text
            hashes[name]["raw"] = split.text_digest

    feature_source = folder.features(config)
    if feature_source is None:
        return hashes
    own_image = fusion_of(config).kind.own_image
    splits_with_images = list(hashes) if own_image == "always" else ["train"]
    for name in splits_with_images:
        hashes[name]["features"] = feature_source.fingerprint(name)
    if own_image == "never":  # it retrieves images from a pool, which may be another corpus's
        pictured, pair = folder.pictured(config)
        hashes["train"]["pool"] = [
            feature_source.corpus["train"].text_digest,
            pictured.held_out(pair),
        ]
    return hashes
