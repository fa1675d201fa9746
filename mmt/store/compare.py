"""Any two stored systems against each other, from the results folder alone."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import Damaged, InputError
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.pairing import pair_runs
from mmt.scoring.significance import Comparison, compare_runs
from mmt.store.catalog import Catalog, StoredTrial
from mmt.store.launches import Launch, read_held_out, recorded_launches
from mmt.store.records import Status, judged_splits
from mmt.store.sentence_counts import RECORDED, Measure, SentenceCounts, Splits
from mmt.support.files import digest, read_versioned, write_json

FORMAT = 1
REPORTED = "intervals.json"  # in a space's folder
Results = Iterable[Mapping[str, Any]]  # of a system's finished trials


class Outcome(NamedTuple):
    """Two systems' comparisons on one set of sentences."""

    splits: Splits
    rows: dict[str, Comparison]  # by metric

    def to_json(self) -> dict[str, Any]:
        rows = {name: row.to_json() | {"text": row.in_full} for name, row in self.rows.items()}
        return {"splits": list(self.splits), **rows}


class _Run(NamedTuple):
    id: str
    seed: int | None
    first_stage: str | None


def compare_systems(catalog: Catalog, a: StoredTrial, b: StoredTrial) -> dict[str, Any]:
    """Compare the systems of two trials, each with all its finished seeds.

    A report that compared just these runs allowed for its other rivals and looks, so its interval
    is the one to give.
    """
    for trial in (a, b):
        if trial.status != Status.DONE:
            raise InputError(f"{trial.id} is {trial.status}, so it has no scores to compare.")
    if a.system_id == b.system_id:
        raise InputError(f"{a.id} and {b.id} are seeds of one system.")
    ours, theirs = catalog.seeds_of(a), catalog.seeds_of(b)
    launches = recorded_launches(catalog.store)
    outcome = _reported(launches, ours, theirs) or _compared(catalog, launches, ours, theirs)
    warnings = [line for trial in ours + theirs for line in trial.result.get("warnings", [])]
    names = {"a": catalog.name(a), "b": catalog.name(b)}
    return names | outcome | {"warnings": list(dict.fromkeys(warnings))}


def write_reported(folder: Path, outcomes: Iterable[tuple[Results, Results, Outcome]]) -> None:
    """Store a report's comparisons, each given after the results of its two sides."""
    stored = {_key(ours, theirs): outcome.to_json() for ours, theirs, outcome in outcomes}
    write_json(folder / REPORTED, {"format": FORMAT, "outcomes": stored})


def _key(ours: Results, theirs: Results) -> str:
    """It holds the scores too, since a trial that is run again keeps its id."""
    return digest([{str(run.get("id")): run["scores"] for run in side} for side in (ours, theirs)])


def _reported(
    launches: list[Launch], ours: list[StoredTrial], theirs: list[StoredTrial]
) -> dict[str, Any] | None:
    key = _key([trial.result for trial in ours], [trial.result for trial in theirs])
    for launch in launches:
        outcome = None
        with suppress(FileNotFoundError, Damaged):
            outcome = read_versioned(launch.folder / REPORTED, FORMAT)["outcomes"].get(key)
        if outcome:
            for row in filter(None, map(outcome.get, RECORDED)):
                row["note"] = f"As in the report of {launch.folder.name}. {row['note']}".rstrip()
            return dict(outcome)
    return None


def _compared(
    catalog: Catalog, launches: list[Launch], ours: list[StoredTrial], theirs: list[StoredTrial]
) -> dict[str, Any]:
    a, b = ours[0], theirs[0]
    shared = [name for name in a.scores if name in b.scores and _text(a, name) == _text(b, name)]
    splits = judged_splits(shared)
    if not splits:
        raise InputError(f"{a.id} and {b.id} were not scored on the same sentences.")
    ids = [{trial.id for trial in side} for side in (ours, theirs)]
    with_either = [launch for launch in launches if any(side & {*launch.ids} for side in ids)]
    with_both = [launch for launch in launches if all(side & {*launch.ids} for side in ids)]
    by_seed = any(launch.space.get("pair_seeds") for launch in with_both)
    sides, paired = pair_runs([list(map(_run, ours)), list(map(_run, theirs))], by_seed)

    counts = SentenceCounts(catalog.store, _held_out(with_either, a, splits))
    for trial in ours + theirs:
        if not counts.figures(trial.id):
            raise InputError(" ".join(trial.folder.damage()))
    # Each trial is asked, since one of an earlier release does not know what was trained on.
    unseen = np.logical_and.reduce([counts.unseen(trial.id, splits) for trial in ours + theirs])
    rows = {}
    for name in RECORDED:
        measure = Measure.of(find_metric(name))
        first, second = [
            counts.runs(tuple(run.id for run in side), measure, splits) for side in sides
        ]
        if not (first and second and unseen.any()):
            continue
        if row := compare_runs(first.on(unseen), [second.on(unseen)], measure.scale, paired):
            rows[name] = row
    if "bleu" not in rows:
        raise InputError(
            f"{a.id} and {b.id} have too few translated sentences in common, once those that are "
            "also in training are left out."
        )
    return Outcome(splits, rows).to_json()


def _held_out(
    launches: list[Launch], trial: StoredTrial, splits: Splits
) -> dict[str, dict[str, Split]]:
    """Return the text that a launch recorded for these splits of the trial, if one did."""
    pair = trial.config["pair"]
    for launch in launches:
        if all(launch.texts.get(pair, {}).get(name) == _text(trial, name) for name in splits):
            with suppress(Damaged):
                return read_held_out(launch)
    return {}


def _text(trial: StoredTrial, split: str) -> str | None:
    return trial.provenance.get("data", {}).get(split, {}).get("text")


def _run(trial: StoredTrial) -> _Run:
    stages = trial.described.get("stages", [])
    return _Run(trial.id, trial.config.get("seed"), stages[0] if stages else None)
