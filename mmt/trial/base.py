"""What the commands and the grid ask of a trial, whichever kind it is.

A *trial* is one run of one system with one seed, on one data folder. It ends in a folder of scores
and translations, named after its id. `mmt.trial.kinds` lists the kinds of trial, and
`mmt.trial.run` takes any of them through the same steps.

A *system* is one choice of all the settings, or *keys*, but the seed. The *grid* is `mmt-grid`,
which runs all the trials that a YAML file, a *space*, lists. A *plug-in* is a user's own code for a
part of the model. To *set aside* stored work is to move it out of the way, so that it is made
again. A *contrastive set* gives ambiguous sentences, each with an image, a correct translation and
an incorrect one.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from mmt.config import TrialConfig
from mmt.data.masking import POSITIONS, mask_files, read_mask
from mmt.speed.hardware import Hardware
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import Result, Traits
from mmt.support.files import digest, file_digest
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.demands import Demands
from mmt.trial.inputs import Inputs
from mmt.trial.parts import Part
from mmt.trial.provenance import Provenance

OwnConfig = TypeVar("OwnConfig", bound=TrialConfig)


@dataclass(frozen=True)
class Identity:
    """The hashes of all that decides a trial's result. Paths and devices never enter them."""

    trial: str
    # One for each stage of training. Each covers the stages before it and nothing after it, so
    # trials that begin alike share their first stages.
    stages: list[str]
    data: dict[str, Any]  # by split, the hashes of its text and its images


class StoredAnswers(Protocol):
    """The answers that a trial has stored from a system which we only call, such as a server.

    That system can change under the same name, and calling it can cost money.
    """

    def paid_calls(self, store: Store) -> int:
        """Count the calls to a server that have still to be made."""

    def check_answers(self, store: Store, hardware: Hardware) -> None:
        """Repeat some stored calls, and set the answers aside if the system has changed."""

    def set_aside_answers(self, store: Store, hardware: Hardware) -> None:
        """Set aside the stored answers to this trial's calls, for `--rerun`."""

    def audit_on(self, contrastive: ContrastiveSet) -> "Trial[Any]":
        """Return the trial that calls the same system on a contrastive set."""


class Trial(ABC, Generic[OwnConfig]):
    """A config on a data folder. Making one reads nothing, since a space makes thousands."""

    def __init__(self, config: OwnConfig, data: DataFolder) -> None:
        self.config = config
        self.data = data

    # What it is

    @classmethod
    @abstractmethod
    def traits(cls, config: OwnConfig) -> Traits:
        """Return what a report must know of a system with this config, such as how to judge it."""

    @property
    @abstractmethod
    def identity(self) -> Identity | None:
        """The ids under which the trial and its stages are stored.

        This is None while the trial's image features are absent, since their hashes enter the ids.
        """

    @property
    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """The settings that identify the trial's system, with hashes of any code of the user's.

        They are stored with the trial, so that listings can name and group stored trials without
        loading their plug-ins or knowing this release's keys.
        """

    def outline(self) -> dict[str, Any]:
        """Return what is known of it before it runs, for `mmt train --dry-run`."""
        return {"id": self.identity and self.identity.trial, "config": self.config.flat()}

    # What it needs

    @property
    @abstractmethod
    def inputs(self) -> Inputs:
        """Its text and its images, with whatever is wrong with them or missing."""

    @property
    @abstractmethod
    def demands(self) -> Demands:
        """The time and the share of a GPU that it takes."""

    def fetch(self) -> None:
        """Download the models that it needs, so that workers need not."""

    def check_plugins(self, store: Store, hardware: Hardware) -> list[str]:
        """Try its plug-ins on a few sentences, and return any warnings."""
        return []

    # What it has stored

    def parts(self, store: Store) -> list[Part]:
        """List the folders of the trial's work, with the trial's own folder last.

        Each folder records the files that made it, and `reuse.py` checks those before any reuse.
        """
        return []

    @property
    def answers(self) -> StoredAnswers | None:
        """The stored answers of an audit, which only calls a finished system. None for others."""
        return None

    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        """Set aside stored work that is known to be untrue now. Return whether there was any."""
        return False

    # Running it

    @abstractmethod
    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        """Do or resume its work, and return its result. The caller holds its folder's lock."""

    def check_contrastive_set(self, contrastive: ContrastiveSet) -> None:
        """Refuse a contrastive set that it could not be scored on, before it runs."""

    @abstractmethod
    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        """Score the finished trial on a contrastive set, and return its hits and any warnings.

        A sentence has 1 if the correct translation is preferred, 0 if it is not, and ½ for a tie.
        """


def mask_facts(mask: str) -> dict[str, str]:
    """Return the hash of the files that a mask names, as an entry of `Trial.facts`.

    A mask hides source words, and may list them or their positions in files. The value of the key
    `mask` holds only those files' paths, which do not tell two lists of words apart. The dict is
    empty for a mask that names no file.
    """
    if not mask_files(mask):
        return {}
    if mask.startswith(POSITIONS):
        return {"mask code": digest([file_digest(path) for path in mask_files(mask)])}
    return {"mask code": digest(read_mask(mask).to_json())}
