"""`mmt-grid --ui`: starts MLflow's web server on a results folder, for this machine only.

A *space* is one experiment, a *launch* is the record of one run of it, and a *sweep* is a command
that is running its trials. An `Audience` says what the readers of a report may see.
"""

import os
import socket
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from grid.analysis.results import Results
from grid.launch.offline import LEAN_SERVER, import_mlflow
from grid.records import recorded_results
from grid.report.audience import Audience
from grid.report.page import Report
from grid.tracking import database, sqlite_file
from grid.tracking.experiments import find_experiment
from grid.tracking.mirror import RUNS_PAGE, VIEW_HINT, Mirror
from grid.tracking.passwords import described, without_login, without_password
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.store.launches import recorded_launches, running_sweeps
from mmt.support.console import say

LOOPBACK = "127.0.0.1"


def serve(store: Store, uri: str | None, port: int, space: str | None) -> None:
    """Bring MLflow up to date, print the link to a space's runs, and become MLflow's server.

    If `uri` names a server that already runs, only its address is printed.
    """
    if uri and database.is_served(uri):
        if fault := database.fault_of_server(uri):
            raise InputError(fault)
        print(f"MLflow is already served at {without_login(uri)}")
        return
    if not (uri or store.listed("spaces") or (store.root / "mlflow.db").exists()):
        raise InputError(f"No space has been run in {store.root}. Name its folder with --out.")
    _check_port_is_free(port)

    uri = uri or database.own_uri(store)
    bring_up_to_date(store, uri)
    link = f"http://{LOOPBACK}:{port}/{_page_of_runs(store, uri, space)}"
    print(f"MLflow is starting. Ctrl-C ends it. {VIEW_HINT}\n{link}", flush=True)
    _become_server(store, uri, port)


def _check_port_is_free(port: int) -> None:
    """Refuse a port that is taken, before a link to it is printed that would lead elsewhere."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        raise InputError(f"Port {port} is taken, perhaps by MLflow. Give another --port.") from None


def _become_server(store: Store, uri: str, port: int) -> NoReturn:
    """Replace this process with `mlflow ui`, set up to take as little memory as it can."""
    command = [sys.executable, "-m", "mlflow", "ui", "--workers", "1"]
    command += ["--host", LOOPBACK, "--port", str(port)]
    command += ["--uvicorn-opts", "--log-level warning"]
    command += ["--artifacts-destination", (store.root / database.ARTIFACT_FOLDER).as_uri()]
    # The address is not on the command line, where the machine's other users could read a password.
    environment = os.environ | LEAN_SERVER | {"MLFLOW_BACKEND_STORE_URI": uri}
    os.execve(sys.executable, command, environment)


def bring_up_to_date(store: Store, uri: str) -> None:
    """Copy every recorded launch of a results folder into MLflow, the oldest first.

    The folder may have been moved, its database lost, or its last sweep killed.
    """
    with store.locked(store.root / "mlflow", quiet=True):
        sqlite_file.repair(store, uri)
    for launch in reversed(recorded_launches(store)):
        try:
            results = recorded_results(launch, store)
        except InputError as error:
            say(str(error))
            continue
        mirror = Mirror(store, uri)
        mirror.sync(results)
        is_latest_of_its_space = launch.folder == results.experiment.folder
        if is_latest_of_its_space and (launch.folder / "report.html").exists():
            mirror.attach_report(launch.folder, partial(_report_files, results))
            if any(sweep.space == launch.folder.name for sweep in running_sweeps(store)):
                mirror.mark_running()


def _report_files(results: Results, audience: Audience) -> dict[str, bytes]:
    """Make the report's files afresh, for an audience that may not read the stored ones."""
    return Report(results).files(audience)


def _page_of_runs(store: Store, uri: str, space: str | None) -> str:
    """Return the end of the link to a space's runs, or to the latest space's if none is named.

    It is empty, and so leads to MLflow's front page, if there is no such experiment.
    """
    if space:
        name = Path(space).stem
    else:
        launches = recorded_launches(store)
        name = launches[0].space["name"] if launches else ""
    try:
        client = import_mlflow().MlflowClient(uri)
        artifacts = database.artifacts_of(store, uri, name)
        experiment = find_experiment(client, name, artifacts) if name else None
    except Exception as error:  # each database's driver raises its own kinds
        raise InputError(f"Cannot open {without_password(uri)}: {described(error, uri)}") from None
    if experiment:
        return RUNS_PAGE.format(experiment.experiment_id)
    if space:
        say(f"MLflow has no experiment named {name}.")
    return ""
