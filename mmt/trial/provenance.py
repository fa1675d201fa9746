"""What produced a trial: code, libraries, hardware and data."""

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
from mmt.store.migrations import LATER_SOURCE
from mmt.store.source_files import code_hashes
from mmt.support.files import digest, read_versioned, write_json
from mmt.support.version import commit

TrainingRun = dict[str, Any]  # one process's part in the training of a stage
MIXABLE = ("device", "precision", "commit", "source")


@cache
def code_versions() -> dict[str, Any]:
    libraries = ("mmt-grid", "torch", "numpy", "sacrebleu", "subword-nmt")
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in libraries}
    versions = {name: found.version for name, found in installed.items() if found}
    return {
        "commit": commit(),
        "source": LATER_SOURCE + digest(code_hashes()),
        "versions": {"python": platform.python_version()} | versions,
    }


def _run(hardware: Hardware) -> TrainingRun:
    return code_versions() | {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "device": hardware.name,
        "precision": hardware.precision,
        "threads": torch.get_num_threads(),
    }


def provenance(hardware: Hardware, data: dict[str, Any]) -> dict[str, Any]:
    return _run(hardware) | {"data": data}


class Provenance:
    """A running trial's. It tells of the training, which may be older than the trial."""

    def __init__(self, store: Store, folder: TrialFolder, now: dict[str, Any]) -> None:
        self.store, self.folder, self._stages = store, folder, dict[str, list[TrainingRun]]()
        self._run = {key: now[key] for key in (*MIXABLE, "versions", "started", "threads")}
        self._record = now | {"started": (folder.read_if_whole("provenance") or now)["started"]}
        if not folder.read_if_whole("provenance"):
            self.add()

    def add(self, **facts: Any) -> None:
        self._record |= facts
        self.folder.write("provenance", self._record)

    def enter_stage(self, name: str, stage_id: str, is_trained: bool, is_begun: bool) -> None:
        """Call it with the stage locked, before any of its training."""
        path = self.store.stage(stage_id) / "provenance.json"
        runs = self._earlier(path, stage_id) if is_trained or is_begun else []
        if not is_trained:
            runs.append(self._run)
        write_json(path, {"format": FORMAT, "sittings": runs})
        self._stages[f"{name} {stage_id}"] = runs
        every = [run for runs in self._stages.values() for run in runs]
        known = {key: _joined([run.get(key) for run in every]) for key in MIXABLE}
        first = {key: every[0].get(key, self._run[key]) for key in ("versions", "threads")}
        self.add(**known, **first, stages=self._stages, scored=self._run)

    def _earlier(self, path: Path, stage_id: str) -> list[TrainingRun]:
        """The first release kept no record in a stage, so the first trial to use it tells."""
        try:
            return list(read_versioned(path, FORMAT)["sittings"])
        except (FileNotFoundError, Damaged):
            trials = map(TrialFolder, self.store.listed("trials"))
            users = (t for t in trials if stage_id in t.read_if_whole("config").get("stages", []))
            records = [user.read_if_whole("provenance") for user in users]
        older = [r for r in records if r and r["started"] != self._run["started"]]
        first = min(older, key=lambda record: record["started"], default={})
        return [{k: first[k] for k in self._run if k in first} or dict.fromkeys(MIXABLE, "unknown")]


def _joined(values: list[str | None]) -> str | None:
    return " + ".join(dict.fromkeys(filter(None, values))) or None


def hub_revisions(config: Config) -> dict[str, str]:
    """The commit of each hub model that a component's option names. Ask once it is loaded."""
    from huggingface_hub import try_to_load_from_cache

    backbone: Any = backbone_of(config).kind
    found = {backbone.name: revision} if (revision := backbone.base_revision()) else {}
    for name in {*map(str, [*vars(config.backbone).values(), *vars(config.fusion).values()])}:
        with suppress(ValueError, OSError):  # it is no name of a repository
            file = None if Path(name).exists() else try_to_load_from_cache(name, "config.json")
            if isinstance(file, str):
                found[name] = Path(file).parent.name
    return found
