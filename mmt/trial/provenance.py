"""The record of what produced a trial's result: our code, the libraries, hardware and data.

A *trial* is one run of one system, and a *stage* is one part of its training, which trials may
share. A stage may be trained in several *sittings*, by processes on different machines, and long
before the trial that reuses it. So each stage keeps a list of its sittings, and a trial's
`provenance.json` tells of all that trained its model, and not only of the process that scored it.
Reports and `mmt show` read that file.
"""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.errors import Damaged
from mmt.speed.hardware import Hardware
from mmt.store.folders import FORMAT, Store, TrialFolder
from mmt.store.migrations import LATER_SOURCE, first_use_of_stage
from mmt.store.source_files import code_hashes
from mmt.support.files import digest, read_versioned, write_json
from mmt.support.version import commit

Sitting = dict[str, Any]  # one process's part in the training of a stage
LIBRARIES = ("mmt-grid", "torch", "numpy", "sacrebleu", "subword-nmt")
# A trial's record lists every value that its sittings have for these, as in "float32 + bf16".
JOINED_FACTS = ("device", "precision", "commit", "source")
SITTING_FACTS = (*JOINED_FACTS, "versions", "started", "threads")


@cache
def code_versions() -> dict[str, Any]:
    """Return our commit, a hash of our code, and the versions of Python and the main libraries."""
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        installed = next(iter(metadata.distributions(name=library)), None)
        if installed:
            versions[library] = installed.version
    source = LATER_SOURCE + digest(code_hashes())
    return {"commit": commit(), "source": source, "versions": versions}


def provenance(hardware: Hardware, data: dict[str, Any]) -> dict[str, Any]:
    """Describe this process as it begins a trial. `data` holds the hashes of each split."""
    return code_versions() | {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "device": hardware.name,
        "precision": hardware.precision,
        "threads": torch.get_num_threads(),
        "data": data,
    }


class Provenance:
    """Keeps a running trial's `provenance.json` up to date, and those of its stages."""

    def __init__(self, store: Store, folder: TrialFolder, now: dict[str, Any]) -> None:
        """`now` describes this process, as `provenance` gives it."""
        self.store = store
        self.folder = folder
        self._this_sitting: Sitting = {key: now[key] for key in SITTING_FACTS}
        self._sittings_by_stage: dict[str, list[Sitting]] = {}
        self._record = dict(now)
        stored = folder.read_if_whole("provenance")
        if stored:
            self._record["started"] = stored["started"]  # a resumed trial keeps its first start
        else:
            self.add()

    def add(self, **facts: Any) -> None:
        """Add facts to the trial's record, and write it."""
        self._record |= facts
        self.folder.write("provenance", self._record)

    def enter_stage(self, name: str, stage_id: str, is_trained: bool, is_begun: bool) -> None:
        """Record the sittings that have trained a stage, in the stage's folder and the trial's.

        This process is added to them, unless the stage `is_trained` already. `is_begun` says that
        the stage has work to resume. Call this with the stage locked, before any of its training.
        """
        path = self.store.stage(stage_id) / "provenance.json"
        sittings = self._earlier_sittings(path) if is_trained or is_begun else []
        if not is_trained:
            sittings.append(self._this_sitting)
        write_json(path, {"format": FORMAT, "sittings": sittings})
        self._sittings_by_stage[f"{name} {stage_id}"] = sittings
        summary = self._summary_of_sittings()
        self.add(**summary, stages=self._sittings_by_stage, scored=self._this_sitting)

    def _summary_of_sittings(self) -> dict[str, Any]:
        """Sum up the sittings of all stages so far, as facts of the trial as a whole.

        Differing devices, precisions and code are all listed. The libraries' versions and the
        number of threads are those of the first sitting.
        """
        sittings = []
        for of_one_stage in self._sittings_by_stage.values():
            sittings += of_one_stage
        summary: dict[str, Any] = {}
        for key in JOINED_FACTS:
            values = [sitting[key] for sitting in sittings if sitting.get(key)]
            summary[key] = " + ".join(dict.fromkeys(values)) or None
        for key in ("versions", "threads"):
            summary[key] = sittings[0].get(key, self._this_sitting[key])
        return summary

    def _earlier_sittings(self, path: Path) -> list[Sitting]:
        """Read the sittings from a stage's record.

        If the record is absent or damaged, the first trial that used the stage stands in as its one
        sitting. Without such a trial, that sitting's facts are "unknown".
        """
        try:
            return list(read_versioned(path, FORMAT)["sittings"])
        except (FileNotFoundError, Damaged):
            first = first_use_of_stage(path.parent, other_than=self._this_sitting["started"])
        sitting = {key: first[key] for key in SITTING_FACTS if key in first}
        return [sitting or dict.fromkeys(JOINED_FACTS, "unknown")]


def hub_revisions(config: Config) -> dict[str, str]:
    """Return the commit of each Hugging Face model that a trial uses, by the model's name.

    Any option of its backbone or fusion may name one. Call this once the model is built, since
    the commits are looked up among the downloads.
    """
    from huggingface_hub import try_to_load_from_cache

    commits = {}
    backbone: Any = backbone_of(config).kind
    if revision := backbone.base_revision():
        commits[backbone.name] = revision
    option_values = [*vars(config.backbone).values(), *vars(config.fusion).values()]
    for name in set(map(str, option_values)):
        with suppress(ValueError, OSError):  # the value is no name of a repository
            if Path(name).exists():
                continue
            file = try_to_load_from_cache(name, "config.json")
            if isinstance(file, str):
                commits[name] = Path(file).parent.name  # its folder is named after the commit
    return commits
