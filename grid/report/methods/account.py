"""What the report's methods section asks of each kind of trial: an *account*, or description.

A *system* is one choice of all the settings but the seed, and a `SeedGroup` holds its runs. A
*trial* is one such run, such as a training or an audit. `Methods` joins the systems' accounts into
a paragraph and an appendix. A `Statement` is a clause for the paragraph, in which `{key}` stands
for a setting's value. A *group*, unlike a `SeedGroup`, is a phrase such as "the LSTM {systems}",
with which a sentence says which systems it is about.

An account reads only what trials store: their settings, results, histories and provenance. So it
needs no torch, no data and no plug-in, and it serves the trials of earlier releases as it does
today's. `kinds.py` lists the accounts, one for each kind of trial.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from grid.analysis.experiment import SeedGroup
from grid.report.methods.statements import TRAINED, Statement, Topic


def seeds_statement(group: SeedGroup) -> Statement:
    """Say how often a system was trained, for any kind of trial whose seeds we chose.

    Systems with different numbers of seeds are told apart, so that a reader knows which had few.
    """
    count = len(group.ended_seeds)
    clause = f"we repeated training with {count:,} random seeds"
    if count == 1:
        clause = "we ran training once, with a single random seed"
    return Statement(Topic.SEEDS, clause, about=TRAINED)


class Account(ABC):
    """What one system was, and what was done with it.

    Only `phrase` may be asked of a system that has no finished run.
    """

    def __init__(self, group: SeedGroup) -> None:
        """Describe the system whose runs `group` holds."""
        self.system = group
        self.settings = group.settings

    @classmethod
    @abstractmethod
    def is_for(cls, settings: Mapping[str, Any]) -> bool:
        """Say whether this class is the one to describe a system with these settings.

        `kinds.account_of` asks each class in turn, and takes the first that says so.
        """

    @property
    @abstractmethod
    def phrase(self) -> str:
        """A noun phrase that says what the system is, such as "an LSTM that is given no image"."""

    @property
    @abstractmethod
    def role(self) -> str:
        """How it came about, in words that follow "4 systems", such as "trained from scratch"."""

    @abstractmethod
    def groups(self) -> list[str]:
        """List the groups that the system is in, such as "the LSTM {systems}", best-known first."""

    @abstractmethod
    def statements(self) -> list[Statement]:
        """List what the methods' paragraph should say of the system."""

    @property
    def seeds(self) -> str:
        """The seeds of its finished runs, as a table lists them."""
        return ", ".join(str(cell.seed) for cell in self.system.done_cells)

    def idle_keys(self) -> set[str]:
        """Return the settings that had no effect on its runs. The appendix lists every other."""
        return set()

    def outcomes(self) -> dict[str, str]:
        """Return what the appendix tells of its runs besides their settings, each under a label."""
        return {}

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages whose versions the appendix gives. Every kind has those that score it."""
        return ("mmt-grid", "python", "numpy", "sacrebleu")

    def environment(self) -> dict[str, list[str]]:
        """Return what its results were computed with, such as the hardware, each under a label."""
        return {}
