"""Names the runs of an MLflow experiment.

A *system* is all that a trial's keys say but its seed, such as `gated noise`. A run has its
system's full name in the tag `system`, and its own name adds the seed. MLflow's list of runs shows
only the start of a name, so a long one is shortened to its initials.

A *trial* trains one system with one seed, and its *keys* are its settings. A system's *facts* are
its keys with the hashes of its code and data. A *launch* is one run of the experiment, and a *cell*
is the current launch's entry for a trial. An `Audience` hides local paths from a server.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from grid.design import Cell
from grid.report.audience import Audience
from grid.tracking.runs import TrackedRun
from mmt.store.names import name_systems
from mmt.store.stored_trial import StoredTrial
from mmt.support.files import digest

NAME_TAG = "mlflow.runName"
ROOM = 24  # characters that the list of runs shows
LONGEST_STEM = 200  # MLflow refuses a much longer name


class NameStart(NamedTuple):
    """All of a run's name that comes before the number of its seed."""

    stem: str
    before_seed: str


class _Placement(NamedTuple):
    """What a trial's run is named by: its system, its seed, and whether it served tuning."""

    system_id: str
    seed: object
    is_for_tuning: bool


def naming_tags(
    trials: Mapping[str, StoredTrial],
    runs: Mapping[str, TrackedRun],
    cells: Mapping[str, Cell],
    audience: Audience,
) -> dict[str, dict[str, str]]:
    """Return the tags that name each trial's run and system, by the id of the trial.

    The three mappings are by that id too. Earlier launches' runs are named along with this one's
    trials, so that the names tell apart everything in the experiment.
    """
    facts_by_system: dict[str, Any] = {}
    placements = {}
    for trial_id in dict.fromkeys([*trials, *runs]):
        trial = trials.get(trial_id)
        run = runs.get(trial_id)
        cell = cells.get(trial_id)
        if trial and trial.config:
            keys = trial.config
            system_id = trial.system_id
            facts_by_system[system_id] = trial.facts
        else:  # its folder is gone or damaged
            keys = _remembered_keys(run, cell)
            system_id = _remembered_system_id(run, keys)
            facts_by_system.setdefault(system_id, _without_seed(keys))
        is_for_tuning = cell.tuning if cell else bool(run and run.tags.get("tuning"))
        placements[trial_id] = _Placement(system_id, keys.get("seed"), is_for_tuning)
    system_names = audience.record(name_systems(facts_by_system))
    return _tags_of(placements, system_names)


def _tags_of(
    placements: Mapping[str, _Placement], system_names: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Return each trial's naming tags. A trial that served for tuning is marked as such."""
    full_names = {}
    for trial_id, placement in placements.items():
        name = system_names[placement.system_id]
        full_names[trial_id] = f"{name} (tuning)" if placement.is_for_tuning else name
    prefixes = run_names(set(full_names.values()))

    tags = {}
    for trial_id, placement in placements.items():
        prefix = prefixes[full_names[trial_id]]
        tags[trial_id] = {
            "system": full_names[trial_id],
            "system_id": placement.system_id,
            "tuning": "true" if placement.is_for_tuning else "",
            NAME_TAG: f"{prefix.stem[:LONGEST_STEM]}{prefix.before_seed}{placement.seed}",
        }
    return tags


def _remembered_keys(run: TrackedRun | None, cell: Cell | None) -> dict[str, Any]:
    """Return the keys of a trial whose folder cannot tell them, from the launch or the run."""
    if cell:
        return cell.settings
    return run.params if run else {}


def _remembered_system_id(run: TrackedRun | None, keys: Mapping[str, Any]) -> str:
    """Return the id of the system that a run was tagged with, or else a hash of its keys."""
    if run and run.tags.get("system_id"):
        return run.tags["system_id"]
    return digest({key: str(value) for key, value in _without_seed(keys).items()})


def _without_seed(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key != "seed"}


def run_names(systems: set[str]) -> dict[str, NameStart]:
    """Return how the runs of each system are to be named: in full where that fits, or in short.

    Initials are used only if no two systems have the same ones. Otherwise a long name stays whole,
    and only `seed=` is cut to `s`.
    """
    initials = {system: _initials(system) for system in systems}
    are_initials_distinct = len(set(initials.values())) == len(systems)
    starts = {}
    for system in systems:
        if len(f"{system} seed=1") <= ROOM:
            starts[system] = NameStart(system, " seed=")
        elif are_initials_distinct:
            starts[system] = NameStart(initials[system], " s")
        else:
            starts[system] = NameStart(system, " s")
    return starts


def is_ours(name: str, system: str) -> bool:
    """Say whether we gave a run of this system its name. One that a user typed must be kept."""
    stem = re.sub(r" (seed=|s)\d+$", "", name)
    our_stems = (system[:LONGEST_STEM], _initials(system)[:LONGEST_STEM])
    return stem != name and stem in our_stems


def _initials(system: str) -> str:
    """Shorten a system's name, so that `doubly_attentive weight_decay=0.1` becomes `DA wd=0.1`."""
    return " ".join(_shortened(word) for word in system.split())


def _shortened(word: str) -> str:
    """Cut a name that has underscores to its initials. Any other word, such as a file's, stays."""
    key, equals_sign, value = word.partition("=")
    if not re.fullmatch(r"[a-z]+(_[a-z]+)+", key):
        return word
    letters = "".join(part[0] for part in key.split("_"))
    return f"{letters}={value}" if equals_sign else letters.upper()
