"""Whether a stored trial and its stages are what today's code would give.

An id covers keys and data, but not our own code, nor a file that a plug-in loads. So each folder
keeps the figures of a probe. When the code may have changed, the probe and a few of the trial's
own sentences are repeated, and whatever no longer agrees is set aside.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mmt.config import Config
from mmt.errors import Damaged, InputError, describe
from mmt.model.network import ACTOR
from mmt.objectives.base import Row
from mmt.scoring import metrics
from mmt.speed.hardware import borrowing
from mmt.store.code import CODE, Checked
from mmt.store.folders import Store
from mmt.store.migrations import has_leaking_controls
from mmt.store.records import Result, SentenceFigures
from mmt.support.console import say
from mmt.support.weights import read_weights
from mmt.training.averaging import AVERAGED_NLL
from mmt.training.checkpoints import StageFolder, read_groups
from mmt.translation.evaluate import other_images
from mmt.translation.likelihood import likelihoods
from mmt.translation.translator import Translator
from mmt.trial import build
from mmt.trial.base import Identity
from mmt.trial.data_folder import DataFolder
from mmt.trial.probe import CPU, Probe, agree, run_probe
from mmt.vision.banks import Bank

SENTENCES = 16
NLL_TOLERANCE, MEAN_TOLERANCE = 3e-3, 1e-4  # of a sentence's and a split's; a card rounds otherwise
FAR_WORSE = 0.05  # nats a token
OTHER_TRAINING = "today's code trains it otherwise"
UNPROBED = "It cannot be probed on a CPU, so a change to its training would not be noticed:"
BAD_AVERAGE = "it kept a mean of weights that is far worse than its last epoch"


class Outdated(NamedTuple):
    cause: str
    stages: list[str]  # those that must be trained again


class Reuse:
    """The stored folders of one trial that trains."""

    def __init__(self, config: Config, data: DataFolder, store: Store, identity: Identity) -> None:
        self.config, self.data, self.store = config, data, store
        self.folder, self.stages = store.trial(identity.trial), identity.stages

    @cached_property
    def probe(self) -> Probe:
        try:
            return run_probe(self.config, self.data, self.store.retrievers)
        except Exception as error:  # a plug-in may need a card, and training shows any other fault
            return Probe([], [f"{UNPROBED} {describe(error)}"])

    def record_stage(self, stage: str) -> None:
        figures = self.probe.stages[: self.stages.index(stage) + 1]
        Checked(CODE, figures).write(self.store.stage(stage))

    def record_trial(self) -> None:
        Checked(CODE, self.probe.stages).write(self.folder.path)

    def set_aside_outdated(self) -> bool:
        """Returns whether anything was outdated."""
        try:
            with borrowing(CPU.device):
                result = self.folder.result()
                outdated = self._check_trial(result) if result else self._check_stages()
        except Damaged:  # it is named, with its remedy, where it is read
            return False
        if outdated:
            work = "trained" if outdated.stages else "scored"
            say(f"Trial {self.folder.id} must be {work} again, since {outdated.cause}.")
            self.store.set_aside([self.folder.id], outdated.stages)
        return bool(outdated)

    def _is_certain(self, checked: Checked | None) -> bool:
        """Whether nothing can have changed, or nothing can be repeated."""
        is_ours = checked is not None and checked.code == CODE
        return is_ours and not (self.config.plug_ins and checked and checked.figures)

    def _trains_otherwise(self, checked: Checked) -> bool:
        if checked.figures and not self.probe.stages:
            raise InputError(f"Trial {self.folder.id} cannot be checked. {self.probe.warnings[0]}")
        if agree(checked.figures, self.probe.stages):
            return False
        # A plug-in that draws numbers of its own never agrees, even with itself.
        again = run_probe(self.config, self.data, self.store.retrievers)
        return agree(again.stages, self.probe.stages)

    # Stages

    def _check_stages(self) -> Outdated | None:
        for number, stage in enumerate(self.stages):
            place, checked = StageFolder(path := self.store.stage(stage)), Checked.read(path)
            if self._is_certain(checked) or not (place.final.exists() or place.checkpoint.exists()):
                continue
            if checked:
                cause = OTHER_TRAINING if self._trains_otherwise(checked) else None
            else:
                cause = self._unprobed_fault(place, is_first=number == 0)
            if cause:
                return Outdated(cause, self.stages[number:])
            self.record_stage(stage)
        return None

    def _unprobed_fault(self, place: StageFolder, is_first: bool) -> str | None:
        """Check a stage from before there were probes against its own history."""
        groups, history = read_groups(place.final if place.final.exists() else place.checkpoint)
        vars(self).pop("_assembled", None)  # for the first weights again
        if is_first and not _is_close(
            self._validation_nll(), history[0]["valid_nll"], MEAN_TOLERANCE
        ):
            return OTHER_TRAINING
        if not self._load(groups.get(ACTOR, {})):
            return OTHER_TRAINING
        last = history[-1]["valid_nll"]
        return BAD_AVERAGE if last and self._validation_nll() > last + FAR_WORSE else None

    def _validation_nll(self) -> float:
        val = self.data.text(self.config)["val"]
        return likelihoods(self._translator, val.source, val.target or [], self._images).mean

    # The trial

    def _check_trial(self, result: Result) -> Outdated | None:
        checked = Checked.read(self.folder.path)
        if self._is_certain(checked):
            return None
        if checked and self._trains_otherwise(checked):
            first = next(
                number
                for number, pair in enumerate(zip(checked.figures, self.probe.stages, strict=False))
                if not agree(*([figures] for figures in pair))
            )
            return Outdated(OTHER_TRAINING, self.stages[first:])
        if result["status"] == "done" and (outdated := self._check_model(result)):
            return outdated if outdated.stages else self._check_stages() or outdated
        self.record_trial()
        return None

    def _check_model(self, result: Result) -> Outdated | None:
        if _kept_bad_average(self.folder.history(), result):
            return Outdated(BAD_AVERAGE, self.stages)
        weights, figures = self.folder.model / "weights.safetensors", self.folder.figures()["val"]
        if not weights.exists():  # the user has freed the disk, and the probe must do
            return None
        if not (self._load(read_weights(weights)) and self._predicts(self._images, figures.nll)):
            return Outdated("today's code gives its model other probabilities", self.stages)
        if has_leaking_controls(result) or not self._scores_alike(figures):
            return Outdated("today's code translates or scores it otherwise", [])
        return None

    def _predicts(self, images: Bank | None, stored: np.ndarray | None) -> bool:
        val, count = self.data.text(self.config)["val"], SENTENCES
        found = likelihoods(
            self._translator, val.source[:count], (val.target or [])[:count], _few(images)
        )
        return stored is None or all(map(_is_close, found.nll, stored[:count, 0]))

    def _scores_alike(self, figures: SentenceFigures) -> bool:
        translator, val = self._translator, self.data.text(self.config)["val"]
        scored = self.folder.translations("val")
        if len(scored) != len(val):
            raise Damaged
        counts = metrics.bleu_counts(scored, val.references, self.config.system.pair.split("-")[1])
        written = self.folder.translations("raw/val") if val.scored_as else scored
        again = translator.as_stored(
            translator.translate(val.source[:SENTENCES], _few(self._images))
        )
        if again != written[:SENTENCES] or not np.array_equal(counts, figures.bleu):
            return False
        wrong = next(other_images(translator, val, self._images), None)
        if wrong is None or figures.wrong_nll is None:
            return True
        with translator.model.fusion.seeing_instead(wrong.bank) as own:
            return self._predicts(own, figures.wrong_nll[0])

    # Today's model

    @cached_property
    def _assembled(self) -> tuple[Translator, dict[str, Bank]]:
        return build.assemble(self.config, self.data, self.store.retrievers, CPU.device)

    @property
    def _translator(self) -> Translator:
        return self._assembled[0]

    @property
    def _images(self) -> Bank | None:
        return self._assembled[1].get("val") if self._translator.needs_images else None

    def _load(self, weights: dict[str, Tensor]) -> bool:
        """False if they do not fit."""
        try:
            self._translator.model.load_state_dict(weights)
        except RuntimeError:
            return False
        return True


def _few(images: Bank | None) -> Bank | None:
    return images and images.taken(np.arange(min(SENTENCES, len(images))))


def _is_close(found: float, stored: float, tolerance: float = NLL_TOLERANCE) -> bool:
    return math.isclose(found, stored, rel_tol=tolerance, abs_tol=tolerance)


def _kept_bad_average(history: list[Row], result: Result) -> bool:
    """Whether a release that always kept the mean of the last epochs did so at a great cost."""
    last_rows = list({row["stage"]: row for row in history}.values())
    kept = [start["valid_nll"] for start in result["stage_starts"].values()]
    kept.append(result["scores"]["val"]["nll"])
    return any(
        AVERAGED_NLL not in last and nll > last["valid_nll"] + FAR_WORSE
        for last, nll in zip(last_rows, kept, strict=False)
    )
