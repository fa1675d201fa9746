"""Estimates how long a trial will take and how much it will store, for `mmt-grid --estimate`.

A *trial* is one training run. It trains in one or more *stages*, and then translates and scores its
test sets. Here a few updates of each stage and the scoring of a few sentences are timed, and scaled
up to the whole. A *bank* holds one split's image features.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from mmt.config import Config, Decoding
from mmt.data.split import Split
from mmt.objectives import stages_of
from mmt.objectives.base import Stage, Update
from mmt.speed.hardware import Hardware
from mmt.speed.optimizer import Optimizer
from mmt.store.records import first_test_set
from mmt.training.trainer import Trainer
from mmt.translation.evaluate import evaluate
from mmt.translation.likelihood import measure
from mmt.trial import build
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank

# A stage is timed for at least so many seconds and so many updates, and scoring on so many lines.
UPDATE_SECONDS = 2
FEWEST_UPDATES = 3
SENTENCES = 64

OPEN_EPOCHS = 100  # assumed for a stage that only early stopping ends
WRITE_BYTES_A_SECOND = 300e6
# In multiples of the weights' size: a checkpoint holds them and Adam's two moments, and an epoch
# may write them once more, for averaging.
CHECKPOINT_COPIES = 3
COPIES_WRITTEN_AN_EPOCH = 4
ROLLOUT_PERCENTILE = 90  # of the targets' lengths, at which a sampled translation is cut off


@dataclass(frozen=True)
class Timing:
    """The estimate for one trial. Its lists have an entry for each stage."""

    stage_seconds: list[float]
    other_seconds: float  # setting up, translating, and testing with wrong images
    stage_bytes: list[int]
    model_bytes: int
    checkpoint_bytes: int  # at most, while it runs
    may_end_early: bool  # by early stopping, so that the seconds are an upper bound


class _StageLength(NamedTuple):
    """How long a stage runs, if early stopping does not end it first."""

    updates: int
    epochs: int


def time_trial(config: Config, data: DataFolder, shared: Path, hardware: Hardware) -> Timing:
    """Estimate a trial's time and disk space, by running a little of it.

    Nothing is stored, except that any retriever is pre-trained in `shared`, for the trials to use.
    """
    splits = data.text(config)
    # A first build caches what all trials share, so the second costs what each trial will pay.
    build.assemble(config, data, shared, hardware.device)
    started = time.perf_counter()
    translator, banks = build.assemble(config, data, shared, hardware.device)
    trainer = build.make_trainer(translator, data.text(config), banks, hardware)
    set_up_seconds = time.perf_counter() - started

    trainer = _as_if_trained(trainer)
    stages = stages_of(trainer.translator.config)
    stage_seconds = []
    stage_bytes = []
    checkpoint_bytes = []
    for stage in stages:
        size = sum(_bytes_of(network) for network in trainer.networks(stage).values())
        stage_seconds.append(_stage_seconds(trainer, stage, size))
        stage_bytes.append(size)
        checkpoint_bytes.append(size * (CHECKPOINT_COPIES + stage.average_last))

    return Timing(
        stage_seconds=stage_seconds,
        other_seconds=set_up_seconds + _scoring_seconds(trainer, splits, banks),
        stage_bytes=stage_bytes,
        model_bytes=_bytes_of(trainer.translator.model),
        checkpoint_bytes=max(checkpoint_bytes),
        may_end_early=any(_may_end_early(trainer, stage) for stage in stages),
    )


def _bytes_of(network: torch.nn.Module) -> int:
    """Return the size of a network's weights, as they would be stored."""
    return sum(tensor.numel() * tensor.element_size() for tensor in network.state_dict().values())


def _as_if_trained(trainer: Trainer) -> Trainer:
    """Return a trainer whose translations are cut off about where a trained model's would end.

    An untrained model never ends a sentence, so its translating would be timed as far too slow.
    """
    config = trainer.translator.config
    examples = trainer.learner.examples
    ratio = float(examples.target.lengths.sum() / examples.source.lengths.sum())
    decoding = config.decoding.model_copy(update={"output_ratio": ratio, "output_margin": 2})

    # Reinforcement learning also samples translations while it trains.
    objective = config.objective
    rollout_tokens = getattr(objective, "rollout_tokens", None)
    if objective and rollout_tokens:
        long_target = int(np.percentile(examples.target.lengths, ROLLOUT_PERCENTILE))
        rollout_tokens = min(rollout_tokens, long_target)
        objective = objective.model_copy(update={"rollout_tokens": rollout_tokens})

    config = replace(config, decoding=decoding, objective=objective)
    return replace(trainer, translator=replace(trainer.translator, config=config))


def _timed(trainer: Trainer, work: Callable[[], object]) -> float:
    """Return the seconds that `work` takes, including what it has queued on the trainer's GPU."""
    started = time.perf_counter()
    work()
    if trainer.hardware.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _one_epoch(trainer: Trainer, stage: Stage) -> list[Update]:
    """Plan the updates of a typical epoch of the stage."""
    random = np.random.default_rng(0)
    return stage.plan(trainer.learner.examples, random.permutation(trainer.rows), random)


def _length_of(trainer: Trainer, stage: Stage) -> _StageLength:
    """Work out a stage's updates and epochs, from whichever of its limits it reaches first.

    A stage without any limit is taken to run for `OPEN_EPOCHS`.
    """
    updates_per_epoch = len(_one_epoch(trainer, stage))
    limits = []
    if stage.training.max_updates is not None:
        limits.append(stage.training.max_updates)
    if stage.epochs is not None:
        limits.append(stage.epochs * updates_per_epoch)
    updates = min(limits, default=OPEN_EPOCHS * updates_per_epoch)
    return _StageLength(updates, epochs=math.ceil(updates / updates_per_epoch))


def _may_end_early(trainer: Trainer, stage: Stage) -> bool:
    """Say whether early stopping could end the stage before its last epoch."""
    if not stage.patience:
        return False
    return stage.patience < _length_of(trainer, stage).epochs


def _stage_seconds(trainer: Trainer, stage: Stage, weight_bytes: int) -> float:
    """Estimate a whole stage: its updates, and the validation and checkpoint of each epoch."""
    translator = trainer.translator
    length = _length_of(trainer, stage)

    validating = _timed(trainer, lambda: measure(translator, trainer.validation))
    if stage.validation_reward():  # Such a stage also translates the validation set.
        greedy = Decoding(**vars(translator.config.decoding) | {"beam": 1})
        validating += _timed(trainer, lambda: translator.best(trainer.validation, greedy))
    saving = COPIES_WRITTEN_AN_EPOCH * weight_bytes / WRITE_BYTES_A_SECOND

    training = 0.0
    if length.updates:
        training = length.updates * _seconds_per_update(trainer, stage)
    validations = length.epochs + 1  # There is one before the first epoch too.
    return training + validations * (validating + saving)


def _seconds_per_update(trainer: Trainer, stage: Stage) -> float:
    """Return the mean seconds of an update of the stage, from timing a few.

    Their learning rate is zero, so the model stays as it is. In all else they are made as the
    trainer makes them, so that they take as long.
    """
    networks = trainer.networks(stage)
    optimizers = {}
    for name in stage.trains:
        optimizers[name] = Optimizer(networks[name], stage.training, trainer.hardware.dtype)
    # This function accumulates the gradients of one update.
    learn = stage.begin(trainer.learner, optimizers)

    def run_update(update: Update) -> None:
        learn(update)
        for optimizer in optimizers.values():
            # The summed loss is divided by this count, such as that of the update's tokens.
            divisor = stage.divisor(trainer.learner.examples, update)
            optimizer.step(0.0, divisor)

    seconds: list[float] = []
    with ExitStack() as stack:
        for network in networks.values():
            network.train(stage.dropout)  # `dropout` is whether it is on, and not its rate.
        for optimizer in optimizers.values():
            stack.enter_context(optimizer.working_precision())

        updates = cycle(_one_epoch(trainer, stage))
        # The first update compiles and allocates, so it does not count.
        _timed(trainer, partial(run_update, next(updates)))
        while len(seconds) < FEWEST_UPDATES or sum(seconds) <= UPDATE_SECONDS:
            seconds.append(_timed(trainer, partial(run_update, next(updates))))
    return float(np.mean(seconds))


def _scoring_seconds(trainer: Trainer, splits: dict[str, Split], banks: dict[str, Bank]) -> float:
    """Estimate the translating and scoring of every split but training, from a few sentences."""
    import scipy.stats  # noqa: F401  (Scoring imports it, and that must not be timed.)

    val = splits["val"]
    count = min(SENTENCES, len(val))
    sample = Split("val", val.source[:count], (val.target or [])[:count], None)
    bank = banks["val"].taken(np.arange(count)) if "val" in banks else None

    def seconds_per_sentence(with_wrong_images: bool) -> float:
        work = partial(evaluate, trainer.translator, sample, bank, with_wrong_images)
        return _timed(trainer, work) / count

    plain = seconds_per_sentence(with_wrong_images=False)
    extra_for_wrong_images = seconds_per_sentence(with_wrong_images=True) - plain

    scored_splits = [name for name in splits if name != "train"]
    all_sentences = sum(len(splits[name]) for name in scored_splits)
    # Only the first test set is also translated with wrong images.
    first_test_sentences = len(splits[first_test_set(scored_splits)])
    return plain * all_sentences + extra_for_wrong_images * first_test_sentences
