"""Scheduling trials with Ray Tune. Tune only schedules: trial folders hold every result."""

import json
import logging
import os
import shutil
import signal
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grid.launch.offline import import_ray, machine_cpus
from grid.launch.resources import Request, check_feasible, cpu_limits, longest_first, promised_nodes
from grid.launch.worker import SOURCES, work
from grid.plan import Cell, Plan
from mmt.errors import InputError, describe
from mmt.support.console import say
from mmt.support.files import write_json
from mmt.trial.results_folder import Store

RETRIES = 3
LONGEST_TMPDIR = 24  # Ray's socket paths must fit in 107 bytes
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C looks like success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # Tune's own state is never restored
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def launch(plan: Plan, cells: list[Cell], request: Request, address: str | None) -> None:
    os.environ |= TUNE_SETTINGS
    with _connected(address) as ray, _marked(plan.store) as marker:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes += promised_nodes(len(nodes)) if address else []
        write_json(marker / SOURCES, plan.sources)  # so every trial runs the code as it is now
        jobs = [_job(plan, cell, request, nodes, marker) for cell in longest_first(cells)]
        if not all(ray.cluster_resources().get(name) for name in jobs[0]["resources"]):
            say("Waiting for workers to join the cluster.")
        tune = ray.tune
        tuner = tune.Tuner(
            tune.with_resources(work, lambda given: json.loads(given["job"])["resources"]),
            param_space={"job": tune.grid_search(list(map(json.dumps, jobs)))},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(marker),
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_failure_recorder(tune, plan.store)],
            ),
        )
        tuner.fit()


def _job(
    plan: Plan, cell: Cell, request: Request, nodes: list[Any], marker: Path
) -> dict[str, Any]:
    assert cell.folder is not None
    resources = request.resources(cell.config, nodes)
    check_feasible(resources, nodes)
    return {
        "id": cell.folder.id,
        "config": cell.config.flat(),
        "data": str(plan.data.root),
        "out": str(plan.store.root),
        "marker": str(marker),
        "resources": resources,
        "precision": request.precision,
    }


def _failure_recorder(tune: Any, store: Store) -> Any:
    """Records the causes that a worker could not: it died, or cannot see the results folder."""

    def record(trial: Any, cause: str) -> None:
        folder = store.trial(json.loads(trial.config["job"])["id"])
        try:
            if cause and not folder.read("failure") and not folder.read("result"):
                folder.write("failure", {"cause": cause})
            folder.remove("progress")
        except OSError as error:  # an exception here would end the whole sweep
            say(f"Trial {folder.id} failed: {cause} ({describe(error)})")

    class Recorder(tune.Callback):
        def on_trial_complete(self, trial: Any, **_: Any) -> None:
            record(trial, trial.last_result.get("cause"))

        def on_trial_error(self, trial: Any, **_: Any) -> None:
            error = trial.get_error()
            cause = getattr(error, "cause", None)
            died = "Its worker died on every try, perhaps for lack of memory."
            record(trial, describe(cause) if isinstance(cause, Exception) else died)

    return Recorder()


@contextmanager
def _marked(store: Store) -> Iterator[Path]:
    """A folder that only workers which really share the results folder can see."""
    (store.root / "launches").mkdir(parents=True, exist_ok=True)
    marker = Path(tempfile.mkdtemp(dir=store.root / "launches"))
    marker.chmod(0o755)
    try:
        yield marker
    finally:
        shutil.rmtree(marker, ignore_errors=True)


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    ray = import_ray(local=address is None)
    warnings.filterwarnings("ignore", module="ray")
    options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    scratch = None
    if address is None:
        short = len(tempfile.gettempdir()) <= LONGEST_TMPDIR
        scratch = tempfile.mkdtemp(prefix="ray", dir=None if short else "/tmp")
        options |= {
            "num_cpus": min([*cpu_limits(), machine_cpus()]),
            "include_dashboard": False,
            "object_store_memory": 2**27,
            "_temp_dir": scratch,
        }
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))  # workers run this code
    try:
        try:
            ray.init(address or "local", **options)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot reach Ray at '{address or 'local'}': {error}") from None
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray has just set its own
        yield ray
    finally:
        ray.shutdown()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
