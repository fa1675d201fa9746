"""Runs jobs on Ray with Ray Tune: trials, extractions of features, and timings.

A *job* is a dict of plain values, which one worker carries out. Tune only schedules the jobs. It
keeps no result, since every result is written into the results folder, and it retries nothing,
since the grid's own queue does that. What Tune calls a trial is one try of one job.

One of our own *trials* trains one system with one seed, and a *cell* is the plan's entry for it.
The *marker* is a temporary folder that the command and its workers share (see `marked`).
"""

import json
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from grid.design import Cell
from grid.launch.cluster import Cluster
from grid.launch.offline import import_ray
from grid.launch.resources import check_feasible, longest_first
from grid.launch.retries import Job, Queue
from grid.launch.worker import LOCK, SOURCES, work
from grid.plan.plan import Plan
from mmt.errors import describe
from mmt.store.folders import Store
from mmt.support.console import say
from mmt.support.files import write_json
from mmt.support.locks import locked

RETRIES = 3
NODE_LOSS_SECONDS = 30  # Ray gives a node up after five missed checks, three seconds apart.
DIED = "Its worker died on every try, perhaps for lack of memory."
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With Tune's handler, Ctrl-C would look like success.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # Tune's own state is never restored.
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}
# How many jobs may wait for resources at once. With a searcher, Tune would allow only one, and the
# autoscaler would see no demand for more nodes. This is what Tune allows a plain grid.
MOST_PENDING = "200"

# It is called after a job's last try, with the cause of its failure or an empty one.
Ending = Callable[[Job, str], None]


def run_trials(plan: Plan, cells: list[Cell], cluster: Cluster) -> None:
    """Run these cells' trials, the longest first, and return when all have ended or failed."""
    nodes = cluster.nodes()
    jobs = []
    for cell in longest_first(plan, cells):
        trial = plan.trials[cell]
        job = {
            "id": cell.id,
            "name": cell.name,
            "config": trial.config.flat(),
            "resources": cluster.request.resources(trial, nodes, lambda: cluster.card_bytes),
            "precision": cluster.request.precision,
        }
        jobs.append(job)
    with marked(plan.store) as marker:
        # Every trial then runs the plug-ins' code as it is now, even if the user edits it.
        write_json(marker / SOURCES, plan.sources)
        run_jobs(work, jobs, plan, cluster, marker, partial(_record_ending, plan.store))


def _record_ending(store: Store, job: Job, cause: str) -> None:
    """Tidy a trial's folder after its last try, and record a failure that its worker could not.

    A worker records nothing if it died, or cannot see the folder. `cause` is empty after a success.
    """
    folder = store.trial(job["id"])
    try:
        if cause and not folder.read("failure") and not folder.read("result"):
            folder.write("failure", {"cause": cause})
        folder.remove("progress")
    except OSError as error:  # An exception in a callback of Tune's would end the whole sweep.
        say(f"Trial {folder.id} failed: {cause} ({describe(error)})")


def run_jobs(
    function: Callable[[dict[str, str]], Any],
    jobs: list[Job],
    plan: Plan,
    cluster: Cluster,
    marker: Path,
    ending: Ending,
) -> None:
    """Have workers call `function` on each job, in this order, and try again those that crash.

    Each job has an `id`, a `name` and `resources`. The function gets it as JSON under the key
    `job`, with the paths `data`, `out` and `marker` added. `ending` is called after each job's last
    try.
    """
    os.environ |= TUNE_SETTINGS
    os.environ.setdefault("TUNE_MAX_PENDING_TRIALS_PG", MOST_PENDING)
    tune = cluster.ray.tune
    nodes = cluster.nodes()
    for job in jobs:
        check_feasible(job["resources"], nodes)  # Otherwise Tune would wait for ever.

    paths = {"data": str(plan.data.root), "out": str(plan.store.root), "marker": str(marker)}
    patience = NODE_LOSS_SECONDS if cluster.address else 0
    queue = Queue([job | paths for job in jobs], RETRIES, _count_lost_nodes, patience)
    watcher = _make_watcher(tune, queue, ending)
    tune_config = tune.TuneConfig(
        search_alg=_make_feed(tune, queue),
        num_samples=-1,  # There is no limit: it ends when the queue is empty.
        reuse_actors=True,  # A new worker takes seconds to import torch.
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    run_config = tune.RunConfig(
        name="tune", storage_path=str(marker), verbose=0, callbacks=[watcher]
    )
    trainable = tune.with_resources(function, lambda config: _job_in(config)["resources"])
    tuner = tune.Tuner(trainable, tune_config=tune_config, run_config=run_config)
    with cluster.explaining_waits(jobs[0]["resources"], lambda: watcher.has_begun):
        tuner.fit()


def _job_in(config: dict[str, str]) -> Job:
    """Return the job that one of Tune's trials was given."""
    return json.loads(config["job"])


def _count_lost_nodes() -> int:
    """Count the machines that have left the cluster, so that the queue can excuse their jobs."""
    nodes = import_ray(local=False).nodes()
    return sum(not node["Alive"] for node in nodes)


# Ray may be imported only once its outside contacts are switched off. So the classes that derive
# from Tune's are defined inside the next two functions.


def _make_feed(tune: Any, queue: Queue) -> Any:
    """Return a search algorithm that hands Tune the queue's jobs, one by one.

    A retry goes back into the queue, and is a new trial to Tune. Tune's own retries would count a
    lost node against the job, and could not ask for a larger share of a GPU.
    """

    class NextJob(tune.search.Searcher):
        def suggest(self, trial_id: str) -> dict[str, str]:
            """Give Tune the next job, as the config of a new trial. Tune calls this."""
            return {"job": json.dumps(queue.waiting.popleft())}

        def on_trial_complete(self, *_: Any, **__: Any) -> None:
            """Do nothing, since no result decides which job is next."""

    class Feed(tune.search.SearchGenerator):
        def is_finished(self) -> bool:
            """Tell Tune that there is no job to start now. A retry may still add one."""
            return not queue.waiting

    return Feed(NextJob())


def _make_watcher(tune: Any, queue: Queue, ending: Ending) -> Any:
    """Return a callback of Tune's that queues a crashed job again, or reports a job's end."""

    class Watcher(tune.Callback):
        """Follows the jobs. Tune calls each method when one of its trials reaches that point."""

        has_begun = False  # whether any job has got its resources

        def on_trial_start(self, **_: Any) -> None:
            self.has_begun = True

        def on_trial_complete(self, trial: Any, **_: Any) -> None:
            """Report a job that returned, perhaps with a fault that no retry would mend."""
            ending(_job_in(trial.config), trial.last_result.get("cause", ""))

        def on_trial_error(self, trial: Any, **_: Any) -> None:
            """Queue a job that raised or whose worker died, or report it if no try is left."""
            job = _job_in(trial.config)
            cause = _error_raised_by(trial)
            is_queued_again = queue.retry(job, cause)
            if not is_queued_again:
                ending(job, cause or DIED)

    return Watcher()


def _error_raised_by(trial: Any) -> str | None:
    """Describe the exception that ended one of Tune's trials. Return None if its worker died.

    Tune's own method for this looks in a place that the error is copied to only later.
    """
    with suppress(Exception):  # An exception in a callback of Tune's would end the whole sweep.
        ray_error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
        return describe(ray_error.cause)
    return None


@contextmanager
def marked(store: Store) -> Iterator[Path]:
    """Yield a new, locked folder inside the results folder, and remove it afterwards.

    A results folder that is not really shared between nodes raises no error by itself. So each
    worker checks that it sees this *marker*, and that it finds it locked.
    """
    parent = store.root / "launches"
    parent.mkdir(parents=True, exist_ok=True)
    marker = Path(tempfile.mkdtemp(dir=parent))
    marker.chmod(0o755)  # Workers may run as another user.
    try:
        with locked(marker / LOCK):
            yield marker
    finally:
        shutil.rmtree(marker, ignore_errors=True)
