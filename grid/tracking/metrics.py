"""A trial's figures as MLflow metrics: under their own names, and again in groups.

MLflow gives each `group/` a section of charts, and the group says what a figure is of.
"""

import math
import re
from datetime import datetime

from mmt.store.catalog import StoredTrial
from mmt.store.records import Epoch, curve

Point = tuple[str, float, int, int]  # key, value, time and step
GROUPED = {
    "valid_bleu": "each epoch on validation/greedy_bleu",
    "update": "each epoch in training/update",
}
IN_TRAINING = ("learning_rate", "seconds", "sampled_reward", "explained_variance", "entropy")
STARTS = {"valid_bleu": "greedy_bleu", "valid_reward": "reward", "valid_nll": "nll"}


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
            found += [(name, value, time, epoch.epoch) for name in (key, _grouped(key))]
    finals = {"parameters": trial.result["parameters"]} if trial.result else {}
    for split, scores in trial.scores.items():
        finals |= {f"{split}_{key}": value for key, value in scores.items()}
        finals |= {f"final model on {split}/{key}": value for key, value in scores.items()}
    finals |= _since_start(trial, epochs)
    found += [(key, value, time, 0) for key, value in finals.items()]
    return [(re.sub(r"[^\w./ -]", "_", key), *rest) for key, *rest in found]  # type: ignore[misc]


def _grouped(key: str) -> str:
    if key in GROUPED:
        return GROUPED[key]
    is_loss = key.endswith("_loss") and not key.startswith("valid_")
    in_training = key in IN_TRAINING or key.startswith("train_") or is_loss
    name = key.removeprefix("train_").removeprefix("valid_")
    return f"each epoch {'in training' if in_training else 'on validation'}/{name}"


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
        f"since mle on validation/{name}_{part}": value
        for name, (start, end) in stage_gains(trial, epochs).items()
        for part, value in {"start": start, "end": end, "change": end - start}.items()
    }
