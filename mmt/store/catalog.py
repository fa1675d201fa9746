"""Finds, names, filters and sorts the trials of a results folder, whichever command made them.

`mmt trials`, `mmt show` and `mmt prune` are built on it. It needs neither torch nor the data.

A *trial* is one run of a *system*, which is one choice of all the settings (or *keys*) but the
seed. A *space* is an experiment that lists trials. A trial's *figures* are all that it can be
filtered or sorted by: its keys, its scores, and details such as its status.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from mmt.errors import InputError, unknown
from mmt.store.folders import Store
from mmt.store.launches import folders_of_known_space, trial_ids_of
from mmt.store.names import name_systems
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial

MOST_IDS_SHOWN = 5  # when the start of an id is ambiguous
LOWER_IS_BETTER = ("nll", "perplexity", "_ter", "_p")  # the suffixes of such scores' names


class Catalog:
    """The trials of a results folder, or only those of one space."""

    def __init__(self, store: Store, space: str | None = None) -> None:
        if not store.root.is_dir():
            raise InputError(f"There is no results folder at {store.root}. Name one with --out.")
        self.store = store
        self.ids = [path.name for path in store.listed("trials") if path.is_dir()]
        if space:
            ids_of_space: set[str] = set()
            for folder in folders_of_known_space(store, space):
                ids_of_space.update(trial_ids_of(folder))
            self.ids = [trial_id for trial_id in self.ids if trial_id in ids_of_space]

    @cached_property
    def trials(self) -> list[StoredTrial]:
        """Every trial of the catalog, read on first use, since `find` needs only the ids."""
        return [StoredTrial.read(self.store, trial_id) for trial_id in self.ids]

    def find(self, start: str) -> StoredTrial:
        """Return the one trial whose id starts with `start`, which may also be its folder."""
        typed = Path(start.strip()).name.lower()
        matches = [trial_id for trial_id in self.ids if typed and trial_id.startswith(typed)]
        if not matches:
            raise InputError(f"No trial in {self.store.root} has an id that starts with '{start}'.")
        if len(matches) > 1:
            some = ", ".join(matches[:MOST_IDS_SHOWN])
            raise InputError(
                f"{len(matches)} trials have an id that starts with '{start}': {some}."
            )
        return StoredTrial.read(self.store, matches[0])

    @cached_property
    def spaces(self) -> dict[str, list[str]]:
        """For each trial that a space uses, the names of the folders in `spaces/` that list it."""
        spaces = defaultdict(list)
        for folder in self.store.listed("spaces"):
            for trial_id in dict.fromkeys(trial_ids_of(folder)):
                spaces[trial_id].append(folder.name)
        return dict(spaces)

    @cached_property
    def _names(self) -> dict[str, str]:
        """The name of each system, by its id. A name depends on what it must be told from."""
        systems = {trial.system_id: trial.facts for trial in self.trials if trial.config}
        return name_systems(systems)

    def name(self, trial: StoredTrial) -> str:
        """Return the name that tells a trial's system from the others in this catalog."""
        return self._names.get(trial.system_id, "")

    def seeds_of(self, trial: StoredTrial) -> list[StoredTrial]:
        """List the finished trials of a trial's system."""
        finished = [other for other in self.trials if other.status == Status.DONE]
        return [other for other in finished if other.system_id == trial.system_id]

    def select(self, where: Mapping[str, Any], sort: str | None = None) -> list[StoredTrial]:
        """List the trials that have these values, by system and seed or in the order of `sort`.

        A value of `where` may be a list, of which any will do. `sort` names a key or a score. It
        puts the best first, or last if it starts with `-`.
        """
        if not self.trials:
            return []
        chosen = list(self.trials)
        for typed, accepted in where.items():
            figure = self._figure_named(typed)
            chosen = [trial for trial in chosen if _matches(trial.figures.get(figure), accepted)]
        chosen.sort(key=lambda trial: (self.name(trial), trial.config.get("seed", 0)))
        if not sort:
            return chosen
        figure = self._figure_named(sort.removeprefix("-"))
        return _sorted_by(chosen, figure, worst_first=sort.startswith("-"))

    def _figure_named(self, typed: str) -> str:
        """Return the stored spelling of a key or a score, which the user may type in any case.

        Refuse a name that no trial has.
        """
        known: dict[str, str] = {}
        for trial in self.trials:
            for name in trial.figures:
                known[name.lower()] = name
        if typed.lower() not in known:
            raise unknown("key or score", typed, known)
        return known[typed.lower()]

    def summary(self, trial: StoredTrial) -> dict[str, Any]:
        """Describe a trial as `mmt trials --json` does."""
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
        """Describe a trial as `mmt show --json` does."""
        # Reading the history of a trial that a newer release wrote would raise an error.
        is_readable = trial.status != Status.DAMAGED or bool(trial.config)
        history = trial.folder.history_if_whole() if is_readable else []
        return self.summary(trial) | {
            "translate": trial.translate_command if trial.has_model else None,
            "parameters": trial.parameters,
            "seconds": trial.seconds if is_readable else None,
            "last_epoch": history[-1] if history else None,
            "stage_starts": trial.stage_starts,
            "warnings": trial.warnings,
            "provenance": trial.records()["provenance"],
            "failure": trial.failure or None,
            "damage": trial.folder.damage(),
        }


def _matches(value: Any, wanted: Any) -> bool:
    """Say whether a trial's value is the one that the user asked for, or one of several.

    Numbers are compared as numbers, text in any case, and a path also by its last part.
    """
    if isinstance(wanted, list | tuple | set):
        return any(_matches(value, choice) for choice in wanted)
    if _is_number(value):
        try:
            return float(wanted) == value
        except (ValueError, TypeError):
            return False
    typed = str(wanted).strip().lower()
    stored = str(value).lower()
    if typed == "text-only" and stored == "none":  # That is how names show `fusion=none`.
        return True
    return typed in (stored, Path(stored).name)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)  # `isinstance` would take True and False too.


def _sorted_by(trials: list[StoredTrial], figure: str, worst_first: bool) -> list[StoredTrial]:
    """Sort trials by a score, the best first, or by any other figure, the least first.

    Trials that lack the figure come last either way.
    """
    having = [trial for trial in trials if trial.figures.get(figure) is not None]
    lacking = [trial for trial in trials if trial.figures.get(figure) is None]

    def order(trial: StoredTrial) -> tuple[int, Any]:
        # A key may hold numbers in some trials and text in others. The numbers come first.
        value = trial.figures[figure]
        return (0, value) if _is_number(value) else (1, str(value))

    descending = _is_score(figure, having) and not figure.endswith(LOWER_IS_BETTER)
    if worst_first:
        descending = not descending
    return sorted(having, key=order, reverse=descending) + lacking


def _is_score(figure: str, trials: Iterable[StoredTrial]) -> bool:
    """Say whether a figure is a score on a split, such as `val_bleu`."""
    splits: set[str] = set()
    for trial in trials:
        splits.update(trial.scores)
    return any(figure.startswith(f"{split}_") for split in splits)
