"""Turns a trial's figures into MLflow's metrics.

Every figure is logged under its own name, such as `val_bleu`. The main ones are logged a second
time in groups, such as `BLEU/val`, because MLflow gives each group a section of charts. On a laptop
it shows only twelve letters of a chart's title, so the names in a group differ within those.

A *trial* is one training run, and a *figure* is any number that it records. Its *stages* are the
parts of its training: likelihood first, and then any of reinforcement learning (RL). The *gate* is
a learned number from 0 to 1 that lets the image in. `run_writer.py` sends the points to MLflow.
"""

import math
import re
from datetime import datetime
from typing import NamedTuple

from mmt.store.records import Epoch, curve
from mmt.store.stored_trial import StoredTrial, flat_scores

# From a figure of each epoch to its name in the group `curve/`.
CURVES = {
    "valid_nll": "NLL",
    "valid_bleu": "BLEU",
    "valid_reward": "reward",
    "gate_mean_log10": "gate log10",
    "train_loss": "train loss",
    "learning_rate": "rate",
}
# From a score of the final model to the group that has it for each split.
FINAL_GROUPS = {"bleu": "BLEU", "chrf": "chrF", "nll": "NLL", "gate_mean": "gate"}
# From a figure of each epoch to its name in the group `RL/`, for reinforcement learning.
RL_FIGURES = {"valid_bleu": "BLEU", "valid_reward": "reward", "valid_nll": "NLL"}
FORBIDDEN_IN_KEYS = re.compile(r"[^\w./ -]")


class Point(NamedTuple):
    """One value of one metric, with its fields in the order of MLflow's `Metric`."""

    key: str
    value: float
    milliseconds: int  # since 1970
    epoch: int


class Change(NamedTuple):
    """A figure on validation, before and after the stages that follow likelihood training."""

    start: float
    end: float


def start_time(trial: StoredTrial) -> int:
    """Return when a trial started, in milliseconds since 1970, or 0 if that is not recorded."""
    if not trial.origin.started:
        return 0
    return int(1000 * datetime.fromisoformat(trial.origin.started).timestamp())


def points(trial: StoredTrial, epochs_logged: int) -> list[Point]:
    """Return the metrics of the epochs that MLflow does not have yet, and the final scores.

    The time of each point is worked out from the trial's folder, and not read from the clock.
    MLflow ignores a point that it already has, so logging the same one again is harmless.
    """
    history = trial.folder.history_if_whole()
    epochs = curve(history, trial.result)
    milliseconds = start_time(trial)
    new_points = []
    for stored_row, epoch in zip(history, epochs, strict=True):
        milliseconds += int(1000 * epoch.figures.get("seconds", 0))
        figures = _figures_of_epoch(epoch)
        if epoch.epoch < epochs_logged:
            # `curve` adds to an old epoch the figures from which the next stage started.
            added_keys = epoch.figures.keys() - stored_row.keys()
            figures = {key: figures[key] for key in added_keys}
        for key, value in figures.items():
            new_points.append(_point(key, value, milliseconds, epoch.epoch))
            if key in CURVES:
                new_points.append(_point(f"curve/{CURVES[key]}", value, milliseconds, epoch.epoch))
    for key, value in _final_figures(trial, epochs).items():
        new_points.append(_point(key, value, milliseconds, epoch=0))
    return new_points


def _point(key: str, value: float, milliseconds: int, epoch: int) -> Point:
    """Return a point whose key has `_` in place of each character that MLflow refuses."""
    return Point(FORBIDDEN_IN_KEYS.sub("_", key), value, milliseconds, epoch)


def _figures_of_epoch(epoch: Epoch) -> dict[str, float]:
    """Return an epoch's figures, with the update's number and the logarithm of the mean gate.

    A gate that closes falls by orders of magnitude, which a linear chart would not show.
    """
    figures = {"update": epoch.update, **epoch.figures}
    if figures.get("gate_mean"):
        figures["gate_mean_log10"] = math.log10(figures["gate_mean"])
    return figures


def _final_figures(trial: StoredTrial, epochs: list[Epoch]) -> dict[str, float]:
    """Return the figures that a trial has only once: its size, its scores, and what RL changed."""
    figures: dict[str, float] = {}
    if trial.parameters is not None:
        figures["parameters"] = trial.parameters
    figures |= flat_scores(trial.scores)
    for split, scores in trial.scores.items():
        figures |= _scores_in_groups(split, scores)
    for name, change in changes_after_likelihood(trial, epochs).items():
        figures[f"RL/{name} start"] = change.start
        figures[f"RL/{name} end"] = change.end
        figures[f"RL/{name} change"] = change.end - change.start
    return figures


def _scores_in_groups(split: str, scores: dict[str, float]) -> dict[str, float]:
    """Return a split's main scores under names such as `BLEU/2016_flickr`.

    The group `cost` has how much the negative log-likelihood rises when the images are wrong.
    """
    short_split = split.removeprefix("test_")
    grouped = {}
    for key, group in FINAL_GROUPS.items():
        if key in scores:
            grouped[f"{group}/{short_split}"] = scores[key]
    if "wrong_image_nll" in scores:
        grouped[f"cost/{short_split}"] = scores["wrong_image_nll"] - scores["nll"]
    return grouped


def changes_after_likelihood(trial: StoredTrial, epochs: list[Epoch]) -> dict[str, Change]:
    """Return validation's figures where likelihood training ended, and where the trial ended.

    They show what reinforcement learning changed. A trial with a single stage has none.
    """
    later_stages = list(trial.stage_starts.values())
    if not later_stages or not epochs:
        return {}
    at_start = later_stages[0]
    at_end = epochs[-1].figures
    changes = {}
    for key, name in RL_FIGURES.items():
        if at_start.get(key) is not None and key in at_end:
            changes[name] = Change(at_start[key], at_end[key])
    return changes
