"""What the commands and the grid ask of a trial, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from mmt.config import TrialConfig
from mmt.data.masking import POSITIONS, mask_files, read_mask
from mmt.errors import InputError, MissingFeatures
from mmt.speed.hardware import Hardware
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import Result, Traits
from mmt.support.files import digest, file_digest
from mmt.trial import inputs
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.extraction import FeatureSet
from mmt.trial.inputs import Files, HiddenWords
from mmt.trial.parts import Part
from mmt.trial.provenance import Provenance
from mmt.trial.stored_outputs import add_scores as add_scores
from mmt.trial.stored_outputs import write_outputs as write_outputs
from mmt.trial.timing import Timing

OwnConfig = TypeVar("OwnConfig", bound=TrialConfig)


@dataclass(frozen=True)
class Identity:
    """Hashes of what decides a result. Paths and devices never enter one."""

    trial: str
    stages: list[str]  # each covers those before it, and nothing that comes after
    data: dict[str, Any]  # the content hashes of each split


class Trial(ABC, Generic[OwnConfig]):
    """A config on a data folder. Making one reads nothing."""

    is_disposable: ClassVar[bool] = True  # whether it can be made again at no cost but time

    def __init__(self, config: OwnConfig, data: DataFolder) -> None:
        self.config, self.data = config, data

    # What follows from its config alone

    @classmethod
    @abstractmethod
    def traits(cls, config: OwnConfig) -> Traits: ...

    @classmethod
    def idle_keys(cls, config: OwnConfig) -> set[str]:
        """Keys that it has, and that change nothing."""
        return set()

    @classmethod
    def overruled(cls, given: Mapping[str, Any], config: OwnConfig) -> list[str]:
        """A line for each given value that another key takes the place of."""
        return []

    @classmethod
    def former_forms(cls, config: OwnConfig) -> list[Mapping[str, str]]:
        """The keys with which it is as each earlier release ran it, the latest first."""
        return []

    # What it is

    @property
    @abstractmethod
    def identity(self) -> Identity | None:
        """None while its features are absent."""

    @property
    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Its config, in terms that need neither its plug-ins nor this release's keys."""

    @property
    def missing_features(self) -> MissingFeatures | None:
        return None

    @property
    def has_real_features(self) -> bool:
        """Whether the set that it reads, or that its control stands in for, is here."""
        return True

    def to_extract(self) -> tuple[FeatureSet | None, str | None]:
        """The next set to extract from photos for it, and why it cannot run. Either may be None."""
        return None, None

    def outline(self) -> dict[str, Any]:
        """Return what is known of it before it runs, for `mmt train --dry-run`."""
        return {"id": self.identity and self.identity.trial, "config": self.config.flat()}

    # Its inputs

    @abstractmethod
    def text_faults(self) -> list[str]: ...

    @abstractmethod
    def text_warnings(self) -> list[str]: ...

    @abstractmethod
    def feature_sets(self) -> list[tuple[DataFolder, str, Files]]:
        """Each set that it reads, whole, with the folder and the pair that it belongs to."""

    def check_inputs(self, store: Store | None) -> None:
        """Refuse a trial whose result would be wrong, whether or not one is stored."""
        faults = self.text_faults()
        for folder, pair, files in self.feature_sets():
            faults += inputs.feature_faults(folder, pair, folder.splits(pair), files, store)
        if faults:
            raise InputError("\n".join(dict.fromkeys(faults)))

    @cached_property
    def warnings(self) -> list[str]:
        """Of its inputs. They are stored with its result."""
        lines = inputs.text_warnings(self.data, self.config.system.pair) + self.text_warnings()
        for split in self.data.unmasked(self.config):
            lines.append(f"{split} is left out, since the mask has no lines for it.")
        if self.hidden_words and not self.hidden_words.hidden:
            lines.append("The mask hides no word of this corpus.")
        for _, _, files in self.feature_sets():
            lines += [assumed for file in files.values() for assumed in file.assumed]
        return list(dict.fromkeys(lines))

    @cached_property
    def hidden_words(self) -> HiddenWords | None:
        is_masked = self.config.system.mask != "none"
        return inputs.hidden_words(self.config, self.data) if is_masked else None

    def describe_inputs(self) -> list[str]:
        """What to tell the user before it starts."""
        mask = [str(self.hidden_words)] if self.hidden_words else []
        return mask + [f"Warning: {warning}" for warning in self.warnings]

    # What it takes

    @abstractmethod
    def card_share(self, card_bytes: float) -> float:
        """The share of a GPU of this size that it needs. 0 if it uses none."""

    def cost(self, sharers: int = 1) -> float:
        """Its time against other trials', roughly, where `sharers` have one first stage."""
        return 1

    def time(self, store: Store, hardware: Hardware) -> Timing | None:
        """Measure a little of its work. None if that cannot be done."""
        return None

    def paid_calls(self, store: Store) -> int:
        """How many calls to a server it has still to make."""
        return 0

    # Running it

    def fetch(self) -> None:
        """Download what it needs, so that workers need not."""

    def check_plugins(self, store: Store, hardware: Hardware) -> list[str]:
        """Try its plug-ins on a few sentences. Returns any warnings."""
        return []

    def parts(self, store: Store) -> list[Part]:
        """List the folders that keep a record of the files that made them. Its own comes last."""
        return []

    def check_answers(self, store: Store, hardware: Hardware) -> None:
        """Repeat some stored calls, and set the answers aside if the system has changed."""

    def set_aside_answers(self, store: Store, hardware: Hardware) -> None:
        """Set aside the stored answers to its own calls, for `--rerun`."""

    @abstractmethod
    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        """Set aside what is known to be untrue now, and return whether anything was."""

    @abstractmethod
    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        """Do or resume its work, with its folder locked."""

    def audit_on(self, contrastive: ContrastiveSet) -> "Trial[Any] | None":
        """Return the audit that makes its calls on a contrastive set, if it makes any."""
        return None

    def check_contrastive_set(self, contrastive: ContrastiveSet) -> None:
        """Refuse one that it could not be scored on."""

    @abstractmethod
    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        """For each sentence, 1 if it prefers the right translation and a half for a tie. With
        any warnings."""


def mask_facts(mask: str) -> dict[str, str]:
    """A hash of the files that a mask names, if any."""
    if mask.startswith(POSITIONS):
        return {"mask code": digest(list(map(file_digest, mask_files(mask))))}
    return {"mask code": digest(read_mask(mask).to_json())} if mask_files(mask) else {}
