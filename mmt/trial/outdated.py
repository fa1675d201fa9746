"""What to do with the work that early releases stored, when a trial is about to reuse it.

A *trial* is one training run. Its work is stored in *parts*: a folder for each *stage* of training,
and one for the result. To *set aside* a part is to move it away, so that it is made again. A
*control* is noise or shuffled images in place of the real ones, and a *plug-in* is a user's code.

`mmt.store.migrations` reads the early formats. What is here needs a model or a plug-in to be run:

- The first three releases kept no record of the files that made a result, so there is none to
  compare with today's.
- The first two had faults, which the changelog lists, in work whose ids have not changed. That work
  is found and set aside. Any later change to results raises a revision, and so changes ids.
"""

from functools import cached_property
from typing import Any, NamedTuple

import torch

from mmt.config import Config
from mmt.errors import Damaged, InputError
from mmt.fusions import fusion_of
from mmt.model.network import ACTOR
from mmt.objectives import stages_of
from mmt.objectives.base import Row
from mmt.plugins.opened import WRITTEN
from mmt.speed.hardware import Hardware, borrowing
from mmt.store.code import Makers
from mmt.store.folders import Store, TrialFolder
from mmt.store.migrations import has_leaking_controls, is_from_an_early_release, is_unchecked
from mmt.store.records import Result
from mmt.store.release import edited_files
from mmt.support.console import say
from mmt.training.averaging import AVERAGED_NLL
from mmt.training.checkpoints import StageFolder, read_groups
from mmt.translation.likelihood import likelihoods
from mmt.trial import build
from mmt.trial.base import Identity, Trial
from mmt.trial.data_folder import DataFolder
from mmt.trial.parts import FileChanges, Part, code_paths
from mmt.vision.sources import parse_features

NO_RECORD = "mmt-grid's own code (it was not a release then, or left no record of its files)"
FAR_WORSE = 0.05  # nats a token, on validation
BAD_AVERAGE = "it kept a mean of weights that is far worse than its last epoch"
LEAKING_CONTROL = "its control kept the edges or the number of objects of the real image"
LEAKING_AUDIT = "its wrong images kept the edges of the real one"


class UnrecordedWork:
    """Judges those of a trial's stored parts that have no record of the files that made them.

    `reuse.py` turns to this class where it finds no record to compare today's files with.
    """

    def __init__(self, trial: Trial[Any], store: Store, hardware: Hardware) -> None:
        self._trial = trial
        self._store = store
        self._hardware = hardware

    def compare(self, part: Part) -> FileChanges:
        """List as changed every file that cannot be shown to be as it was when it made the part.

        An unedited release vouches for our own code. Nothing vouches for what a plug-in reads.
        """
        is_release = is_from_an_early_release(part.folder)
        changed = code_paths(edited_files(part.code)) if is_release else [NO_RECORD]
        opened: dict[str, str] = {}
        if part.files:
            changed += self._plug_ins_that_fail  # which runs them, so that they open their files
            opened = part.files.as_now(part.files.as_read())
            for name, file_hash in opened.items():
                if file_hash != WRITTEN:
                    changed.append(f"{part.files.path(name)} (no hash of it was kept)")
        recorded = [Makers(code={}, is_release=True, opened=opened)] if is_release else []
        return FileChanges(part, recorded, Makers.of(part.code, opened), changed)

    @cached_property
    def _plug_ins_that_fail(self) -> list[str]:
        """Run the plug-ins on a few sentences, so that the files which they open become known.

        The list is empty if that works. Otherwise it has a phrase for each plug-in, which the user
        is shown among the changed files.
        """
        try:
            self._trial.check_plugins(self._store, self._hardware)
        except InputError:
            names = [plug_in.name for plug_in in self._trial.config.plug_ins.values()]
            return [f"whatever {name} opens (it cannot be tried here)" for name in names]
        return []


class Outdated(NamedTuple):
    """A known fault in a trial's stored work."""

    cause: str
    stages: list[str]  # the ids of those that must be trained again; none if scoring is enough


def set_aside_outdated(config: Config, data: DataFolder, store: Store, identity: Identity) -> bool:
    """Set aside a trial's stored work if it has a known fault. Return whether it had."""
    folder = store.trial(identity.trial)
    outdated = None
    try:
        result = folder.result()
        if result is None:
            outdated = _fault_in_stages(config, data, store, identity.stages)
        elif is_unchecked(folder.path):
            outdated = _fault_in_result(config, folder, result, identity.stages)
    except Damaged:  # it is named, with its remedy, where it is read
        return False
    if outdated is None:
        return False
    work = "trained" if outdated.stages else "scored"
    say(f"Trial {folder.id} must be {work} again, since {outdated.cause}.")
    store.set_aside([folder.id], outdated.stages)
    return True


def _fault_in_result(
    config: Config, folder: TrialFolder, result: Result, stages: list[str]
) -> Outdated | None:
    """Look for a known fault in a finished trial of the first two releases."""
    if _had_leaking_control(config):
        return Outdated(LEAKING_CONTROL, stages)
    if result["status"] == "done" and _kept_bad_average(folder.history(), result):
        return Outdated(BAD_AVERAGE, stages)
    if has_leaking_controls(result):
        return Outdated(LEAKING_AUDIT, [])
    return None


def _fault_in_stages(
    config: Config, data: DataFolder, store: Store, stages: list[str]
) -> Outdated | None:
    """Look for a known fault in the stored stages that an unfinished trial would build on."""
    for number, stage in enumerate(stages_of(config)):
        path = store.stage(stages[number])
        stage_folder = StageFolder(path)
        holds_work = stage_folder.final.exists() or stage_folder.checkpoint.exists()
        if not (holds_work and is_unchecked(path)):
            continue
        if _had_leaking_control(config):
            return Outdated(LEAKING_CONTROL, stages)
        is_averaged = stage.average_last > 1 and stage_folder.final.exists()
        if is_averaged and _holds_bad_average(config, data, store, stage_folder):
            return Outdated(BAD_AVERAGE, stages[number:])
    return None


def _had_leaking_control(config: Config) -> bool:
    """Say whether the second release let this trial's control see something of the real image.

    It did so for fusions that read detected objects, whose number and links stayed the real ones.
    """
    if config.images is None:
        return False
    control, _ = parse_features(config.images.features)
    fusion = fusion_of(config).kind
    if control is None:
        return False
    if control == "shuffled":
        return fusion.reads == "objects"
    return fusion.reads == "objects" or fusion.reads_classes


def _kept_bad_average(history: list[Row], result: Result) -> bool:
    """Say whether a finished trial kept a mean of its last epochs' weights that was far worse.

    Early releases always kept that mean. Today it is kept only if the last epoch is no better.
    """
    last_epoch_by_stage = {row["stage"]: row for row in history}
    # Each stage starts from the weights that the one before it kept, and the last one's are scored.
    kept_nlls = [start["valid_nll"] for start in result["stage_starts"].values()]
    kept_nlls.append(result["scores"]["val"]["nll"])
    for last_epoch, kept_nll in zip(last_epoch_by_stage.values(), kept_nlls, strict=False):
        was_checked = AVERAGED_NLL in last_epoch
        if not was_checked and kept_nll > last_epoch["valid_nll"] + FAR_WORSE:
            return True
    return False


def _holds_bad_average(
    config: Config, data: DataFolder, store: Store, stage_folder: StageFolder
) -> bool:
    """Say whether a stage kept a mean of weights that is far worse than its last epoch.

    No finished trial has scored these weights, so they are measured on validation here.
    """
    weights, history = read_groups(stage_folder.final)
    last_epoch = history[-1]
    if AVERAGED_NLL in last_epoch or last_epoch.get("diverged"):
        return False
    cpu = torch.device("cpu")
    with borrowing(cpu):
        translator, banks = build.assemble(config, data, store.retrievers, cpu)
        translator.model.load_state_dict(weights.get(ACTOR, {}))
        val = data.text(config)["val"]
        images = banks.get("val") if translator.needs_images else None
        kept_nll = likelihoods(translator, val.source, val.target or [], images).mean
    return kept_nll > last_epoch["valid_nll"] + FAR_WORSE
