"""`looks/` of the results folder: the seeds of each verdict that was drawn on a model."""

from pathlib import Path

from grid.analysis.candidates import Candidate
from grid.analysis.experiment import Experiment
from grid.design import REGULARISERS, System
from mmt.scoring.looks import Look
from mmt.store.folders import Store
from mmt.store.sentence_counts import Measure
from mmt.support.console import listed
from mmt.support.files import digest, read_versioned, write_json

FORMAT = 1
REMEDY = "Delete it, and the next verdict counts as the first."


def claim_key(experiment: Experiment, system: System, measure: Measure) -> str:
    """The same for a model in any space, with any seeds and wherever its files lie."""
    chosen = {*REGULARISERS, *experiment.design.tuned}
    settings = {key: value for key, value in system.settings.items() if key not in chosen}
    keys = {
        key: Path(value).name if isinstance(value, str) else value
        for key, value in settings.items()
    }
    text = experiment.digests[system.settings["pair"]]
    return digest([keys, system.code, text, measure.column])


def read_looks(store: Store, key: str) -> list[Look]:
    try:
        stored = read_versioned(_path(store, key), FORMAT, REMEDY)["looks"]
    except FileNotFoundError:
        return []
    return [Look(frozenset(look["seeds"]), look["spent"], look["level"]) for look in stored]


def other_metric_warnings(candidate: Candidate) -> list[str]:
    """Warn if verdicts on this model were drawn in other metrics, which no interval allows for."""
    experiment = candidate.system.experiment
    labels = []
    for measure in experiment.measures.values():
        key = claim_key(experiment, candidate.system.system, measure)
        if measure is not experiment.primary and read_looks(experiment.store, key):
            labels.append(measure.scale.label)
    if not labels:
        return []
    return [
        f"A verdict on this model was also drawn on {listed(labels)}. Each further metric is "
        "another chance of a lucky gain, so report them all."
    ]


def remember_looks(store: Store, candidate: Candidate) -> None:
    looks = candidate.looks
    with store.locked(store.root / "looks", quiet=True):
        if len(looks) > len(read_looks(store, candidate.key)):
            stored = [look._asdict() | {"seeds": sorted(look.seeds)} for look in looks]
            content = {"format": FORMAT, "system": candidate.name, "looks": stored}
            write_json(_path(store, candidate.key), content)


def _path(store: Store, key: str) -> Path:
    return store.root / "looks" / f"{key}.json"
