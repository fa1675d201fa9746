"""What runs in a Ray worker: one trial, from a job that holds only plain values.

`grid/launch/scheduler.py` makes the jobs. Each names the launch's *marker*, a folder that the
driver makes inside the results folder and keeps locked. A worker that cannot see the marker does
not share the results folder, and one that finds it unlocked does not share its locks.

A *trial* trains one system with one seed, and its id is a hash of its settings and data. The
*driver* is the process that the user started, and a *launch* is one run of it. A *card* is a GPU.
"""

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

# These two files are in the marker.
SOURCES = "sources.json"  # the plug-ins' code, as it was at the launch
LOCK = "lock"
LOCKS_APART = (
    "The worker does not see the driver's locks, so trials that share a stage could spoil it. "
    "Mount the results folder with locks that hold between nodes, and unset MMT_LOCKS."
)


def work(parameters: dict[str, str]) -> dict[str, Any]:
    """Run one job's trial for Ray Tune, and return the `cause` of its failure, or an empty one.

    A fault in the input is returned, since a retry cannot mend it. Any other is raised, so that the
    scheduler tries the job again.
    """
    try:
        _run_job(json.loads(parameters["job"]))
    except InputError as error:
        return {"cause": str(error)}
    return {"cause": ""}


def _run_job(job: dict[str, Any]) -> None:
    """Run the job's trial, after checking that this worker finds the same id as the driver did."""
    hardware = settle_in(job)
    if not is_held(Path(job["marker"], LOCK)):
        raise InputError(LOCKS_APART)
    data, sources = _data_and_plug_ins(job["data"], job["marker"])
    config = restore_trial(job["config"], sources)
    identity = trial_of(config, data).identity
    if identity is None or identity.trial != job["id"]:
        raise InputError("The data changed after the launch. Run again.")
    run_trial(config, data, Store(Path(job["out"])), hardware, for_grid=True)


def settle_in(job: dict[str, Any]) -> Hardware:
    """Check that this worker sees the job's folders, and set torch up for its share of hardware.

    Every kind of job begins with this: a trial, an extraction of features, or a timing.
    """
    if not Path(job["marker"]).exists():
        raise _not_shared(job["out"])
    if not Path(job["data"]).exists():
        raise _not_shared(job["data"])

    os.environ.pop("MMT_CARD_SHARE", None)  # Workers are reused, so an earlier job may have set it.
    gpu_share = job["resources"].get("GPU")
    if gpu_share:
        os.environ["MMT_CARD_SHARE"] = str(gpu_share)
    # A worker that was given no GPU can still see them all, so the job decides the device.
    device = "cuda" if gpu_share else "cpu"
    return prepare(device, job["precision"], threads=job["resources"]["CPU"])


def _not_shared(folder: str) -> InputError:
    """Return the error for a folder that the driver has and this worker's machine lacks."""
    return InputError(
        f"The worker {socket.gethostname()} cannot see {folder}. Every node needs the data and "
        "results folders shared, under the same path."
    )


def look_at_card() -> tuple[str | None, int | None]:
    """Return why torch cannot use this machine's GPUs, and the memory of the smallest in bytes.

    The reason is None if it can use them. The memory is None unless there is a usable one.

    `Cluster` runs this on each machine that has a GPU, before any trial is sent there.
    """
    fault = unusable_card()
    if fault or not torch.cuda.is_available():
        return fault, None
    cards = range(torch.cuda.device_count())
    return None, min(torch.cuda.get_device_properties(card).total_memory for card in cards)


@lru_cache(maxsize=1)
def _data_and_plug_ins(root: str, marker: str) -> tuple[DataFolder, Sources]:
    """Open a launch's data and its plug-ins' code, once for all the trials that a worker runs."""
    return DataFolder(Path(root)), read_json(Path(marker, SOURCES))
