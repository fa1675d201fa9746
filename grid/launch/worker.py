"""What runs in a Ray worker: one trial, from a job of plain values."""

import json
import os
import socket
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from mmt.errors import InputError
from mmt.plugins.lookup import Sources
from mmt.speed.hardware import Hardware, prepare, unusable_card
from mmt.store.folders import Store
from mmt.support.files import read_json
from mmt.support.locks import is_held
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import restore_trial, trial_of
from mmt.trial.run import run_trial

SOURCES, LOCK = "sources.json", "lock"  # in the marker's folder
LOCKS_APART = (
    "The worker does not see the driver's locks, so trials that share a stage could spoil it. "
    "Mount the results folder with locks that hold between nodes, and unset MMT_LOCKS."
)


def work(parameters: dict[str, str]) -> dict[str, Any]:
    """A fault in the input is returned, since a retry cannot mend it. Any other is raised."""
    job = json.loads(parameters["job"])
    try:
        hardware = settle_in(job)
        if not is_held(Path(job["marker"], LOCK)):
            raise InputError(LOCKS_APART)
        data, sources = _launched(job["data"], job["marker"])
        config = restore_trial(job["config"], sources)
        identity = trial_of(config, data).identity
        if identity is None or identity.trial != job["id"]:
            raise InputError("The data changed after the launch. Run again.")
        run_trial(config, data, Store(Path(job["out"])), hardware, for_grid=True)
    except InputError as error:
        return {"cause": str(error)}
    return {"cause": ""}


def settle_in(job: dict[str, Any]) -> Hardware:
    """Check that this worker can do the job, and set it up for the resources that it was given."""
    for path in (job["marker"], job["data"]):
        if not Path(path).exists():
            folder = job["out"] if path == job["marker"] else path
            raise InputError(
                f"The worker {socket.gethostname()} cannot see {folder}. Every node needs the "
                "data and results folders shared, under the same path."
            )
    os.environ.pop("MMT_CARD_SHARE", None)
    if share := job["resources"].get("GPU"):
        os.environ["MMT_CARD_SHARE"] = str(share)
    device = "cuda" if share else "cpu"  # it sees every card either way
    return prepare(device, job["precision"], threads=job["resources"]["CPU"])


def look_at_card() -> tuple[str | None, int | None]:
    """Why torch cannot use this machine's cards, or else the bytes of the smallest, if any."""
    if (fault := unusable_card()) or not torch.cuda.is_available():
        return fault, None
    cards = range(torch.cuda.device_count())
    return None, min(torch.cuda.get_device_properties(card).total_memory for card in cards)


@lru_cache(maxsize=1)
def _launched(root: str, marker: str) -> tuple[DataFolder, Sources]:
    """A worker is reused, and reads the text and the plug-ins' code once a launch."""
    return DataFolder(Path(root)), read_json(Path(marker, SOURCES))
