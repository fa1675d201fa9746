"""Every stored trial, whichever space or command made it. It needs neither torch nor the data."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mmt.errors import InputError, unknown
from mmt.store.folders import Store
from mmt.store.launches import recorded_launches, reported_ids
from mmt.store.names import name_systems
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial


class Catalog:
    def __init__(self, store: Store) -> None:
        if not store.root.is_dir():
            raise InputError(f"There is no results folder at {store.root}. Name one with --out.")
        self.store = store
        self.ids = [path.name for path in store.listed("trials") if path.is_dir()]

    @cached_property
    def trials(self) -> list[StoredTrial]:
        return [StoredTrial.read(self.store, trial_id) for trial_id in self.ids]

    def find(self, start: str) -> StoredTrial:
        """By any unique start of its id, or by its folder."""
        typed = Path(start.strip()).name.lower()
        found = [trial_id for trial_id in self.ids if typed and trial_id.startswith(typed)]
        if not found:
            raise InputError(f"No trial in {self.store.root} has an id that starts with '{start}'.")
        if len(found) > 1:
            some = ", ".join(found[:5])
            raise InputError(f"{len(found)} trials have an id that starts with '{start}': {some}.")
        return StoredTrial.read(self.store, found[0])

    @cached_property
    def spaces(self) -> dict[str, list[str]]:
        """By trial. A report of the first release has no record, but lists its trials."""
        ids = {launch.folder: launch.ids for launch in recorded_launches(self.store)}
        found = defaultdict(list)
        for folder in self.store.listed("spaces"):
            for trial in ids[folder] if folder in ids else reported_ids(folder):
                found[trial].append(folder.name)
        return found

    @cached_property
    def _names(self) -> dict[str, str]:
        return name_systems({trial.system_id: trial.facts for trial in self.trials if trial.config})

    def name(self, trial: StoredTrial) -> str:
        return self._names.get(trial.system_id, "")

    def seeds_of(self, trial: StoredTrial) -> list[StoredTrial]:
        """The finished trials of its system."""
        return [
            t for t in self.trials if t.system_id == trial.system_id and t.status == Status.DONE
        ]

    def select(
        self, where: Mapping[str, Any], space: str | None = None, sort: str | None = None
    ) -> list[StoredTrial]:
        """A value of `where` may list several. `sort` puts the best first, or with `-` last."""
        known = {key.lower(): key for trial in self.trials for key in trial.figures}
        for key in {*where, *([sort.removeprefix("-")] if sort else [])}:
            if known and key.lower() not in known:
                raise unknown("key or score", key, known)
        spaces = {name for folder in self.store.listed("spaces") for name in _names_of(folder.name)}
        if space and space not in spaces:
            raise unknown("space", space, spaces or ["none is recorded here"])
        chosen = [
            trial
            for trial in self.trials
            if all(_matches(trial.figures.get(known[k.lower()]), v) for k, v in where.items())
            if not space or any(space in _names_of(name) for name in self.spaces.get(trial.id, []))
        ]
        chosen.sort(key=lambda each: (self.name(each), each.config.get("seed", 0)))
        if not (sort and known):
            return chosen
        return _best_first(chosen, known[sort.removeprefix("-").lower()], sort.startswith("-"))

    def summary(self, trial: StoredTrial) -> dict[str, Any]:
        return {
            "id": trial.id,
            "status": trial.status,
            "system": self.name(trial),
            "spaces": self.spaces.get(trial.id, []),
            "config": trial.config,
            "scores": trial.scores,
            "folder": str(trial.folder.path),
            "model": str(trial.folder.model) if trial.has_model else None,
        }

    def details(self, trial: StoredTrial) -> dict[str, Any]:
        is_readable = trial.status != Status.DAMAGED or bool(trial.config)
        history = trial.folder.history_if_whole() if is_readable else []
        return self.summary(trial) | {
            "translate": trial.translate_command if trial.has_model else None,
            "parameters": trial.parameters,
            "seconds": trial.seconds if is_readable else None,
            "last_epoch": history[-1] if history else None,
            "stage_starts": trial.stage_starts,
            "warnings": trial.warnings,
            "provenance": trial.folder.read_if_whole("provenance") if is_readable else {},
            "failure": trial.failure or None,
            "damage": trial.folder.damage(),
        }


def _names_of(folder: str) -> set[str]:
    return {folder, folder.rpartition("@")[0] or folder}


def _matches(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list | tuple | set):
        return any(_matches(value, choice) for choice in wanted)
    if type(value) in (int, float):
        with suppress(ValueError, TypeError):
            return float(wanted) == value
    typed, stored = str(wanted).strip().lower(), str(value).lower()
    return typed in (stored, Path(stored).name) or (typed, stored) == ("text-only", "none")


def _best_first(trials: list[StoredTrial], key: str, turned: bool) -> list[StoredTrial]:
    """Scores fall, but losses and all else rise. Trials without the figure come last."""
    having = [trial for trial in trials if trial.figures.get(key) is not None]
    is_score = any(key.startswith(f"{split}_") for trial in having for split in trial.scores)
    falls = is_score and not key.endswith(("nll", "perplexity", "_ter", "_p"))

    def order(trial: StoredTrial) -> tuple[bool, Any]:
        value = trial.figures[key]
        return (False, value) if type(value) in (int, float) else (True, str(value))

    having.sort(key=order, reverse=falls != turned)
    return having + [trial for trial in trials if trial.figures.get(key) is None]
