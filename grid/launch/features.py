"""Extracting the features that cells lack: a job on a worker."""

import json
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import asdict
from pathlib import Path

from grid.launch.cluster import Cluster
from grid.launch.progress import repeating
from grid.launch.retries import Job
from grid.launch.scheduler import marked, run_jobs
from grid.launch.worker import settle_in
from grid.plan.plan import Plan
from mmt.errors import InputError, describe
from mmt.support.console import say
from mmt.trial.extraction import FeatureSet, extract_set

LOG = "features.log"  # in the marker's folder


def extract_next(plan: Plan, cluster: Cluster) -> None:
    """One set, after which the plan is asked again. Regions go first, since they bring the
    pooled features with them."""
    wanted = min(plan.to_extract, key=lambda each: each.kind == "pooled")
    say(f"Extracting the {wanted} from the photos. The trials follow.")
    nodes = cluster.nodes()
    resources = cluster.request.for_photos(nodes)
    if "GPU" in resources:
        _ = cluster.card_bytes  # which checks the cards
    job = {"id": "features", "name": f"Extracting the {wanted}", "set": asdict(wanted)}
    job |= {"resources": resources, "precision": "float32"}
    causes: list[str] = []

    def ending(_: Job, cause: str) -> None:
        causes.append(cause)

    with marked(plan.store) as marker:
        with repeating(relay := _relay(marker / LOG), 1):
            run_jobs(extract, [job], plan, cluster, marker, ending)
        relay()
    plan.extracted[wanted] = cause = "".join(causes)
    if cause:
        say(f"Not all of the {wanted} could be extracted: {cause}")
        say("The grid runs `mmt features` with the `photos` and `weights` of corpus.yaml.")
    plan.start_again()


def _relay(log: Path) -> Callable[..., None]:
    """It says the lines that the worker has added."""
    said = 0

    def relay(*_: object) -> None:
        nonlocal said
        lines = log.read_text(errors="replace").split("\n")[:-1] if log.exists() else []
        for line in lines[said:]:
            say(line)
        said = len(lines)

    return relay


def extract(parameters: dict[str, str]) -> dict[str, str]:
    """In the worker."""
    job = json.loads(parameters["job"])
    try:
        device = settle_in(job).device.type
        with Path(job["marker"], LOG).open("a", buffering=1) as log, redirect_stderr(log):
            extract_set(FeatureSet(**job["set"]), device)
    except (InputError, PermissionError) as error:
        return {"cause": describe(error)}
    return {"cause": ""}
