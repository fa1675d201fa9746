"""`looks/` of the results folder: the seeds of each verdict that was drawn on a model.

Each such verdict, or *look*, is another chance of a lucky result, so later ones must be stricter.
`mmt/scoring/looks.py` says by how much. This module remembers the looks between commands, with a
file for each *claim*: that one model gains, on one corpus and in one metric.

A *verdict* says whether a model gains from its image. A `Candidate` is such a model with the rivals
that it must beat, and a *space* is the YAML file that describes an experiment.
"""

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
    """Return the hash that names a model's looks in one metric.

    It is the same in any space, with any seeds or chosen settings, and wherever the model's files
    lie. So none of those changes can make a later look pass for the first.
    """
    chosen_keys = {*REGULARISERS, *experiment.design.tuned}
    settings = {}
    for key, value in system.settings.items():
        if key not in chosen_keys:
            settings[key] = Path(value).name if isinstance(value, str) else value
    text_digests = experiment.digests[system.settings["pair"]]
    return digest([settings, system.code, text_digests, measure.column])


def read_looks(store: Store, key: str) -> list[Look]:
    """Return the looks at the claim that `key` names, oldest first, or [] if there were none."""
    try:
        stored = read_versioned(_path(store, key), FORMAT, REMEDY)["looks"]
    except FileNotFoundError:
        return []
    return [Look(frozenset(look["seeds"]), look["spent"], look["level"]) for look in stored]


def remember_looks(store: Store, candidate: Candidate) -> None:
    """Store a candidate's looks, so that a later verdict with more seeds allows for them.

    Nothing is written if as many looks are stored already, as by another command on the same
    folder.
    """
    looks = []
    for look in candidate.looks:
        looks.append({"seeds": sorted(look.seeds), "spent": look.spent, "level": look.level})
    with store.locked(store.root / "looks", quiet=True):
        if len(looks) > len(read_looks(store, candidate.key)):
            content = {"format": FORMAT, "system": candidate.name, "looks": looks}
            write_json(_path(store, candidate.key), content)


def other_metric_warnings(candidate: Candidate) -> list[str]:
    """Warn if verdicts on this model were also drawn in other metrics.

    Trying several metrics gives more chances of a lucky gain, and no interval allows for that.
    """
    model = candidate.system
    experiment = model.experiment
    labels = []
    for measure in experiment.measures.values():
        key = claim_key(experiment, model.system, measure)
        if measure is not experiment.primary and read_looks(experiment.store, key):
            labels.append(measure.scale.label)
    if not labels:
        return []
    return [
        f"A verdict on {experiment.space.display(candidate.name)} was also drawn on "
        f"{listed(labels)}. Each further metric is another chance of a lucky gain, so report "
        "them all."
    ]


def _path(store: Store, key: str) -> Path:
    return store.root / "looks" / f"{key}.json"
