"""MLflow as a view of the trial folders. Only the driver writes, and any part can be rebuilt."""

import math
import shlex
import sys
import threading
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from grid.launch.offline import QUIET_MLFLOW, import_mlflow
from grid.plan import Cell, Plan
from mmt.errors import describe
from mmt.scoring.records import Epoch, Result
from mmt.support.console import say, track
from mmt.support.files import write_text
from mmt.trial.results_folder import TrialFolder

RUN_STATUS = {"done": "FINISHED", "diverged": "FAILED", "failed": "FAILED", "pending": "KILLED"}
ARTIFACTS = ("config.json", "provenance.json", "history.jsonl", "result.json", "failure.json")
REPORT = "report"  # an artifact folder


class Mirror:
    def __init__(self, plan: Plan, uri: str | None) -> None:
        self.plan, self.store = plan, plan.store
        self.uri = uri or f"sqlite:///{quote(str(self.store.root / 'mlflow.db'))}"
        self.fault: str | None = None
        self._client: Any = None
        self._runs: dict[str, tuple[str, dict[str, str]]] = {}  # by trial: the run's id and tags
        self._settled: set[Cell] = set()
        self._experiment = ""

    def sync(self, stop: threading.Event | None = None) -> None:
        """Bring every run up to date. Without `stop` it is the last pass: nothing is running."""
        cells = [cell for cell in self.plan.cells if cell.folder and cell not in self._settled]
        try:
            # Several processes that create one database crash, and would each make a run.
            with self.store.locked(self.store.root / "mlflow", quiet=True):
                if self._client is None or self._another_wrote():
                    self._connect()
                for cell in cells if stop else track(cells, "Updating MLflow"):
                    if stop and stop.is_set():
                        break
                    self._sync_cell(cell, last=stop is None)
            self.fault = None
        except Exception as error:  # whatever ails the store, training goes on
            if self.fault is None:
                say(f"MLflow cannot be updated now; it will catch up. {describe(error)}")
            self.fault, self._client = describe(error), None
            self._settled.clear()

    def _another_wrote(self) -> bool:
        return self._writer.read_text() != self._name

    def _connect(self) -> None:
        self._mlflow = import_mlflow()
        client = self._mlflow.MlflowClient(self.uri)
        name = self.plan.space.name
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            served = self.uri.startswith(("http", "databricks"))
            artifacts = None if served else (self.store.root / "mlflow-artifacts" / name).as_uri()
            tags = {"mlflow.experimentKind": "custom_model_development"}
            tags["mlflow.note.content"] = self.plan.space.description[:4000]
            self._experiment = client.create_experiment(name, artifacts, tags)
        else:
            self._experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(self._experiment)
        self._runs, page = {}, None
        while page is None or page.token:
            page = client.search_runs([self._experiment], page_token=page and page.token)
            for run in page:  # newest first
                if trial := run.data.tags.get("trial"):
                    if trial in self._runs:
                        client.delete_run(run.info.run_id)
                    self._runs.setdefault(trial, (run.info.run_id, dict(run.data.tags)))
        self._client = client
        self._writer, self._name = self.store.root / "locks/mlflow-writer", uuid.uuid4().hex
        write_text(self._writer, self._name)

    def _sync_cell(self, cell: Cell, last: bool) -> None:
        folder = cell.folder
        if folder is None or not folder.path.exists():
            return
        status, provenance = cell.status(), folder.read("provenance") or {}
        if status == "pending" and not provenance:
            return
        run, tags = self._run_of(cell, folder, provenance)
        if tags["status"] == status in ("done", "diverged"):
            self._settled.add(cell)
            return
        history, result = folder.epochs(), folder.result()
        state = "running" if status == "pending" and not last else status
        cause = (folder.read("failure") or {}).get("cause", "")[:4000]
        changes = {"status": state, "epochs_logged": str(len(history)), "cause": cause}
        if all(tags.get(key, "") == value for key, value in changes.items()):
            return
        logged = int(tags["epochs_logged"])
        metrics = _metrics(history, logged, result, _milliseconds(provenance))
        self._client.log_batch(run, [self._mlflow.entities.Metric(*each) for each in metrics])
        if state == "running":
            self._client.update_run(run, status="RUNNING")
        else:
            self._attach_files(run, folder)
            self._client.set_terminated(run, RUN_STATUS[status])
        # Last, so that a pass which is cut short is made again.
        changed = [item for item in changes.items() if tags.get(item[0], "") != item[1]]
        self._client.log_batch(run, tags=[self._mlflow.entities.RunTag(*tag) for tag in changed])
        tags |= changes

    def _run_of(
        self, cell: Cell, folder: TrialFolder, provenance: dict[str, Any]
    ) -> tuple[str, dict[str, str]]:
        started = provenance.get("started", "")
        if folder.id in self._runs and self._runs[folder.id][1].get("started") != started:
            self._client.delete_run(self._runs.pop(folder.id)[0])  # the trial was run afresh
        if folder.id not in self._runs:
            tags = {"trial": folder.id, "started": started, "system": cell.system}
            tags |= {key: str(provenance.get(key)) for key in ("commit", "device", "precision")}
            tags |= {"status": "new", "epochs_logged": "0"}
            run = self._client.create_run(
                self._experiment, _milliseconds(provenance) or None, tags, cell.name[:250]
            )
            self._runs[folder.id] = run.info.run_id, tags
        run, tags = self._runs[folder.id]
        if tags["status"] == "new":
            values = cell.config.flat().items()
            params = [self._mlflow.entities.Param(key, str(value)) for key, value in values]
            self._client.log_batch(run, params=params)
        return run, tags

    def _attach_files(self, run: str, folder: TrialFolder) -> None:
        for name in ARTIFACTS:
            if (folder.path / name).exists():
                self._client.log_artifact(run, folder.path / name)
        if (folder.path / "hypotheses").exists():
            self._client.log_artifacts(run, folder.path / "hypotheses", "hypotheses")

    def attach_report(self, folder: Path) -> None:
        """MLflow keeps files only under runs, so the report goes with the space's first."""
        runs = (self._runs.get(cell.folder.id) for cell in self.plan.cells if cell.folder)
        first = next(filter(None, runs), None)
        if first is None or self._client is None:
            return
        link = f"#/experiments/{self._experiment}/runs/{first[0]}/artifacts/{REPORT}/report.html"
        note = f"{self.plan.space.description[:4000]}\n\n[The report]({link})"
        try:
            self._client.log_artifacts(first[0], folder, REPORT)
            self._client.set_experiment_tag(self._experiment, "mlflow.note.content", note)
        except Exception as error:
            self.fault = describe(error)

    def directions(self) -> str:
        if self.fault:
            return f"MLflow is behind ({self.fault}). The same command brings it up to date."
        page = f"/#/experiments/{self._experiment}/runs?workflowType=machine_learning"
        if self.uri.startswith("http"):
            return f"Compare the runs at {self.uri.rstrip('/')}{page}"
        switches = " ".join(f"{name}={value}" for name, value in QUIET_MLFLOW.items())
        command = [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", self.uri]
        return (
            f"Compare the runs:\n  {switches} {shlex.join(command)}\n  http://127.0.0.1:5000{page}"
        )


def _milliseconds(provenance: dict[str, Any]) -> int:
    return (
        int(1000 * datetime.fromisoformat(provenance["started"]).timestamp()) if provenance else 0
    )


def _metrics(
    history: list[Epoch], logged: int, result: Result | None, time: int
) -> list[tuple[str, float, int, int]]:
    """Key, value, time and step. Times follow from the folder, so a replay stores nothing twice."""
    metrics = []
    for each in history:
        time += int(1000 * each.figures.get("seconds", 0))
        if each.epoch >= logged:
            figures = {"update": each.update, **each.figures}
            if figures.get("gate_mean"):
                figures["gate_mean_log10"] = math.log10(figures["gate_mean"])
            metrics += [(key, value, time, each.epoch) for key, value in figures.items()]
    for split, scores in result["scores"].items() if result else ():
        metrics += [(f"{split}_{key}", value, time, 0) for key, value in scores.items()]
    return metrics + ([("parameters", result["parameters"], time, 0)] if result else [])
