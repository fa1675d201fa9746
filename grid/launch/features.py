"""Extracts from the photos the image features that a launch's trials lack, as a job on a worker.

`extract_next` runs in the driver, and `extract` in the worker. The worker's progress reaches the
user through a log file in the *marker*, which is a temporary folder that both can see.

*Features* are what a vision network gives for a photo: one *pooled* vector, or one for each region.
The *driver* is the process that the user started, and the *plan* lists its trials and what they
lack. `grid/sweep.py` calls `extract_next` until nothing is left to extract.
"""

import json
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import asdict
from pathlib import Path

from grid.launch.cluster import Cluster
from grid.launch.progress import repeating
from grid.launch.scheduler import marked
from grid.launch.single_job import run_single_job
from grid.launch.worker import settle_in
from grid.plan.plan import Plan
from mmt.errors import InputError, describe
from mmt.support.console import say
from mmt.trial.extraction import FeatureSet, extract_set

LOG = "features.log"  # in the marker's folder


def extract_next(plan: Plan, cluster: Cluster) -> None:
    """Extract one set of features that the plan lacks, and have the plan look at the data again.

    A failure is printed and recorded in the plan, so that the trials which need no features run.
    """
    # Regions go first, since extracting them also gives the pooled features.
    not_pooled = [feature_set for feature_set in plan.to_extract if feature_set.kind != "pooled"]
    feature_set = not_pooled[0] if not_pooled else next(iter(plan.to_extract))
    say(f"Extracting the {feature_set} from the photos. The trials follow.")
    resources = cluster.request.for_photos(cluster.nodes())
    if "GPU" in resources:
        cluster.check_cards()
    job = {
        "id": "features",
        "name": f"Extracting the {feature_set}",
        "set": asdict(feature_set),
        "resources": resources,
        "precision": "float32",
    }
    with marked(plan.store) as marker:
        relay = _relay(marker / LOG)
        with repeating(relay, 1):
            cause = run_single_job(extract, job, plan, cluster, marker)
        relay()
    plan.extracted[feature_set] = cause
    if cause:
        say(f"Not all of the {feature_set} could be extracted: {cause}")
        say("The grid runs `mmt features` with the `photos` and `weights` of corpus.yaml.")
    plan.start_again()


def _relay(log: Path) -> Callable[..., None]:
    """Return a function that prints the lines which `log` has gained since its last call."""
    lines_said = 0

    def relay(*_: object) -> None:
        nonlocal lines_said
        text = log.read_text(errors="replace") if log.exists() else ""
        whole_lines = text.split("\n")[:-1]  # the last piece is still being written
        for line in whole_lines[lines_said:]:
            say(line)
        lines_said = len(whole_lines)

    return relay


def extract(parameters: dict[str, str]) -> dict[str, str]:
    """Extract the features that a job names. Ray Tune calls this in the worker.

    Return the `cause` of a fault that no retry would mend, or an empty one after a success. Any
    other fault is raised, so that the job is tried again.
    """
    job = json.loads(parameters["job"])
    try:
        device = settle_in(job).device.type
        with Path(job["marker"], LOG).open("a", buffering=1) as log, redirect_stderr(log):
            extract_set(FeatureSet(**job["set"]), device)
    except (InputError, PermissionError) as error:
        return {"cause": describe(error)}
    return {"cause": ""}
