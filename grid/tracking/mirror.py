"""Keeps one MLflow experiment in step with the trial folders of one search space.

No result depends on MLflow. So whatever goes wrong with it is remembered and told to the user,
training goes on, and a later pass makes up for what was missed.

A *space* is an experiment's YAML file, and a *launch*, or *sweep*, is one run of it. A *trial*
trains one system with one seed, and gets one MLflow run. A *cell* is the launch's entry for a
trial. A *verdict* says whether a model gains from its image. An `Audience` removes what its readers
may not see: `OWNER` sees everything, while a server gets no local paths, and by default no text.
"""

import json
import tempfile
import threading
import uuid
from collections.abc import Callable
from pathlib import Path

from grid.analysis.commands import ui_command
from grid.analysis.results import Results
from grid.design import Cell
from grid.launch.offline import import_mlflow
from grid.report.audience import OWNER, Audience
from grid.report.saving import read_report, write_files
from grid.tracking import database, notes, sqlite_file, verdicts
from grid.tracking.experiments import open_experiment
from grid.tracking.owner import owner_of
from grid.tracking.passwords import described, without_login, without_password
from grid.tracking.run_names import naming_tags
from grid.tracking.run_writer import REMOVED, RunWriter
from grid.tracking.runs import ExperimentRuns, TrackedRun
from mmt.store.folders import Store
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.console import say, track
from mmt.support.files import write_text

REPORT_FOLDER = "report"  # among a run's artifacts
RUNS_PAGE = "#/experiments/{}/runs?workflowType=machine_learning"  # or it opens the GenAI view
# Only our own link can choose the view. MLflow's list of experiments goes by the browser's memory.
VIEW_HINT = 'If an experiment looks empty, click "Model training" at the top left.'
LAST_WRITER = "locks/mlflow-writer"  # in the results folder


class Mirror:
    """The MLflow experiment of one space, with a run for each trial that the space has had."""

    def __init__(self, store: Store, uri: str | None, shares_text: bool = False) -> None:
        """Prepare to write to `uri`. A server gets sentences and photos only with `shares_text`."""
        self.store = store
        self.uri = uri or database.own_uri(store)
        self.shares_text = shares_text
        self.fault: str | None = None  # why the last attempt to write failed
        self._runs: ExperimentRuns | None = None  # None until connected, and after a fault
        self._trials: dict[str, StoredTrial] = {}  # all that have been read, by id
        self._settled_ids: set[str] = set()  # trials that have ended, and whose runs say so
        self._connection_id = ""

    def open(self, results: Results) -> None:
        """Import MLflow and make its database, which takes seconds, but write no run yet."""
        self._while_connected(results, work=lambda _: None)

    def sync(self, results: Results, stop: threading.Event | None = None) -> None:
        """Bring every run up to date.

        A background thread passes `stop`. No progress is then shown, and setting it ends the pass.
        """
        self._while_connected(results, lambda runs: self._sync_runs(runs, stop))

    def _while_connected(self, results: Results, work: Callable[[ExperimentRuns], None]) -> None:
        """Call `work` with the experiment's runs, and record any error in place of raising it."""
        self._results = results
        self._space = results.experiment.space
        self._server_audience = Audience.on_server(results.experiment, self.shares_text)
        self._audience = OWNER if database.is_on_this_machine(self.uri) else self._server_audience
        try:
            # Several processes that create one database crash, and would each make a run.
            with (
                self.store.locked(self.store.root / "mlflow", quiet=True),
                sqlite_file.flushed_once_if_new(self.store, self.uri),
            ):
                if self._runs is None or self._has_another_written():
                    self._runs = self._connect()
                work(self._runs)
            self.fault = None
        except Exception as error:  # whatever ails MLflow, training goes on
            fault = self._explain(error)
            if self.fault is None:
                say(f"MLflow cannot be updated. No result depends on it. {fault}")
            self.fault = fault
            self._runs = None

    def _explain(self, error: Exception) -> str:
        """Return the cause of an error for the user, with no password in it."""
        return database.fault_of_server(self.uri) or described(error, self.uri)

    def _has_another_written(self) -> bool:
        """Say whether another command has connected since, so that our list of runs is stale."""
        return (self.store.root / LAST_WRITER).read_text() != self._connection_id

    def _connect(self) -> ExperimentRuns:
        """Open or create the space's experiment, and read its runs."""
        sqlite_file.repair(self.store, self.uri)
        client = import_mlflow().MlflowClient(self.uri)
        artifacts = database.artifacts_of(self.store, self.uri, self._space.name)
        tags = {"mlflow.experimentKind": "custom_model_development"}
        tags |= notes.merged({}, [self._space_description()])
        experiment_id = open_experiment(client, self._space.name, artifacts, tags)

        in_own_database = database.is_own(self.store, self.uri)
        runs = ExperimentRuns(client, experiment_id, owner_of(self.store), in_own_database)
        self._settled_ids = set()
        self._connection_id = uuid.uuid4().hex
        write_text(self.store.root / LAST_WRITER, self._connection_id)
        return runs

    def _space_description(self) -> str:
        """Return the description in the space's file, as a line of Markdown."""
        description = self._space.description[: notes.LONGEST_PART]
        return notes.text(self._audience.text(description))

    def _writer(self, runs: ExperimentRuns) -> RunWriter:
        """Return a writer of runs that leaves out what this address's readers may not see."""
        data_folder = self._results.experiment.data
        return RunWriter(
            runs, self.store, self.uri, self._audience, self._server_audience, data_folder
        )

    def _sync_runs(self, runs: ExperimentRuns, stop: threading.Event | None) -> None:
        """Write the trials that may have changed, and mark the runs of those that are gone."""
        writer = self._writer(runs)
        for trial_id, run in runs.by_trial.items():
            is_gone = not self.store.trial(trial_id).path.exists()
            if is_gone and run.tags.get("status") != REMOVED:
                writer.mark_removed(run)

        cells = {cell.folder.id: cell for cell in self._results.cells if cell.folder}
        trials = self._unsettled_trials(cells, runs)
        if not trials:
            return
        self._trials |= {trial.id: trial for trial in trials}
        names = naming_tags(self._trials, runs.by_trial, cells, self._audience)
        # A background pass shows no progress, since the sweep is printing its own.
        trials_in_turn = trials if stop else track(trials, "Updating MLflow")
        for trial in trials_in_turn:
            if stop and stop.is_set():
                return
            writer.write(trial, cells.get(trial.id), names[trial.id])
            if trial.status.has_ended:
                self._settled_ids.add(trial.id)
        # A new system can make the older ones need longer names to be told apart.
        for trial_id, run in runs.by_trial.items():
            writer.rename(run, names[trial_id])

    def _unsettled_trials(self, cells: dict[str, Cell], runs: ExperimentRuns) -> list[StoredTrial]:
        """Read the trials, of this launch or of earlier ones, whose runs may be out of date."""
        trials = []
        for trial_id in dict.fromkeys([*cells, *runs.by_trial]):
            if trial_id in self._settled_ids or not self.store.trial(trial_id).path.exists():
                continue
            trial = StoredTrial.read(self.store, trial_id)
            is_unfinished = trial.status in (Status.RUNNING, Status.STOPPED)
            if is_unfinished and not trial.config:  # it has stored nothing to show yet
                continue
            trials.append(trial)
        return trials

    def mark_running(self) -> None:
        """Say in the experiment's description that any verdicts in it are of an earlier sweep.

        Do nothing if MLflow is not connected, or if the verdicts are another results folder's.
        """
        runs = self._runs
        if runs is None:
            return
        try:
            tags = runs.client.get_experiment(runs.experiment_id).tags
            if notes.reporting_run(tags) not in runs.ids_of_others:
                _tag_experiment(runs, notes.with_first_line(tags, notes.RUNNING))
        except Exception as error:
            self.fault = described(error, self.uri)

    def attach_report(
        self, folder: Path, make_files: Callable[[Audience], dict[str, bytes]]
    ) -> None:
        """Show the report that lies in `folder`, and its verdicts, in MLflow.

        `make_files` makes the copy for a server, which must not get all that the local one has.
        MLflow keeps files only under runs, so the report goes with the launch's first run.
        """
        runs = self._runs
        if runs is None:
            return
        launch_runs = list(self._runs_of_launch(runs).values())
        if not launch_runs:
            return
        first_run = launch_runs[0]
        run_page = f"#/experiments/{runs.experiment_id}/runs/{first_run.id}"
        try:
            audience = self._writer(runs).audience_of_files(first_run)
            files = read_report(folder) if audience is OWNER else make_files(audience)
            with tempfile.TemporaryDirectory() as scratch:
                write_files(Path(scratch), files)
                runs.client.log_artifacts(first_run.id, scratch, REPORT_FOLDER)
            stored = self._audience.record(json.loads(files["verdicts.json"]))
            self._tag_runs_with_verdicts(runs, stored)
            link = f"{run_page}/artifacts/{REPORT_FOLDER}/report.html"
            self._describe_experiment(runs, stored, link)
        except Exception as error:
            self.fault = self._explain(error)

    def _runs_of_launch(self, runs: ExperimentRuns) -> dict[str, TrackedRun]:
        """Return the runs of this launch's trials, by trial, in the launch's order."""
        launch_runs = {}
        for cell in self._results.cells:
            if cell.id is not None and cell.id in runs.by_trial:
                launch_runs[cell.id] = runs.by_trial[cell.id]
        return launch_runs

    def _tag_runs_with_verdicts(
        self, runs: ExperimentRuns, stored: list[verdicts.StoredVerdict]
    ) -> None:
        """Tag each run with the verdict on its system, and remove a verdict that it has lost."""
        tags_by_trial = verdicts.tags_by_trial(stored, self._space)
        no_verdict = dict.fromkeys(verdicts.TAGS, "")
        for trial_id, run in self._runs_of_launch(runs).items():
            runs.set_tags(run, tags_by_trial.get(trial_id, no_verdict))

    def _describe_experiment(
        self, runs: ExperimentRuns, stored_verdicts: list[verdicts.StoredVerdict], link: str
    ) -> None:
        """Put the verdicts, and a link to the report, into the experiment's description.

        MLflow keeps the description in the experiment's tags. Where results folders share the
        experiment, the verdicts of the one that reported first head the description, and each other
        folder gets one line at the end. Lines that a user typed are kept.
        """
        lines = verdicts.description_lines(stored_verdicts, self._space)
        headline = lines[0] if lines else ""
        tags = runs.client.get_experiment(runs.experiment_id).tags
        is_headed_by_another_folder = notes.reporting_run(tags) in runs.ids_of_others
        if is_headed_by_another_folder:
            line = f"[The report of {notes.text(runs.folder_id)}]({link}). {headline}"
            _tag_experiment(runs, notes.with_guest(tags, runs.folder_id, line))
        else:
            our_lines = [f"[The report]({link}). {headline}", *lines[1:], self._space_description()]
            _tag_experiment(runs, notes.merged(tags, our_lines))

    def directions(self) -> str:
        """Return what to tell the user about opening MLflow, or why it is not up to date."""
        if self.fault:
            return (
                f"MLflow is behind ({self.fault.rstrip('.')}). Once that is mended, the same "
                "command brings it up to date."
            )
        page = RUNS_PAGE.format(self._runs.experiment_id) if self._runs else ""
        uri = without_password(self.uri)
        if self.uri.startswith("http"):
            return f"Compare the runs at {without_login(uri).rstrip('/')}/{page}\n{VIEW_HINT}"
        is_default = self.uri == database.own_uri(self.store)
        command = ui_command(self.store.root, None if is_default else uri)
        return (
            "To compare the runs in mlflow ui, run this and open the link:\n"
            f"  {command}\n"
            f"  http://127.0.0.1:5000/{page}"
        )


def _tag_experiment(runs: ExperimentRuns, tags: dict[str, str]) -> None:
    """Set these tags on the experiment, one by one, as MLflow's client takes them."""
    for key, value in tags.items():
        runs.client.set_experiment_tag(runs.experiment_id, key, value)
