"""A space with its keys resolved: its systems, how they are compared, and their trials.

A *space* is the YAML file that describes an experiment, and a *key* is one setting in it, such as
`dropout`. `grid/plan/designer.py` makes a `Design` from a space. A design is plain data, which each
run of the space (a *launch*) records in `launch.json`, so a report needs no corpus or torch.

- A `System` is one choice of all the keys but the seed.
- An `Arm` is a system as the space lists it. Tuning may try several systems for one arm.
- A *family* is the arms that differ only in their regularisers. The *verdict*, which says whether a
  model gains from its image, compares the best arm of each family.
- A *rival* is a system that a model must beat: text-only, or trained on noise or shuffled images.
- A `Cell` is a system with one seed, and so stands for one trial.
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

    id: str  # a hash of its settings
    settings: dict[str, Any]  # the value of every key but the seed
    words: dict[str, str]  # for each key, the word that stands for its value in a name
    name: str
    traits: Traits
    code: dict[str, str]  # the hash of each plug-in, by key
    # For each published recipe that the system resembles, the keys in which it differs.
    departures: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Arm:
    """A system as the space lists it, before any tuning. An arm goes by that system's id."""

    system: str  # the id of the system as it is listed
    choices: list[str]  # the ids of the systems that tuning chooses among, or just of that one
    seeds: list[int]  # all that it may get, apart from those for tuning
    family: str  # a hash of its settings without the regularisers
    is_plain: bool  # whether it has the regularisers of its recipe
    text_only: str | None  # the id of the same system without the image, if it reads one
    # If it reads real images: the family of each rival, by its label. The space may lack some.
    rivals: dict[str, str]

    @property
    def is_tuned(self) -> bool:
        """Whether tuning has several systems to choose among for this arm."""
        return len(self.choices) > 1


@dataclass(frozen=True)
class NamedComparison:
    """One of a space's `comparisons`, with the arms that it matches."""

    label: str
    primary: str | None  # the metric in which it is a planned test, and so is left uncorrected
    pairs: list[tuple[str, str]]  # the ids of the two arms of each match


@dataclass(frozen=True)
class RecordedMetric:
    """A metric without its code, as a launch records it."""

    name: str
    scale: Scale
    version: list[Any]  # what decides its scores, by which cached ones are found again
    is_shipped: bool  # If so, its code is ours, and can be found again by its name.


@dataclass(frozen=True)
class Design:
    """Every system that a space can come to, and what is to be compared with what."""

    systems: dict[str, System]  # by id
    arms: dict[str, Arm]  # by id
    comparisons: list[NamedComparison]
    metrics: list[RecordedMetric]
    primary: str  # the name of the metric that verdicts are drawn on
    varying: list[str]  # the keys that the space sets and that differ among its systems
    tuned: list[str]  # the keys that each arm chooses for itself
    tuning_seeds: list[int]
    # The number of seeds at each verdict in turn. It is empty unless results decide which trials
    # follow, as they do with `tune` or `looks`.
    looks: list[int]

    @cached_property
    def families(self) -> dict[str, list[Arm]]:
        """The arms of each family, by its hash."""
        families: dict[str, list[Arm]] = {}
        for arm in self.arms.values():
            families.setdefault(arm.family, []).append(arm)
        return families

    @property
    def chooses_settings(self) -> bool:
        """Whether any model or rival takes the best of several settings, judged on validation.

        Validation scores are then biased upwards, which matters if a verdict is to use them.
        """
        is_tuned = any(arm.is_tuned for arm in self.arms.values())
        lists_several = any(len(arms) > 1 for arms in self.families.values())
        return is_tuned or lists_several

    def name_without(self, system: System, keys: Container[str]) -> str:
        """Return a system's name without the words for these keys.

        That gives one name to several systems that differ only in those keys, such as a family.
        """
        return name_from(system.words, self.varying, keys)


@dataclass(frozen=True, eq=False)
class Cell:
    """A system with one seed, and its trial, whether or not that has run."""

    system: System
    seed: int
    tuning: bool  # whether it only serves to choose a setting
    # This is no setting's name, but a hash of the settings and the text. It leaves out the image
    # features, so that a finished trial can be found again on a machine that lacks them.
    key: str
    folder: TrialFolder | None  # None while it waits for features, since its id depends on them
    stages: list[str]  # the ids of its stages of training
    missing_features: str | None  # says what it waits for, and how to get that

    @property
    def id(self) -> str | None:
        """The id of the cell's trial, or None while the cell waits for image features."""
        return self.folder.id if self.folder else None

    @property
    def system_name(self) -> str:
        """The system's name, marked if this cell only serves tuning and counts in no verdict."""
        return f"{self.system.name} (tuning)" if self.tuning else self.system.name

    @property
    def name(self) -> str:
        return f"{self.system_name} seed={self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        """The trial's whole configuration: its system's settings, and the seed that those lack.

        The report's tables and MLflow show these even for a trial that has stored nothing yet.
        """
        return {"seed": self.seed} | self.system.settings

    @property
    def first_stage(self) -> str | None:
        """The id of the first stage of its training, or None if it has no stages.

        Cells with the same first stage train it only once between them.
        """
        return self.stages[0] if self.stages else None

    def status(self) -> Status:
        """Read from the trial's folder how far the trial has come. Without one, it is waiting."""
        return self.folder.status() if self.folder else Status.WAITING


class Cells:
    """The cells that a space has asked for so far. More are made as results call for them.

    Several systems or seeds may come to the same trial, as when a key has no effect on it. They
    then share one cell, and iterating gives it once.
    """

    def __init__(self, make: Callable[[System, int, bool], Cell]) -> None:
        """`make` gives a new cell from its system, its seed, and whether it is for tuning."""
        self._make = make
        self.asked_for: dict[tuple[str, int], Cell] = {}  # by the system's id and the seed
        self._distinct: dict[str | Cell, Cell] = {}  # by the trial's id, where it has one

    def __iter__(self) -> Iterator[Cell]:
        # A list, so that cells may be added during the loop.
        return iter(list(self._distinct.values()))

    def of(self, system: System, seeds: Iterable[int], tuning: bool = False) -> list[Cell]:
        """Return a system's cells for these seeds, and make any that are new.

        Seeds that come to the same trial give one cell, so that no result is counted twice.
        """
        cells = []
        for seed in seeds:
            if (system.id, seed) not in self.asked_for:
                self._add(system.id, seed, self._make(system, seed, tuning))
            cells.append(self.asked_for[system.id, seed])
        return list(dict.fromkeys(cells))

    def include(self, asked_for: dict[tuple[str, int], Cell]) -> None:
        """Take in cells that were made elsewhere, such as in a copy of this collection."""
        for (system_id, seed), cell in asked_for.items():
            if (system_id, seed) not in self.asked_for:
                self._add(system_id, seed, cell)

    def copy(self) -> "Cells":
        """Return the same cells, in a collection that can grow without changing this one."""
        copied = Cells(self._make)
        copied.include(self.asked_for)
        return copied

    def _add(self, system_id: str, seed: int, cell: Cell) -> None:
        """File a cell under a system and a seed. If its trial has a cell already, file that one."""
        first_of_its_trial = self._distinct.setdefault(cell.id or cell, cell)
        self.asked_for[system_id, seed] = first_of_its_trial
