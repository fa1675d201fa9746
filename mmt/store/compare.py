"""Any two stored systems against each other, from their trial folders alone."""

from typing import Any

import numpy as np

from mmt.errors import InputError
from mmt.scoring.bootstrap import Runs
from mmt.scoring.sentence_metrics import Metric, find_metric, scale_of
from mmt.scoring.significance import compare_runs
from mmt.store.catalog import Catalog, StoredTrial
from mmt.store.launches import read_held_out, recorded_launches
from mmt.store.records import SentenceFigures, Status, judged_splits


def compare_systems(catalog: Catalog, a: StoredTrial, b: StoredTrial) -> dict[str, Any]:
    """Each trial stands for all the finished seeds of its system. Test sets count together."""
    for trial in (a, b):
        if trial.status != Status.DONE:
            raise InputError(f"{trial.id} is {trial.status}, so it has no scores to compare.")
    if a.system_id == b.system_id:
        raise InputError(f"{a.id} and {b.id} are seeds of one system.")
    shared = [name for name in a.scores if name in b.scores and _text(a, name) == _text(b, name)]
    if not (splits := list(judged_splits(shared))):
        raise InputError(f"{a.id} and {b.id} were not scored on the same sentences.")
    sides = [sorted(catalog.seeds_of(trial), key=_first_stage) for trial in (a, b)]
    stages = [list(map(_first_stage, side)) for side in sides]
    paired = stages[0] == stages[1] and all(stages[0])
    warnings = (line for side in sides for run in side for line in run.result.get("warnings", []))
    found: dict[str, Any] = {"a": catalog.name(a), "b": catalog.name(b), "splits": splits}
    found["warnings"] = list(dict.fromkeys(warnings))

    figures = [[trial.folder.figures() for trial in side] for side in sides]
    groups = _groups(catalog, [*sides[0], *sides[1]], splits)
    for metric in map(find_metric, ("bleu", "nll")):
        first, second = (_runs(side, metric, splits, groups) for side in figures)
        row = first and second and compare_runs(first, [second], scale_of(metric), paired)
        if row:
            found[metric.name] = row.to_json() | {"text": row.in_full}
    if "bleu" not in found:
        raise InputError(f"{a.id} and {b.id} have too few translated sentences in common.")
    return found


def _runs(
    runs: list[dict[str, SentenceFigures]],
    metric: Metric,
    splits: list[str],
    groups: list[str] | None,
) -> Runs | None:
    """None if they lack the metric, as a system without probabilities lacks NLL."""
    counts = [[getattr(run[split], metric.name) for split in splits] for run in runs]
    if counts[0][0] is None:
        return None
    return Runs(np.stack(list(map(np.concatenate, counts)))[:, None], metric.kind.of, groups)


def _groups(catalog: Catalog, trials: list[StoredTrial], splits: list[str]) -> list[str] | None:
    """Which sentences share an image. An older trial does not say, but its launch does."""
    for trial in trials:
        figures = trial.folder.figures()
        if all(figures[split].groups is not None for split in splits):
            return [f"{s}/{n}" for s in splits for n in figures[s].arrays()["groups"].tolist()]
    for launch in recorded_launches(catalog.store):
        if any(trial.id in launch.ids for trial in trials):
            texts = read_held_out(launch).get(trials[0].config["pair"], {})
            if texts.keys() >= set(splits):
                sizes = {split: len(figures[split].bleu) for split in splits}
                return [name for s in splits for name in texts[s].groups[: sizes[s]]]
    return None


def _text(trial: StoredTrial, split: str) -> str | None:
    return trial.provenance.get("data", {}).get(split, {}).get("text")


def _first_stage(trial: StoredTrial) -> str:
    return next(iter(trial.described.get("stages", [])), "")
