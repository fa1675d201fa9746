"""A trial's figures in MLflow: all under their own names, and the main ones again in groups.

MLflow gives each `group/` a section of charts. On a laptop it shows twelve letters of a chart's
title, so the names in a group differ within those.
"""

import math
import re
from datetime import datetime

from mmt.store.catalog import StoredTrial
from mmt.store.records import Epoch, curve

Point = tuple[str, float, int, int]  # key, value, time and step
CURVES = {
    "valid_nll": "NLL",
    "valid_bleu": "BLEU",
    "valid_reward": "reward",
    "gate_mean_log10": "gate log10",
    "train_loss": "train loss",
    "learning_rate": "rate",
}
FINALS = {"bleu": "BLEU", "chrf": "chrF", "nll": "NLL", "gate_mean": "gate"}
STARTS = {"valid_bleu": "BLEU", "valid_reward": "reward", "valid_nll": "NLL"}


def start_time(trial: StoredTrial) -> int:
    started = trial.provenance.get("started")
    return int(1000 * datetime.fromisoformat(started).timestamp()) if started else 0


def points(trial: StoredTrial, epochs_logged: int) -> list[Point]:
    """Times follow from the folder, so a replay stores nothing twice."""
    history, time, found = trial.folder.history_if_whole(), start_time(trial), list[Point]()
    epochs = curve(history, trial.result)
    for row, epoch in zip(history, epochs, strict=True):
        time += int(1000 * epoch.figures.get("seconds", 0))
        figures = {"update": epoch.update, **epoch.figures}
        if figures.get("gate_mean"):
            figures["gate_mean_log10"] = math.log10(figures["gate_mean"])
        if epoch.epoch < epochs_logged:  # only a later stage's start is new
            figures = {key: figures[key] for key in epoch.figures.keys() - row.keys()}
        for key, value in figures.items():
            found.append((key, value, time, epoch.epoch))
            if key in CURVES:
                found.append((f"curve/{CURVES[key]}", value, time, epoch.epoch))
    finals = {"parameters": trial.result["parameters"]} if trial.result else {}
    for split, scores in trial.scores.items():
        finals |= {f"{split}_{key}": value for key, value in scores.items()}
        finals |= _in_groups(split, scores)
    finals |= _since_start(trial, epochs)
    found += [(key, value, time, 0) for key, value in finals.items()]
    return [(re.sub(r"[^\w./ -]", "_", key), *rest) for key, *rest in found]  # type: ignore[misc]


def _in_groups(split: str, scores: dict[str, float]) -> dict[str, float]:
    figures = {group: scores[key] for key, group in FINALS.items() if key in scores}
    if "wrong_image_nll" in scores:
        figures["cost"] = scores["wrong_image_nll"] - scores["nll"]
    return {f"{group}/{split.removeprefix('test_')}": value for group, value in figures.items()}


def stage_gains(trial: StoredTrial, epochs: list[Epoch]) -> dict[str, tuple[float, float]]:
    """Validation where likelihood training left off and at the end, measured alike."""
    start: dict[str, float] = next(iter(trial.result.get("stage_starts", {}).values()), {})
    last = epochs[-1].figures if epochs else {}
    return {
        name: (start[key], last[key])
        for key, name in STARTS.items()
        if start.get(key) is not None and key in last
    }


def _since_start(trial: StoredTrial, epochs: list[Epoch]) -> dict[str, float]:
    return {
        f"RL/{name} {part}": value
        for name, (start, end) in stage_gains(trial, epochs).items()
        for part, value in {"start": start, "end": end, "change": end - start}.items()
    }
