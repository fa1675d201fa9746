"""Runs one job on a worker, for work other than trials: extracting features, or timing.

A *job* is a dict of plain values that tells the worker what to do. The *marker* is a temporary
folder that the command and the worker share, where the job can leave its output.
"""

from collections.abc import Callable
from pathlib import Path

from grid.launch.cluster import Cluster
from grid.launch.retries import Job
from grid.launch.scheduler import run_jobs
from grid.plan.plan import Plan


def run_single_job(
    function: Callable[[dict[str, str]], dict[str, str]],
    job: Job,
    plan: Plan,
    cluster: Cluster,
    marker: Path,
) -> str:
    """Have a worker call `function` on a job, with the same retries as a trial gets.

    Returns the cause of its failure, which is empty if it succeeded.
    """
    causes: list[str] = []
    run_jobs(function, [job], plan, cluster, marker, lambda _, cause: causes.append(cause))
    return "".join(causes)
