"""A trial in miniature. Its figures tell whether other code would train the trial the same way."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from mmt.config import Config
from mmt.objectives import stages_of
from mmt.objectives.base import Row, Stage
from mmt.speed.hardware import Hardware, borrowing
from mmt.trial.data_folder import DataFolder
from mmt.trial.plugin_check import plug_in_warnings, small_trainer

CPU = Hardware(torch.device("cpu"))  # in float32, so that any machine gives the same figures
EPOCHS = 2
UPDATES = (1, 100, 10_000)  # at which the schedule is read
UPDATES_AN_EPOCH, MOST_EPOCHS = 100, 200  # of the made-up history that the rule for stopping gets
TOLERANCE = 5e-4  # of a figure: more than processors differ by in their rounding
Figures = dict[str, float | None]  # None stands for one that is not finite


@dataclass(frozen=True)
class Probe:
    stages: list[Figures]  # empty if the trial cannot run on a CPU
    warnings: list[str]


def run_probe(config: Config, data: DataFolder, shared: Path) -> Probe:
    """Train each stage for two updates on a few sentences, from the trial's first weights."""
    # Without warm-up, or the updates would be too small to show in any figure.
    changes = {"initial_rate": config.training.learning_rate, "max_updates": None}
    brisk = replace(config, training=config.training.model_copy(update=changes))
    with borrowing(CPU.device), torch.enable_grad():
        trainer, stages = small_trainer(brisk, data, shared, CPU), stages_of(brisk)
        histories = [trainer.try_stage(stage, EPOCHS * bool(stage.trains)) for stage in stages]
        last_rows = [history[-1] for history in histories]
        warnings = plug_in_warnings(trainer, stages, last_rows) if config.plug_ins else []
    return Probe(list(map(_figures, stages_of(config), histories)), warnings)


def _figures(stage: Stage, history: list[Row]) -> Figures:
    figures: Figures = {f"rate {update}": stage.rate(update, history[:1]) for update in UPDATES}
    figures["epochs without progress"] = _epochs_until_finished(stage, history)
    for row in history:
        for name in (name for name in row if name.endswith(("loss", "nll", "reward"))):
            is_finite = row[name] is not None and math.isfinite(row[name])
            figures[f"{name} {row['epoch']}"] = row[name] if is_finite else None
    return figures


def _epochs_until_finished(stage: Stage, history: list[Row]) -> int:
    history = history[:2]
    while len(history) < MOST_EPOCHS and not (
        history[-1].get("diverged") or stage.finished(history)
    ):
        epoch = len(history)
        history.append(history[-1] | {"epoch": epoch, "update": epoch * UPDATES_AN_EPOCH})
    return len(history)


def agree(first: list[Figures], second: list[Figures]) -> bool:
    """Whether two probes have the same figures, in the stages and the names that both have."""
    pairs = (
        (ours[name], theirs[name])
        for ours, theirs in zip(first, second, strict=False)
        for name in ours.keys() & theirs.keys()
    )
    return all(
        a is b if a is None or b is None else math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=1e-6)
        for a, b in pairs
    )
