"""Work of the first two releases that has its old id, and that today's code would not give.

The changelog lists both faults. Any later change to results raises a revision, and so changes ids.
"""

from typing import NamedTuple

import torch

from mmt.config import Config
from mmt.errors import Damaged
from mmt.fusions import fusion_of
from mmt.model.network import ACTOR
from mmt.objectives import stages_of
from mmt.objectives.base import Row
from mmt.speed.hardware import borrowing
from mmt.store.folders import Store, TrialFolder
from mmt.store.migrations import has_leaking_controls, is_unchecked
from mmt.store.records import Result
from mmt.support.console import say
from mmt.training.averaging import AVERAGED_NLL
from mmt.training.checkpoints import StageFolder, read_groups
from mmt.translation.likelihood import likelihoods
from mmt.trial import build
from mmt.trial.base import Identity
from mmt.trial.data_folder import DataFolder
from mmt.vision.sources import parse_features

FAR_WORSE = 0.05  # nats a token
BAD_AVERAGE = "it kept a mean of weights that is far worse than its last epoch"
LEAKING_CONTROL = "its control kept the edges or the number of objects of the real image"
LEAKING_AUDIT = "its wrong images kept the edges of the real one"


class Outdated(NamedTuple):
    cause: str
    stages: list[str]  # those that must be trained again


def set_aside_outdated(config: Config, data: DataFolder, store: Store, identity: Identity) -> bool:
    """Set aside what has a known fault, and return whether anything had."""
    folder = store.trial(identity.trial)
    try:
        result = folder.result()
        if result is None:
            outdated = _in_stages(config, data, store, identity.stages)
        elif is_unchecked(folder.path):
            outdated = _in_trial(config, folder, result, identity.stages)
        else:
            outdated = None
    except Damaged:  # it is named, with its remedy, where it is read
        return False
    if outdated is None:
        return False
    work = "trained" if outdated.stages else "scored"
    say(f"Trial {folder.id} must be {work} again, since {outdated.cause}.")
    store.set_aside([folder.id], outdated.stages)
    return True


def _in_trial(
    config: Config, folder: TrialFolder, result: Result, stages: list[str]
) -> Outdated | None:
    if _had_leaking_control(config):
        return Outdated(LEAKING_CONTROL, stages)
    if result["status"] == "done" and _kept_bad_average(folder.history(), result):
        return Outdated(BAD_AVERAGE, stages)
    return Outdated(LEAKING_AUDIT, []) if has_leaking_controls(result) else None


def _in_stages(
    config: Config, data: DataFolder, store: Store, stages: list[str]
) -> Outdated | None:
    for number, stage in enumerate(stages_of(config)):
        place = StageFolder(path := store.stage(stages[number]))
        if not (is_unchecked(path) and (place.final.exists() or place.checkpoint.exists())):
            continue
        if _had_leaking_control(config):
            return Outdated(LEAKING_CONTROL, stages)
        is_averaged = stage.average_last > 1 and place.final.exists()
        if is_averaged and _holds_bad_average(config, data, store, place):
            return Outdated(BAD_AVERAGE, stages[number:])
    return None


def _had_leaking_control(config: Config) -> bool:
    """Say whether the second release let this control see something of the real image."""
    control = parse_features(config.images.features)[0] if config.images else None
    fusion = fusion_of(config).kind
    if control == "shuffled":
        return fusion.reads == "objects"
    return control is not None and (fusion.reads == "objects" or fusion.reads_classes)


def _kept_bad_average(history: list[Row], result: Result) -> bool:
    """Say whether a release that always kept the mean of the last epochs did so at a great cost."""
    last_rows = list({row["stage"]: row for row in history}.values())
    # Each stage starts from the weights that the one before it kept.
    kept_nlls = [start["valid_nll"] for start in result["stage_starts"].values()]
    kept_nlls.append(result["scores"]["val"]["nll"])
    return any(
        AVERAGED_NLL not in last and nll > last["valid_nll"] + FAR_WORSE
        for last, nll in zip(last_rows, kept_nlls, strict=False)
    )


def _holds_bad_average(config: Config, data: DataFolder, store: Store, place: StageFolder) -> bool:
    """Say the same of a stage with no trial, by measuring its weights on validation."""
    groups, history = read_groups(place.final)
    last = history[-1]
    if AVERAGED_NLL in last or last.get("diverged"):
        return False
    cpu = torch.device("cpu")
    with borrowing(cpu):
        translator, banks = build.assemble(config, data, store.retrievers, cpu)
        translator.model.load_state_dict(groups.get(ACTOR, {}))
        val = data.text(config)["val"]
        images = banks.get("val") if translator.needs_images else None
        nll = likelihoods(translator, val.source, val.target or [], images).mean
    return nll > last["valid_nll"] + FAR_WORSE
