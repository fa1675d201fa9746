"""One MLflow run for each trial folder of a space, whichever command trained it."""

import json
import tempfile
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from grid.analysis.commands import ui_command
from grid.analysis.results import Results
from grid.design import Cell
from grid.launch.offline import import_mlflow
from grid.report.audience import OWNER, Audience
from grid.report.saving import read_report, write_files
from grid.tracking import database, notes, owner, verdicts
from grid.tracking.experiments import open_experiment
from grid.tracking.metrics import points, start_time
from grid.tracking.passwords import described, without_login, without_password
from grid.tracking.run_files import copy_files, lacks_files
from grid.tracking.run_names import is_ours, run_names
from mmt.store.catalog import StoredTrial
from mmt.store.folders import Store
from mmt.store.names import name_systems
from mmt.store.records import Status
from mmt.support.console import say, track
from mmt.support.files import digest, write_text

RUN_STATUS = {Status.DONE: "FINISHED", Status.STOPPED: "KILLED"}  # any other end is a failure
REPORT = "report"  # an artifact folder
REMOVED = "removed"  # the status of a run whose trial is gone
PAGE = 50  # runs that are read at once, each with all its metrics
OUR_TAGS = {
    *("trial", "started", "status", "cause", "epochs_logged", "stage", "model", "data"),
    *("system", "system_id", "tuning", "commit", "device", "precision"),
    owner.TAG,
    *verdicts.TAGS,
}
RUNS_PAGE = "#/experiments/{}/runs?workflowType=machine_learning"


@dataclass
class Run:
    id: str
    tags: dict[str, str]
    params: dict[str, str]
    artifacts: Path | None  # None where a server keeps them


class Mirror:
    """The runs of one space."""

    def __init__(self, store: Store, uri: str | None, shares_text: bool = False) -> None:
        """Sentences and photos go to a server only with `shares_text`."""
        self.store, self.shares_text = store, shares_text
        self.uri = uri or database.own_uri(self.store)
        self.fault: str | None = None
        self._client: Any = None
        self._runs: dict[str, Run] = {}  # by trial
        self._trials: dict[str, StoredTrial] = {}
        self._settled: set[str] = set()
        self._theirs: set[str] = set()  # the ids of other folders' runs
        self._experiment = ""

    def open(self, results: Results) -> None:
        """Import MLflow and make its database, which takes seconds, and write no run yet."""
        self._connected(results, lambda: None)

    def sync(self, results: Results, stop: threading.Event | None = None) -> None:
        """Bring every run up to date. With `stop` it is quiet, and ends early when asked."""
        self._connected(results, lambda: self._sync_all(stop))

    def _connected(self, results: Results, work: Callable[[], None]) -> None:
        self._results, self._space = results, results.experiment.space
        self._server_audience = Audience.on_server(results.experiment, self.shares_text)
        self._audience = OWNER if database.is_on_this_machine(self.uri) else self._server_audience
        try:
            # Several processes that create one database crash, and would each make a run.
            with (
                self.store.locked(self.store.root / "mlflow", quiet=True),
                database.flushed_once_if_new(self.store, self.uri),
            ):
                if self._client is None or self._another_wrote():
                    self._connect()
                work()
            self.fault = None
        except Exception as error:  # whatever ails the store, training goes on
            fault = database.fault_of_server(self.uri) or described(error, self.uri)
            if self.fault is None:
                say(f"MLflow cannot be updated. No result depends on it. {fault}")
            self.fault, self._client = fault, None

    def _another_wrote(self) -> bool:
        return self._writer.read_text() != self._name

    def _connect(self) -> None:
        database.repair(self.store, self.uri)
        self._mlflow = import_mlflow()
        client = self._mlflow.MlflowClient(self.uri)
        artifacts = database.artifacts_of(self.store, self.uri, self._space.name)
        tags = {"mlflow.experimentKind": "custom_model_development"}
        tags |= notes.merged({}, [self._space_description])
        self._experiment = open_experiment(client, self._space.name, artifacts, tags)
        self._client = client
        self._find_runs()
        self._writer, self._name = self.store.root / "locks/mlflow-writer", uuid.uuid4().hex
        write_text(self._writer, self._name)

    @property
    def _space_description(self) -> str:
        return notes.text(self._audience.text(self._space.description[:4000]))

    def _find_runs(self) -> None:
        """Ours. Other results folders may have runs of the same trials in this experiment."""
        self._owner, is_own = owner.owner_of(self.store), database.is_own(self.store, self.uri)
        self._runs, self._settled, self._theirs = {}, set(), set()
        for run in self._all_runs():
            trial = run.tags.get("trial")
            if not (trial and self._owner.claims(run.tags, is_own)):
                self._theirs.add(run.id)
            elif trial in self._runs:
                self._client.delete_run(run.id)
            else:
                self._runs[trial] = run
        for run in self._runs.values():
            self._set_tags(run, {owner.TAG: self._owner.id})

    def _all_runs(self) -> list[Run]:
        """Newest first. All are read before any is deleted, which would shift the pages."""
        search = partial(self._client.search_runs, [self._experiment], max_results=PAGE)
        runs = list(map(_run, page := search()))
        while page.token:
            runs += map(_run, page := search(page_token=page.token))
        return runs

    def _sync_all(self, stop: threading.Event | None) -> None:
        cells = {cell.folder.id: cell for cell in self._results.cells if cell.folder}
        waiting = []
        for trial_id, run in self._runs.items():
            if not self.store.trial(trial_id).path.exists() and run.tags.get("status") != REMOVED:
                self._mark_removed(run)
        for trial_id in dict.fromkeys([*cells, *self._runs]):
            if trial_id not in self._settled and self.store.trial(trial_id).path.exists():
                trial = StoredTrial.read(self.store, trial_id)
                if trial.status not in (Status.RUNNING, Status.STOPPED) or trial.config:
                    waiting.append(trial)
        self._trials |= {trial.id: trial for trial in waiting}
        names = self._names(cells) if waiting else {}
        for trial in waiting if stop else track(waiting, "Updating MLflow"):
            if stop and stop.is_set():
                return
            self._sync_trial(trial, cells.get(trial.id), names[trial.id])
        for trial_id, run in self._runs.items() if names else ():
            self._rename(run, names[trial_id])

    def _mark_removed(self, run: Run) -> None:
        run.tags = dict(self._client.get_run(run.id).data.tags)
        tags = {"status": REMOVED, "model": ""} | notes.merged(run.tags, [notes.REMOVED])
        self._client.set_terminated(run.id, "KILLED", self._client.get_run(run.id).info.end_time)
        self._set_tags(run, tags)

    def _rename(self, run: Run, names: dict[str, str]) -> None:
        if any(run.tags.get(key, "") != value for key, value in names.items()):
            now = self._client.get_run(run.id).info.run_name
            is_theirs = not is_ours(now, run.tags.get("system", ""))
            self._set_tags(run, names | ({"mlflow.runName": now} if is_theirs else {}))

    def _names(self, cells: dict[str, Cell]) -> dict[str, dict[str, str]]:
        """Each trial's `system` and run name. They tell apart all that the experiment holds."""
        systems: dict[str, Any] = {}
        placed = {}  # by trial: its system's id, its seed, and whether it served for tuning
        for trial_id in {**self._trials, **self._runs}:
            trial, run = self._trials.get(trial_id), self._runs.get(trial_id)
            cell = cells.get(trial_id)
            config, system = _keys_of(trial, run, cell)
            if trial and trial.config:
                systems[system] = trial.facts
            systems.setdefault(system, {k: v for k, v in config.items() if k != "seed"})
            tuning = cell.tuning if cell else bool(run and run.tags.get("tuning"))
            placed[trial_id] = system, config.get("seed"), tuning
        named = self._audience.record(name_systems(systems))
        full = {
            key: f"{named[system]} (tuning)" if tuning else named[system]
            for key, (system, _, tuning) in placed.items()
        }
        short = run_names(set(full.values()))
        return {
            key: {"system": full[key], "system_id": system, "tuning": "true" if tuning else ""}
            | {"mlflow.runName": f"{short[full[key]][0][:200]}{short[full[key]][1]}{seed}"}
            for key, (system, seed, tuning) in placed.items()
        }

    def _sync_trial(self, trial: StoredTrial, cell: Cell | None, names: dict[str, str]) -> None:
        run, history = self._run_of(trial, cell, names), trial.folder.history_if_whole()
        cause = notes.failure_of(trial, self._audience).get("cause", "")
        origin = trial.provenance
        model = ""
        if trial.has_model:
            within_results = trial.folder.model.relative_to(self.store.root)
            model = str(trial.folder.model if self._audience.gets_paths else within_results)
        tags = {key: str(origin.get(key) or "") for key in ("commit", "device", "precision")}
        tags |= {"status": trial.status, "cause": cause[:4000]}
        tags |= {"epochs_logged": str(len(history)), "model": model}
        tags["stage"] = history[-1].get("stage", "") if history else ""
        if any(run.tags.get(key, "") != value for key, value in tags.items()):
            self._update(run, trial, tags)
        elif trial.status != Status.RUNNING and self._lacks_files(run, trial):
            self._attach_files(run, trial)
        if trial.status.has_ended:
            self._settled.add(trial.id)

    def _update(self, run: Run, trial: StoredTrial, tags: dict[str, str]) -> None:
        client, entities = self._client, self._mlflow.entities
        logged = int(run.tags["epochs_logged"])
        client.log_batch(run.id, [entities.Metric(*point) for point in points(trial, logged)])
        if trial.status != Status.RUNNING or run.tags["status"] != "running":
            if run.tags["status"] != "new":  # a user may have written a note meanwhile
                run.tags = dict(client.get_run(run.id).data.tags)
            tags = tags | notes.merged(run.tags, notes.run_lines(trial, self.store, self._audience))
        if trial.status == Status.RUNNING:
            client.update_run(run.id, status="RUNNING")
        else:
            self._attach_files(run, trial)
            end = start_time(trial) and start_time(trial) + int(1000 * trial.seconds)
            client.set_terminated(run.id, RUN_STATUS.get(trial.status, "FAILED"), end or None)
        self._set_tags(run, tags)  # last, so that a pass which is cut short is made again

    def _set_tags(self, run: Run, tags: dict[str, str]) -> None:
        """An empty one is removed."""
        changed = {key: value for key, value in tags.items() if run.tags.get(key, "") != value}
        for key in [key for key, value in changed.items() if not value]:
            self._client.delete_tag(run.id, key)
        if given := [self._mlflow.entities.RunTag(*tag) for tag in changed.items() if tag[1]]:
            self._client.log_batch(run.id, tags=given)
        run.tags = {key: value for key, value in (run.tags | changed).items() if value}

    def _run_of(self, trial: StoredTrial, cell: Cell | None, names: dict[str, str]) -> Run:
        """Return the trial's run. It gets a new one if it has none, or was run afresh."""
        started, earlier = trial.provenance.get("started", ""), self._runs.get(trial.id)
        if earlier is None or (started and earlier.tags.get("started") != started):
            tags = {"trial": trial.id, "started": started, "status": "new", "epochs_logged": "0"}
            tags |= {key: value for key, value in names.items() if value}
            tags[owner.TAG] = self._owner.id
            if earlier:
                tags |= self._typed_by_user(earlier)
            made = self._client.create_run(self._experiment, start_time(trial) or None, tags)
            self._runs[trial.id] = _run(made)
            if earlier:  # only now, so that no failure between the two loses what was typed
                self._client.delete_run(earlier.id)
        run = self._runs[trial.id]
        if not run.params:
            config = trial.config or (cell.settings if cell else {})
            run.params = {key: self._audience.text(str(value)) for key, value in config.items()}
            params = [self._mlflow.entities.Param(*param) for param in run.params.items()]
            self._client.log_batch(run.id, params=params)
        if "data" not in run.tags and trial.provenance.get("data"):
            self._log_data_set(run, trial)
        return run

    def _typed_by_user(self, run: Run) -> dict[str, str]:
        """Return the name, the note and the tags that a user gave a run, as tags for another."""
        now = self._client.get_run(run.id)
        tags = now.data.tags
        typed = {
            key: value
            for key, value in tags.items()
            if key not in OUR_TAGS and not key.startswith("mlflow.")
        }
        if note := notes.typed_by_user(tags):
            typed[notes.NOTE] = note
        if not is_ours(now.info.run_name, tags.get("system", "")):
            typed["mlflow.runName"] = now.info.run_name
        return typed

    def _log_data_set(self, run: Run, trial: StoredTrial) -> None:
        entities = self._mlflow.entities
        corpus = trial.provenance.get("corpus") or self._results.experiment.data
        place = self._audience.text(str(corpus))
        name = f"{Path(place).name} {trial.config.get('pair', '')}".strip()
        text = next(iter(trial.provenance["data"].values()))["text"]
        data_set = entities.Dataset(name, text[:8], "local", json.dumps({"uri": place}))
        self._client.log_inputs(run.id, [entities.DatasetInput(data_set, [])])
        self._set_tags(run, {"data": name})

    def _audience_of_files(self, run: Run) -> Audience:
        """Even a database on another machine leaves the runs' files in the results folder."""
        stay_here = run.artifacts is not None and not database.is_served(self.uri)
        return OWNER if stay_here else self._server_audience

    def _lacks_files(self, run: Run, trial: StoredTrial) -> bool:
        if run.artifacts and self._audience_of_files(run) is OWNER:
            return lacks_files(run.artifacts, trial)
        return self.shares_text and not self._client.list_artifacts(run.id, "hypotheses")

    def _attach_files(self, run: Run, trial: StoredTrial) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            copy_files(trial, Path(scratch), self._audience_of_files(run))
            self._client.log_artifacts(run.id, scratch)
        if run.artifacts and trial.status != Status.FAILED:
            (run.artifacts / "failure.json").unlink(missing_ok=True)

    def mark_running(self) -> None:
        """Say in the experiment's description that any verdicts in it are of an earlier sweep."""
        if self._client is None:
            return
        try:
            tags = self._client.get_experiment(self._experiment).tags
            if notes.reporting_run(tags) not in self._theirs:
                self._describe(notes.with_first_line(tags, notes.RUNNING))
        except Exception as error:
            self.fault = described(error, self.uri)

    def attach_report(
        self, folder: Path, make_files: Callable[[Audience], dict[str, bytes]]
    ) -> None:
        """Show the report in `folder`, and its verdicts. `make_files` makes a server's copy.

        MLflow keeps files only under runs, so the report goes with one of the space's.
        """
        runs = (self._runs.get(cell.id or "") for cell in self._results.cells)
        first = next(filter(None, runs), None)
        if first is None or self._client is None:
            return
        link = f"#/experiments/{self._experiment}/runs/{first.id}/artifacts/{REPORT}/report.html"
        try:
            audience = self._audience_of_files(first)
            files = read_report(folder) if audience is OWNER else make_files(audience)
            with tempfile.TemporaryDirectory() as scratch:
                write_files(Path(scratch), files)
                self._client.log_artifacts(first.id, scratch, REPORT)
            self._show_verdicts(self._audience.record(json.loads(files["verdicts.json"])), link)
        except Exception as error:
            self.fault = database.fault_of_server(self.uri) or described(error, self.uri)

    def _show_verdicts(self, stored: list[verdicts.StoredVerdict], link: str) -> None:
        of_trials = verdicts.tags_by_trial(stored, self._space)
        for cell in self._results.cells:
            if cell.id in self._runs:
                no_verdict = dict.fromkeys(verdicts.TAGS, "")
                self._set_tags(self._runs[cell.id], of_trials.get(cell.id, no_verdict))
        first, *others = verdicts.description_lines(stored, self._space) or [""]
        tags = self._client.get_experiment(self._experiment).tags
        if notes.reporting_run(tags) in self._theirs:  # whoever reported first keeps the top
            line = f"[The report of {notes.text(self._owner.id)}]({link}). {first}"
            self._describe(notes.with_guest(tags, self._owner.id, line))
        else:
            lines = [f"[The report]({link}). {first}", *others, self._space_description]
            self._describe(notes.merged(tags, lines))

    def _describe(self, tags: dict[str, str]) -> None:
        for tag in tags.items():
            self._client.set_experiment_tag(self._experiment, *tag)

    def directions(self) -> str:
        if self.fault:
            return (
                f"MLflow is behind ({self.fault.rstrip('.')}). Once that is mended, the same "
                "command brings it up to date."
            )
        page = RUNS_PAGE.format(self._experiment) if self._experiment else ""
        uri = without_password(self.uri)
        if self.uri.startswith("http"):
            return f"Compare the runs at {without_login(uri).rstrip('/')}/{page}"
        command = ui_command(
            self.store.root, None if self.uri == database.own_uri(self.store) else uri
        )
        return f"To compare the runs in mlflow ui, run this and open the link:\n  {command}\n  http://127.0.0.1:5000/{page}"


def _run(found: Any) -> Run:
    place = database.local_path(found.info.artifact_uri)
    return Run(found.info.run_id, dict(found.data.tags), dict(found.data.params), place)


def _keys_of(
    trial: StoredTrial | None, run: Run | None, cell: Cell | None
) -> tuple[dict[str, Any], str]:
    """A trial's keys and its system's id, from its folder if that still tells."""
    if trial and trial.config:
        return trial.config, trial.system_id
    config = cell.settings if cell else run.params if run else {}
    known = run.tags.get("system_id") if run else None
    return config, known or digest({key: str(v) for key, v in config.items() if key != "seed"})
