"""How long a trial will take and how much it will store, from a few of its updates."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from mmt.config import Config, Decoding
from mmt.data.corpus import Split
from mmt.objectives import stages_of
from mmt.objectives.base import Stage
from mmt.speed.hardware import Hardware
from mmt.speed.optimizer import Optimizer
from mmt.store.records import first_test_set
from mmt.training.trainer import Trainer
from mmt.translation.evaluate import evaluate
from mmt.translation.likelihood import measure
from mmt.trial import build
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank

UPDATE_SECONDS, FEWEST_UPDATES = 2, 3
SENTENCES = 64
OPEN_EPOCHS = 100  # taken for a stage that only its patience ends
WRITE_BYTES_A_SECOND = 300e6


@dataclass(frozen=True)
class Timing:
    stage_seconds: list[float]
    other_seconds: float  # setting up, translating and the image audit
    stage_bytes: list[int]
    model_bytes: int
    checkpoint_bytes: int  # at most, while it runs
    may_end_early: bool


def time_trial(config: Config, data: DataFolder, shared: Path, hardware: Hardware) -> Timing:
    """Nothing is stored, but for a retriever, which the trials then use."""
    splits = data.text(config)
    build.assemble(config, data, shared, hardware.device)  # this caches what all trials share
    started = time.perf_counter()
    trainer, banks = _trainer(config, data, shared, hardware)
    set_up = time.perf_counter() - started
    trainer = _as_if_trained(trainer)
    stages = stages_of(trainer.translator.config)
    sizes = [sum(map(_bytes, trainer.networks(stage).values())) for stage in stages]
    seconds = [_stage(trainer, stage, size) for stage, size in zip(stages, sizes, strict=True)]
    return Timing(
        seconds,
        set_up + _scoring(trainer, splits, banks),
        sizes,
        _bytes(trainer.translator.model),
        max(size * (3 + stage.average_last) for stage, size in zip(stages, sizes, strict=True)),
        any(stage.patience and stage.patience < _epochs(trainer, stage)[1] for stage in stages),
    )


def _trainer(
    config: Config, data: DataFolder, shared: Path, hardware: Hardware
) -> tuple[Trainer, dict[str, Bank]]:
    translator, banks = build.assemble(config, data, shared, hardware.device)
    return build.make_trainer(translator, data.text(config), banks, hardware), banks


def _bytes(network: torch.nn.Module) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in network.state_dict().values())


def _as_if_trained(trainer: Trainer) -> Trainer:
    """An untrained model never ends a sentence, so it is cut off where a trained one would stop."""
    config, examples = trainer.translator.config, trainer.learner.examples
    ratio = float(examples.target.lengths.sum() / examples.source.lengths.sum())
    decoding = config.decoding.model_copy(update={"output_ratio": ratio, "output_margin": 2})
    objective = config.objective
    if objective and (limit := getattr(objective, "rollout_tokens", None)):
        longest = min(limit, int(np.percentile(examples.target.lengths, 90)))
        objective = objective.model_copy(update={"rollout_tokens": longest})
    config = replace(config, decoding=decoding, objective=objective)
    return replace(trainer, translator=replace(trainer.translator, config=config))


def _timed(trainer: Trainer, work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if trainer.hardware.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _one_epoch(trainer: Trainer, stage: Stage) -> list[list[np.ndarray]]:
    random = np.random.default_rng(0)
    return stage.plan(trainer.learner.examples, random.permutation(trainer.rows), random)


def _epochs(trainer: Trainer, stage: Stage) -> tuple[int, int]:
    """Its updates and its epochs, if patience does not end it first."""
    each = len(_one_epoch(trainer, stage))
    limits = [stage.training.max_updates, stage.epochs and stage.epochs * each]
    updates = min((n for n in limits if n is not None), default=OPEN_EPOCHS * each)
    return updates, math.ceil(updates / each)


def _stage(trainer: Trainer, stage: Stage, size: int) -> float:
    translator, (updates, epochs) = trainer.translator, _epochs(trainer, stage)
    validating = _timed(trainer, lambda: measure(translator, trainer.validation))
    if stage.validation_reward():
        greedy = Decoding(**vars(translator.config.decoding) | {"beam": 1})
        validating += _timed(trainer, lambda: translator.best(trainer.validation, greedy))
    saving = 4 * size / WRITE_BYTES_A_SECOND
    return (updates and updates * _update(trainer, stage)) + (epochs + 1) * (validating + saving)


def _update(trainer: Trainer, stage: Stage) -> float:
    """At a rate of zero, so that the model stays as it is."""
    networks, examples = trainer.networks(stage), trainer.learner.examples
    optimizers = {
        n: Optimizer(networks[n], stage.training, trainer.hardware.dtype) for n in stage.trains
    }
    learn, seconds = stage.begin(trainer.learner, optimizers), list[float]()

    def step(batches: list[np.ndarray]) -> None:
        learn(batches)
        for optimizer in optimizers.values():
            optimizer.step(0.0, stage.divisor(examples, batches))

    with ExitStack() as stack:
        for network in networks.values():
            network.train(stage.dropout)
        for optimizer in optimizers.values():
            stack.enter_context(optimizer.working_precision())
        for batches in cycle(_one_epoch(trainer, stage)):
            seconds.append(_timed(trainer, partial(step, batches)))
            if len(seconds) > FEWEST_UPDATES and sum(seconds[1:]) > UPDATE_SECONDS:
                break
    return float(np.mean(seconds[1:]))  # the first one compiles and allocates


def _scoring(trainer: Trainer, splits: dict[str, Split], banks: dict[str, Bank]) -> float:
    """Only the first test set is also translated with wrong images."""
    translator, val = trainer.translator, splits["val"]
    rows = np.arange(min(SENTENCES, len(val)))
    sample = Split("val", val.source[: len(rows)], (val.target or [])[: len(rows)], None)
    bank = banks["val"].taken(rows) if "val" in banks else None
    sizes = [len(split) for name, split in splits.items() if name != "train"]
    import scipy.stats  # noqa: F401  (or its import would be timed)

    plain, audited = (
        _timed(trainer, partial(evaluate, translator, sample, bank, audit)) / len(rows)
        for audit in (False, True)
    )
    return plain * sum(sizes) + (audited - plain) * len(
        splits[first_test_set([name for name in splits if name != "train"])]
    )
