"""A space with its keys resolved: its systems, how they are compared, and their trials.

All of it is plain data, which a launch records. So a report needs no data, plug-in or torch.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mmt.scoring.significance import Scale
from mmt.store.folders import TrialFolder
from mmt.store.names import name_from
from mmt.store.records import Status, Traits

REGULARISERS = ("weight_decay", "dropout")


@dataclass(frozen=True, eq=False)
class System:
    """What the trials that differ only in their seed share."""

    id: str
    settings: dict[str, Any]  # every key but the seed
    words: dict[str, str]  # that its name can be made of, by key
    name: str
    traits: Traits
    code: dict[str, str]  # the hash of each plug-in, by key
    departures: dict[str, dict[str, Any]]  # by each like recipe of the papers, the keys that differ


@dataclass(frozen=True)
class Arm:
    """A system as the space lists it, before any tuning. Each string is a system's id."""

    system: str
    choices: list[str]  # the settings that tuning chooses among
    seeds: list[int]
    family: str  # the arms of a family differ only in their regularisers
    is_plain: bool  # it has the regularisers of its recipe
    text_only: str | None  # the same system without the image, if it reads one
    rivals: dict[str, str]  # the family of each that it must beat, if it reads real images

    @property
    def is_tuned(self) -> bool:
        return len(self.choices) > 1


@dataclass(frozen=True)
class NamedComparison:
    label: str
    primary: str | None  # the metric in which it is left uncorrected
    pairs: list[tuple[str, str]]  # of arms


@dataclass(frozen=True)
class RecordedMetric:
    name: str
    scale: Scale
    version: list[Any]  # finds its cached counts
    is_shipped: bool


@dataclass(frozen=True)
class Design:
    systems: dict[str, System]
    arms: dict[str, Arm]
    comparisons: list[NamedComparison]
    metrics: list[RecordedMetric]
    primary: str  # the metric that verdicts are drawn on
    varying: list[str]  # the keys that the space sets and that differ among its systems
    tuned: list[str]
    tuning_seeds: list[int]
    looks: list[int]  # how many seeds each has. Empty unless results decide which trials follow

    @cached_property
    def families(self) -> dict[str, list[Arm]]:
        families: dict[str, list[Arm]] = {}
        for arm in self.arms.values():
            families.setdefault(arm.family, []).append(arm)
        return families

    @property
    def chooses_settings(self) -> bool:
        """Whether any system takes the best of several settings, which it does on validation."""
        is_tuned = any(arm.is_tuned for arm in self.arms.values())
        return is_tuned or any(len(arms) > 1 for arms in self.families.values())

    def name_without(self, system: System, keys: Container[str]) -> str:
        return name_from(system.words, self.varying, keys)


@dataclass(frozen=True, eq=False)
class Cell:
    """A system with one seed, and its trial."""

    system: System
    seed: int
    tuning: bool  # it only serves to choose a setting
    key: str  # a hash of all that decides it but the features
    folder: TrialFolder | None  # None while it waits for features
    stages: list[str]
    missing_features: str | None  # what it waits for, and how to get that

    @property
    def id(self) -> str | None:
        return self.folder.id if self.folder else None

    @property
    def system_name(self) -> str:
        return f"{self.system.name} (tuning)" if self.tuning else self.system.name

    @property
    def name(self) -> str:
        return f"{self.system_name} seed={self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed} | self.system.settings

    @property
    def first_stage(self) -> str | None:
        """Cells with the same one train it once between them."""
        return self.stages[0] if self.stages else None

    def status(self) -> Status:
        return self.folder.status() if self.folder else Status.WAITING


class Cells:
    """A space's cells so far. `make` gives a new one, from its system, its seed and `tuning`."""

    def __init__(self, make: Callable[[System, int, bool], Cell]) -> None:
        self._make = make
        self.asked_for: dict[tuple[str, int], Cell] = {}  # by system and seed
        self._distinct: dict[object, Cell] = {}  # several systems or seeds may come to one trial

    def __iter__(self) -> Iterator[Cell]:
        return iter(list(self._distinct.values()))

    def copy(self) -> "Cells":
        """Return the same cells, in a collection that can grow without changing this one."""
        copied = Cells(self._make)
        copied.include(self.asked_for)
        return copied

    def include(self, asked_for: dict[tuple[str, int], Cell]) -> None:
        """Take in cells that were made elsewhere, by system and seed."""
        for place, cell in asked_for.items():
            self.asked_for.setdefault(place, self._distinct.setdefault(cell.id or cell, cell))

    def of(self, system: System, seeds: Iterable[int], tuning: bool = False) -> list[Cell]:
        for seed in (seeds := list(seeds)):
            if (system.id, seed) not in self.asked_for:
                cell = self._make(system, seed, tuning)
                self.asked_for[system.id, seed] = self._distinct.setdefault(cell.id or cell, cell)
        return list(dict.fromkeys(self.asked_for[system.id, seed] for seed in seeds))
