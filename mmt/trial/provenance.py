"""What produced a trial: code, libraries, hardware and data."""

import json
import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import torch

from mmt.speed.hardware import Hardware
from mmt.trial.code_hash import PACKAGE, code_hash


@cache
def _code() -> dict[str, Any]:
    libraries = ("mmt-grid", "torch", "numpy", "sacrebleu", "subword-nmt")
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in libraries}
    versions = {name: found.version for name, found in installed.items() if found}
    return {
        "commit": _commit(installed["mmt-grid"]),
        "source": code_hash(),
        "versions": {"python": platform.python_version()} | versions,
    }


def _commit(distribution: metadata.Distribution | None) -> str | None:
    if (PACKAGE.parent / ".git").exists():
        command = ["git", "-C", str(PACKAGE), "rev-parse", "HEAD"]
        try:
            return subprocess.run(
                command, capture_output=True, text=True, check=True
            ).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return None
    origin = json.loads((distribution and distribution.read_text("direct_url.json")) or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def provenance(hardware: Hardware, data: dict[str, Any]) -> dict[str, Any]:
    return _code() | {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "device": hardware.name,
        "precision": hardware.precision,
        "threads": torch.get_num_threads(),
        "data": data,
    }
