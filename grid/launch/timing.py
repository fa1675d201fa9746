"""Times a few updates of some trials, for `--estimate`, on the machine that would train them.

On a cluster that is a worker, which leaves its figures in the *marker*, a temporary folder that the
driver can see too.

The *driver* is the process that the user started, and a *card* is a GPU. `grid/estimate.py` chooses
the trials, and scales the time of all the others from them. It cannot do without the first few in
its list, whose number is passed as `needed`.
"""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from grid.launch.cluster import Cluster
from grid.launch.connection import usable_cpus
from grid.launch.resources import Resources, check_feasible, fits
from grid.launch.scheduler import marked
from grid.launch.single_job import run_single_job
from grid.launch.worker import SOURCES, settle_in
from grid.plan.plan import Plan
from mmt.errors import InputError
from mmt.speed.hardware import Hardware, prepare
from mmt.store.folders import Store
from mmt.support.console import track
from mmt.support.files import read_json, write_json
from mmt.trial.base import Trial
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import restore_trial, trial_of
from mmt.trial.timing import Timing

BUDGET_SECONDS = 45  # after this long, only the trials that the estimate needs are still timed
MEASURED = "measured.json"  # in the marker's folder


@dataclass(frozen=True)
class MachineTimings:
    """The timings of some trials, and the machine that gave them."""

    timings: list[Timing | None]  # None if it cannot be timed, or the time ran out
    hardware: str
    precision: str
    is_on_card: bool


def measure(plan: Plan, trials: list[Trial[Any]], needed: int, cluster: Cluster) -> MachineTimings:
    """Time the first `needed` trials, and as many of the others as the time budget allows.

    They are timed on a worker if there is a cluster, and otherwise in this process.
    """
    if cluster.address is not None:
        return _measure_on_worker(plan, trials, needed, cluster)
    request = cluster.request
    device = "cpu" if request.gpus == 0 else request.device
    hardware = prepare(device, request.precision, request.cpus)
    return _measure_here(trials, needed, plan.store, hardware)


def slots(cluster: Cluster, is_on_card: bool) -> int:
    """Count the trials that run at full speed side by side, once every worker has started.

    Trials that share a card slow each other, so a card counts as one.
    """
    if cluster.address is None and is_on_card:
        return torch.cuda.device_count()
    if cluster.address is None:
        return max(1, usable_cpus() // cluster.request.cpus)
    per_trial = _resources(cluster)
    count = 0
    for node in cluster.nodes():
        if fits(per_trial, node):
            count += int(min(node[name] // amount for name, amount in per_trial.items()))
    return max(1, count)


def _resources(cluster: Cluster) -> Resources:
    """Return the CPUs, and the whole card if any, that one trial has while it is timed."""
    resources: Resources = {"CPU": cluster.request.cpus}
    if cluster.request.wants_card(cluster.nodes()):
        resources["GPU"] = 1
    return resources


def _measure_here(
    trials: list[Trial[Any]], needed: int, store: Store, hardware: Hardware
) -> MachineTimings:
    """Time a few updates of each trial in this process, which is the driver or a worker.

    The first `needed` trials are always timed, since the estimate scales the others from them. A
    later one is skipped, and gets None, once `BUDGET_SECONDS` have passed.
    """
    deadline = time.monotonic() + BUDGET_SECONDS
    timings = []
    for index, trial in enumerate(track(trials, "Timing")):
        is_timed = index < needed or time.monotonic() < deadline
        timings.append(trial.demands.time(store, hardware) if is_timed else None)
    return MachineTimings(
        timings, hardware.name, hardware.precision, hardware.device.type == "cuda"
    )


def _measure_on_worker(
    plan: Plan, trials: list[Trial[Any]], needed: int, cluster: Cluster
) -> MachineTimings:
    """Have one of the cluster's workers time the trials, and read what it found."""
    resources = _resources(cluster)
    check_feasible(resources, cluster.nodes())
    if "GPU" in resources:
        cluster.check_cards()
    job = {
        "id": "timing",
        "name": "Timing",
        "configs": [trial.config.flat() for trial in trials],
        "needed": needed,
        "resources": resources,
        "precision": cluster.request.precision,
    }
    with marked(plan.store) as marker:
        write_json(marker / SOURCES, plan.sources)
        cause = run_single_job(time_job, job, plan, cluster, marker)
        if not (marker / MEASURED).exists():
            raise InputError(f"The worker could not time the trials: {cause}")
        stored = read_json(marker / MEASURED)
    timings = [Timing(**timing) if timing else None for timing in stored.pop("timings")]
    return MachineTimings(timings, **stored)


def time_job(parameters: dict[str, str]) -> dict[str, str]:
    """In the worker, time a job's trials, and leave the figures where the driver finds them.

    Ray Tune calls this. It returns the `cause` of a fault in the input, or an empty one.
    """
    job = json.loads(parameters["job"])
    try:
        hardware = settle_in(job)
        data = DataFolder(Path(job["data"]))
        sources = read_json(Path(job["marker"], SOURCES))
        trials = [trial_of(restore_trial(config, sources), data) for config in job["configs"]]
        measured = _measure_here(trials, job["needed"], Store(Path(job["out"])), hardware)
    except InputError as error:
        return {"cause": str(error)}
    write_json(Path(job["marker"], MEASURED), asdict(measured))
    return {"cause": ""}
