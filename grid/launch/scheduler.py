"""Scheduling jobs with Ray Tune. Tune only schedules: trial folders hold every result."""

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
NODE_LOSS_SECONDS = 30  # Ray gives a node up after five missed checks, three seconds apart
DIED = "Its worker died on every try, perhaps for lack of memory."
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C looks like success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # Tune's own state is never restored
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}
MOST_PENDING = "200"  # as for a plain grid; with a searcher's 1, the autoscaler would see no demand
Ending = Callable[[Job, str], None]  # told of a job's last try, with the cause if it failed


def run_trials(plan: Plan, cells: list[Cell], cluster: Cluster) -> None:
    nodes, request, jobs = cluster.nodes(), cluster.request, []
    for cell in longest_first(plan, cells):
        trial = plan.trials[cell]
        resources = request.resources(trial, nodes, lambda: cluster.card_bytes)
        job = {"id": cell.id, "name": cell.name, "config": trial.config.flat()}
        jobs.append(job | {"resources": resources, "precision": request.precision})
    with marked(plan.store) as marker:
        write_json(marker / SOURCES, plan.sources)  # so every trial runs the code as it is now
        run_jobs(work, jobs, plan, cluster, marker, partial(_record, plan.store))


def _record(store: Store, job: Job, cause: str) -> None:
    """The causes that a worker could not record: it died, or cannot see the results folder."""
    folder = store.trial(job["id"])
    try:
        if cause and not folder.read("failure") and not folder.read("result"):
            folder.write("failure", {"cause": cause})
        folder.remove("progress")
    except OSError as error:  # an exception here would end the whole sweep
        say(f"Trial {folder.id} failed: {cause} ({describe(error)})")


def run_jobs(
    function: Callable[[dict[str, str]], Any],
    jobs: list[Job],
    plan: Plan,
    cluster: Cluster,
    marker: Path,
    ending: Ending,
) -> None:
    """Each job has an `id`, a `name` and `resources`. They start in this order."""
    os.environ |= TUNE_SETTINGS
    os.environ.setdefault("TUNE_MAX_PENDING_TRIALS_PG", MOST_PENDING)
    tune, nodes = cluster.ray.tune, cluster.nodes()
    for job in jobs:
        check_feasible(job["resources"], nodes)
    places = {"data": str(plan.data.root), "out": str(plan.store.root), "marker": str(marker)}
    patience = NODE_LOSS_SECONDS if cluster.address else 0
    queue = Queue([job | places for job in jobs], RETRIES, _lost_nodes, patience)
    watcher = _watcher(tune, queue, ending)
    tuner = tune.Tuner(
        tune.with_resources(function, lambda given: json.loads(given["job"])["resources"]),
        tune_config=tune.TuneConfig(
            search_alg=_feed(tune, queue),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune", storage_path=str(marker), verbose=0, callbacks=[watcher]
        ),
    )
    with cluster.explaining_waits(jobs[0]["resources"], lambda: watcher.has_begun):
        tuner.fit()


def _lost_nodes() -> int:
    return sum(not node["Alive"] for node in import_ray(local=False).nodes())


def _feed(tune: Any, queue: Queue) -> Any:
    """Tune's own retries count a lost node, and cannot ask for more. Ours are new trials to it."""

    class Next(tune.search.Searcher):
        def suggest(self, trial_id: str) -> dict[str, str]:
            return {"job": json.dumps(queue.waiting.popleft())}

        def on_trial_complete(self, *_: Any, **__: Any) -> None:
            pass

    class Feed(tune.search.SearchGenerator):
        def is_finished(self) -> bool:
            return not queue.waiting

    return Feed(Next())


def _watcher(tune: Any, queue: Queue, ending: Ending) -> Any:
    class Watcher(tune.Callback):
        has_begun = False

        def on_trial_start(self, **_: Any) -> None:
            self.has_begun = True

        def on_trial_complete(self, trial: Any, **_: Any) -> None:
            ending(json.loads(trial.config["job"]), trial.last_result.get("cause", ""))

        def on_trial_error(self, trial: Any, **_: Any) -> None:
            job, cause = json.loads(trial.config["job"]), _raised(trial)
            if not queue.retry(job, cause):
                ending(job, cause or DIED)

    return Watcher()


def _raised(trial: Any) -> str | None:
    """None if its worker died. Tune's own reader looks where the error is copied only later."""
    with suppress(Exception):  # an exception here would end the whole sweep
        return describe(pickle.loads(Path(trial.pickled_error_file).read_bytes()).cause)
    return None


@contextmanager
def marked(store: Store) -> Iterator[Path]:
    """A folder that only workers which really share the results folder can see, and can find
    locked only if they share its locks."""
    (store.root / "launches").mkdir(parents=True, exist_ok=True)
    marker = Path(tempfile.mkdtemp(dir=store.root / "launches"))
    marker.chmod(0o755)
    try:
        with locked(marker / LOCK):
            yield marker
    finally:
        shutil.rmtree(marker, ignore_errors=True)
