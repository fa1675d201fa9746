"""Compares any two stored systems, from the results folder alone.

This is what `mmt show A --against B` gives. A *system* is all the trials that differ only in their
seed. If a report has compared just the same runs, its interval is given again, so that one pair of
systems never has two. For that, each report leaves its comparisons in its space's folder.

A *space* is an experiment, and a *launch* is the record of one run of it, which keeps the text of
its test sets. A *split* is validation or one test set. An *interval* is a confidence interval for
the difference between two systems.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmt.data.split import Split
from mmt.errors import Damaged, InputError
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.pairing import pair_runs
from mmt.scoring.significance import Comparison, compare_runs
from mmt.store.catalog import Catalog
from mmt.store.launches import Launch, read_held_out, recorded_launches
from mmt.store.records import Status, judged_splits
from mmt.store.sentence_counts import RECORDED, Measure, SentenceCounts, Splits
from mmt.store.stored_trial import StoredTrial
from mmt.support.files import digest, read_versioned, write_json

FORMAT = 1
REPORTED = "intervals.json"  # in a space's folder
SeedResults = Iterable[Mapping[str, Any]]  # the `result.json` of each finished trial of a system


class Outcome(NamedTuple):
    """Two systems' comparisons on one set of sentences."""

    splits: Splits
    rows: dict[str, Comparison]  # by metric

    def to_json(self) -> dict[str, Any]:
        """Return the splits, and under each metric's name its figures and their text."""
        content: dict[str, Any] = {"splits": list(self.splits)}
        for metric, comparison in self.rows.items():
            content[metric] = comparison.to_json() | {"text": comparison.in_full}
        return content


class _RunToPair(NamedTuple):
    """A trial, as `pair_runs` needs to know it."""

    id: str
    seed: int | None
    first_stage: str | None

    @classmethod
    def of(cls, trial: StoredTrial) -> "_RunToPair":
        first_stage = trial.stages[0] if trial.stages else None
        return cls(trial.id, trial.config.get("seed"), first_stage)


def compare_systems(catalog: Catalog, a: StoredTrial, b: StoredTrial) -> dict[str, Any]:
    """Compare the systems of two trials, each with all its finished seeds.

    Return their names, an `Outcome` as JSON, and the warnings of their trials.
    """
    for trial in (a, b):
        if trial.status != Status.DONE:
            raise InputError(f"{trial.id} is {trial.status}, so it has no scores to compare.")
    if a.system_id == b.system_id:
        raise InputError(f"{a.id} and {b.id} are seeds of one system.")

    seeds_of_a = catalog.seeds_of(a)
    seeds_of_b = catalog.seeds_of(b)
    launches = recorded_launches(catalog.store)
    # A report's interval is preferred, since it allows for the report's other comparisons and for
    # any earlier verdicts on fewer seeds.
    outcome = _as_reported(launches, seeds_of_a, seeds_of_b)
    if outcome is None:
        outcome = _compare_afresh(catalog, launches, seeds_of_a, seeds_of_b).to_json()

    warnings = []
    for trial in seeds_of_a + seeds_of_b:
        warnings += trial.warnings
    names = {"a": catalog.name(a), "b": catalog.name(b)}
    return names | outcome | {"warnings": list(dict.fromkeys(warnings))}


def write_reported(
    folder: Path, outcomes: Iterable[tuple[SeedResults, SeedResults, Outcome]]
) -> None:
    """Store a report's comparisons in its space's folder, for `compare_systems` to give again.

    Each item has the first system's results, the second system's, and how the two compared.
    """
    by_key = {}
    for results_of_a, results_of_b, outcome in outcomes:
        by_key[_outcome_key(results_of_a, results_of_b)] = outcome.to_json()
    write_json(folder / REPORTED, {"format": FORMAT, "outcomes": by_key})


def _outcome_key(results_of_a: SeedResults, results_of_b: SeedResults) -> str:
    """Return the hash under which a comparison of just these runs is stored.

    It covers their scores too, since a trial that is run again keeps its id.
    """
    sides = []
    for results in (results_of_a, results_of_b):
        sides.append({str(result.get("id")): result["scores"] for result in results})
    return digest(sides)


def _as_reported(
    launches: list[Launch], seeds_of_a: list[StoredTrial], seeds_of_b: list[StoredTrial]
) -> dict[str, Any] | None:
    """Return the newest report's comparison of just these runs, with a note that names it.

    Return None if no report has compared these runs.
    """
    results_of_a = [trial.result for trial in seeds_of_a if trial.result]
    results_of_b = [trial.result for trial in seeds_of_b if trial.result]
    key = _outcome_key(results_of_a, results_of_b)
    for launch in launches:
        try:
            outcome = read_versioned(launch.folder / REPORTED, FORMAT)["outcomes"].get(key)
        except (FileNotFoundError, Damaged):
            continue
        if not outcome:
            continue
        for metric in RECORDED:
            if comparison := outcome.get(metric):
                note = f"As in the report of {launch.folder.name}. {comparison['note']}"
                comparison["note"] = note.rstrip()
        return dict(outcome)
    return None


def _compare_afresh(
    catalog: Catalog,
    launches: list[Launch],
    seeds_of_a: list[StoredTrial],
    seeds_of_b: list[StoredTrial],
) -> Outcome:
    """Compare two systems in BLEU and NLL, pairing and resampling them as a report would.

    Sentences that also occur in training are left out. Refuse if too few remain to compare BLEU.
    """
    a = seeds_of_a[0]
    b = seeds_of_b[0]
    splits = _shared_splits(a, b)
    with_a = [launch for launch in launches if _has_any(launch, seeds_of_a)]
    with_either = [launch for launch in launches if _has_any(launch, seeds_of_a + seeds_of_b)]
    with_both = [launch for launch in with_a if _has_any(launch, seeds_of_b)]

    by_seed = any(launch.space.get("pair_seeds") for launch in with_both)
    all_of_a = [_RunToPair.of(trial) for trial in seeds_of_a]
    all_of_b = [_RunToPair.of(trial) for trial in seeds_of_b]
    (kept_of_a, kept_of_b), paired = pair_runs([all_of_a, all_of_b], by_seed)

    counts = SentenceCounts(catalog.store, _recorded_texts(with_either, a, splits))
    unseen = _unseen_by_all(counts, seeds_of_a + seeds_of_b, splits)
    comparisons = {}
    for metric in RECORDED:
        measure = Measure.of(find_metric(metric))
        runs_of_a = counts.runs(tuple(run.id for run in kept_of_a), measure, splits)
        runs_of_b = counts.runs(tuple(run.id for run in kept_of_b), measure, splits)
        if not (runs_of_a and runs_of_b and unseen.any()):
            continue
        comparison = compare_runs(
            runs_of_a.on(unseen), [runs_of_b.on(unseen)], measure.scale, paired
        )
        if comparison:
            comparisons[metric] = comparison
    if "bleu" not in comparisons:
        raise InputError(
            f"{a.id} and {b.id} have too few translated sentences in common, once those that are "
            "also in training are left out."
        )
    return Outcome(splits, comparisons)


def _shared_splits(a: StoredTrial, b: StoredTrial) -> Splits:
    """Return the test sets on which both trials were scored, with exactly the same text.

    If they share only validation, return that. Refuse if they share no split.
    """
    shared = []
    for split in a.scores:
        if split in b.scores and a.origin.text_digest(split) == b.origin.text_digest(split):
            shared.append(split)
    if not shared:
        raise InputError(f"{a.id} and {b.id} were not scored on the same sentences.")
    return judged_splits(shared)


def _has_any(launch: Launch, trials: list[StoredTrial]) -> bool:
    """Return whether any of these trials belongs to a launch."""
    return not {trial.id for trial in trials}.isdisjoint(launch.ids)


def _recorded_texts(
    launches: list[Launch], trial: StoredTrial, splits: Splits
) -> dict[str, dict[str, Split]]:
    """Return the text that a launch recorded for these splits of the trial, if one did.

    The text says which sentences share an image, and which are also in training.
    """
    for launch in launches:
        digests = launch.digests.get(trial.config["pair"], {})
        if all(digests.get(split) == trial.origin.text_digest(split) for split in splits):
            with suppress(Damaged):
                return read_held_out(launch)
    return {}


def _unseen_by_all(counts: SentenceCounts, trials: list[StoredTrial], splits: Splits) -> np.ndarray:
    """Return whether each sentence is absent from every trial's training. Refuse damaged trials.

    Each trial is asked, since they may have been trained on different data, and one of an early
    release does not know what it was trained on.
    """
    for trial in trials:
        if not counts.figures(trial.id):
            raise InputError(" ".join(trial.folder.damage()))
    return np.logical_and.reduce([counts.unseen(trial.id, splits) for trial in trials])
