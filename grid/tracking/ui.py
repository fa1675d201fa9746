"""`--ui`: MLflow's own server, on this machine only and in as little memory as it can do with."""

import os
import socket
import sys
from functools import partial
from pathlib import Path

from grid.analysis.results import Results
from grid.launch.offline import LEAN_SERVER, import_mlflow
from grid.records import recorded_results
from grid.report.audience import Audience
from grid.report.page import Report
from grid.tracking import database
from grid.tracking.experiments import find_experiment
from grid.tracking.mirror import RUNS_PAGE, Mirror
from grid.tracking.passwords import described, without_login, without_password
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.store.launches import recorded_launches, running_sweeps
from mmt.support.console import say


def serve(store: Store, uri: str | None, port: int, space: str | None) -> None:
    """This process becomes the server."""
    if uri and database.is_served(uri):
        if fault := database.fault_of_server(uri):
            raise InputError(fault)
        return print(f"MLflow is already served at {without_login(uri)}")
    if not (uri or store.listed("spaces") or (store.root / "mlflow.db").exists()):
        raise InputError(f"No space has been run in {store.root}. Name its folder with --out.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise InputError(f"Port {port} is taken, perhaps by MLflow. Give another --port.") from None
    uri = uri or database.own_uri(store)
    bring_up_to_date(store, uri)
    print(
        f"MLflow is starting. Ctrl-C ends it.\nhttp://127.0.0.1:{port}/{_page(store, uri, space)}"
    )
    sys.stdout.flush()
    command = [sys.executable, "-m", "mlflow", "ui", "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--uvicorn-opts", "--log-level warning"]
    command += ["--artifacts-destination", (store.root / database.ARTIFACT_FOLDER).as_uri()]
    # Not on the command line, where the machine's other users could read a password.
    os.execve(sys.executable, command, os.environ | LEAN_SERVER | {"MLFLOW_BACKEND_STORE_URI": uri})


def bring_up_to_date(store: Store, uri: str) -> None:
    """The folder may have been moved, its database lost, or its last sweep killed."""
    with store.locked(store.root / "mlflow", quiet=True):
        database.repair(store, uri)
    for launch in reversed(recorded_launches(store)):
        try:
            results = recorded_results(launch, store)
        except InputError as error:
            say(str(error))
            continue
        mirror = Mirror(store, uri)
        mirror.sync(results)
        if launch.folder == results.experiment.folder and (launch.folder / "report.html").exists():
            mirror.attach_report(launch.folder, partial(_report_files, results))
            if any(sweep.space == launch.folder.name for sweep in running_sweeps(store)):
                mirror.mark_running()


def _report_files(results: Results, audience: Audience) -> dict[str, bytes]:
    return Report(results).files(audience)


def _page(store: Store, uri: str, space: str | None) -> str:
    """The space's runs, or else those of the latest."""
    latest = [launch.space["name"] for launch in recorded_launches(store)]
    name = Path(space).stem if space else next(iter(latest), "")
    try:
        client = import_mlflow().MlflowClient(uri)
        experiment = name and find_experiment(client, name, database.artifacts_of(store, uri, name))
    except Exception as error:  # each database's driver has its own
        raise InputError(f"Cannot open {without_password(uri)}: {described(error, uri)}") from None
    if space and not experiment:
        say(f"MLflow has no experiment named {name}.")
    return RUNS_PAGE.format(experiment.experiment_id) if experiment else ""
