"""Any two stored systems against each other, from their trial folders alone."""

from typing import Any

import numpy as np

from mmt.errors import InputError
from mmt.scoring.metrics import bleu_of, mean_of
from mmt.scoring.significance import MARGINS, compare, resample
from mmt.trial.catalog import Catalog, StoredTrial


def compare_systems(catalog: Catalog, a: StoredTrial, b: StoredTrial) -> dict[str, Any]:
    """Each trial stands for all the finished seeds of its system. Test sets count together."""
    for trial in (a, b):
        if trial.status != "done":
            raise InputError(f"{trial.id} is {trial.status}, so it has no scores to compare.")
    if a.system_id == b.system_id:
        raise InputError(f"{a.id} and {b.id} are seeds of one system.")
    shared = [name for name in a.scores if name in b.scores and _text(a, name) == _text(b, name)]
    if not (splits := [name for name in shared if name != "val"] or shared):
        raise InputError(f"{a.id} and {b.id} were not scored on the same sentences.")
    sides = [sorted(catalog.seeds_of(each), key=_first_stage) for each in (a, b)]
    paired = (
        all(map(_first_stage, sides[0])) and len({tuple(map(_first_stage, s)) for s in sides}) == 1
    )
    figures = [[each.folder.figures() for each in side] for side in sides]
    found: dict[str, Any] = {"a": catalog.name(a), "b": catalog.name(b), "splits": splits}
    warnings = (line for side in sides for each in side for line in each.result.get("warnings", []))
    found["warnings"] = list(dict.fromkeys(warnings))
    for metric, statistic in {"bleu": bleu_of, "nll": mean_of}.items():
        if any(getattr(side[0][splits[0]], metric) is None for side in figures):
            continue  # an audited system need not give probabilities
        first, second = (
            np.stack([np.concatenate([getattr(run[s], metric) for s in splits]) for run in side])
            for side in figures
        )
        answered = np.flatnonzero(np.concatenate([first, second]).any(-1).all(0))
        if len(answered) < max(2, first.shape[1] / 2):
            raise InputError(f"{a.id} and {b.id} have too few translated sentences in common.")
        first, second = first[:, answered], second[:, answered]
        if metric == "nll" and not np.array_equal(first[0, :, 1], second[0, :, 1]):
            continue  # their tokens differ
        scored = resample(first, statistic), resample(second, statistic)
        found[metric] = compare(*scored, MARGINS[metric], metric == "bleu", paired).to_json()
    return found


def _text(trial: StoredTrial, split: str) -> str | None:
    return trial.provenance.get("data", {}).get(split, {}).get("text")


def _first_stage(trial: StoredTrial) -> str:
    return next(iter(trial.described.get("stages", [])), "")
