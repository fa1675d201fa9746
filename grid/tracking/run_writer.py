"""Copies one trial into its MLflow run: its keys, metrics, files, status and description.

A *trial* trains one system with one seed, and its *keys* are its settings. A *cell* is the entry
for the trial in the current run of the experiment, or None for a trial of an earlier one.
`mirror.py` decides which trials to write, and `run_names.py` makes their *naming tags*.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from grid.design import Cell
from grid.launch.offline import import_mlflow
from grid.report.audience import OWNER, Audience
from grid.tracking import database, notes, owner, verdicts
from grid.tracking.metrics import points, start_time
from grid.tracking.run_files import copy_files, lacks_files
from grid.tracking.run_names import NAME_TAG, is_ours
from grid.tracking.runs import ExperimentRuns, TrackedRun
from mmt.store.folders import Store
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial

MLFLOW_STATUS = {Status.DONE: "FINISHED", Status.STOPPED: "KILLED"}  # any other end is a failure
NEW = "new"  # the tag `status` of a run that has not been filled yet
REMOVED = "removed"  # the tag `status` of a run whose trial is gone
# Any other tag, apart from MLflow's own, is taken to be the user's.
OUR_TAGS = {
    "trial",
    "started",
    "status",
    "cause",
    "epochs_logged",
    "stage",
    "model",
    "data",
    "system",
    "system_id",
    "tuning",
    "commit",
    "device",
    "precision",
    owner.TAG,
    *verdicts.TAGS,
}


@dataclass(frozen=True)
class RunWriter:
    """Writes trials into their runs. An `Audience` removes what a server may not read."""

    runs: ExperimentRuns
    store: Store
    uri: str  # where MLflow keeps the runs
    audience: Audience  # of the tags, keys and descriptions
    server_audience: Audience  # of whatever leaves this machine
    data_folder: Path  # the launch's, for a trial that does not record its own

    def write(self, trial: StoredTrial, cell: Cell | None, naming_tags: dict[str, str]) -> None:
        """Bring a trial's run up to date, and create the run if there is none."""
        run = self._run_of(trial, naming_tags)
        if not run.params:
            self._log_keys(run, trial, cell)
        if "data" not in run.tags and trial.origin.data:
            self._log_data_set(run, trial)

        state_tags = self._state_tags(trial)
        if run.changed_tags(state_tags):
            self._update(run, trial, state_tags)
        elif trial.status != Status.RUNNING and self._lacks_files(run, trial):
            self._attach_files(run, trial)

    def mark_removed(self, run: TrackedRun) -> None:
        """Say in a run that its trial has been deleted. The run and its figures stay."""
        client = self.runs.client
        self.runs.read_tags_again(run)
        tags = {"status": REMOVED, "model": ""} | notes.merged(run.tags, [notes.REMOVED])
        end_time = client.get_run(run.id).info.end_time
        client.set_terminated(run.id, "KILLED", end_time)
        self.runs.set_tags(run, tags)

    def rename(self, run: TrackedRun, naming_tags: dict[str, str]) -> None:
        """Give a run these naming tags, but keep a name that the user has typed for it."""
        if not run.changed_tags(naming_tags):
            return
        current_name = self.runs.client.get_run(run.id).info.run_name
        if not is_ours(current_name, run.tags.get("system", "")):
            naming_tags = naming_tags | {NAME_TAG: current_name}
        self.runs.set_tags(run, naming_tags)

    def audience_of_files(self, run: TrackedRun) -> Audience:
        """Return who can read a run's files.

        With a database on another machine the files still stay in the results folder. They leave
        only for an MLflow server.
        """
        do_files_stay = run.artifacts is not None and not database.is_served(self.uri)
        return OWNER if do_files_stay else self.server_audience

    def _run_of(self, trial: StoredTrial, naming_tags: dict[str, str]) -> TrackedRun:
        """Return the trial's run. It gets a new one if it has none, or was trained afresh."""
        started = trial.origin.started or ""
        earlier = self.runs.by_trial.get(trial.id)
        if earlier and (not started or earlier.tags.get("started") == started):
            return earlier
        tags = {"started": started, "status": NEW, "epochs_logged": "0"}
        tags |= {key: value for key, value in naming_tags.items() if value}
        if earlier:
            tags |= self._typed_by_user(earlier)
        return self.runs.create(trial.id, start_time(trial) or None, tags)

    def _typed_by_user(self, run: TrackedRun) -> dict[str, str]:
        """Return the name, the note and the tags that a user gave a run, for its successor.

        A trial that is trained afresh gets a new run, and the old one is deleted.
        """
        current = self.runs.client.get_run(run.id)
        tags = current.data.tags
        typed = {}
        for key, value in tags.items():
            if key not in OUR_TAGS and not key.startswith("mlflow."):
                typed[key] = value
        note = notes.typed_by_user(tags)
        if note:
            typed[notes.NOTE] = note
        if not is_ours(current.info.run_name, tags.get("system", "")):
            typed[NAME_TAG] = current.info.run_name
        return typed

    def _log_keys(self, run: TrackedRun, trial: StoredTrial, cell: Cell | None) -> None:
        """Log the trial's keys as MLflow's parameters, which can be set only once."""
        keys = trial.config
        if not keys and cell:  # it failed before it could store them
            keys = cell.settings
        run.params = {key: self.audience.text(str(value)) for key, value in keys.items()}
        entities = import_mlflow().entities
        params = [entities.Param(key, value) for key, value in run.params.items()]
        self.runs.client.log_batch(run.id, params=params)

    def _log_data_set(self, run: TrackedRun, trial: StoredTrial) -> None:
        """Log the corpus and the language pair, for the column Dataset of MLflow's list of runs."""
        corpus_folder = trial.origin.corpus or self.data_folder
        location = self.audience.text(str(corpus_folder))
        name = f"{Path(location).name} {trial.config.get('pair', '')}".strip()
        hashes_of_first_split = next(iter(trial.origin.data.values()))
        text_hash = hashes_of_first_split["text"][:8]

        entities = import_mlflow().entities
        data_set = entities.Dataset(name, text_hash, "local", json.dumps({"uri": location}))
        self.runs.client.log_inputs(run.id, [entities.DatasetInput(data_set, [])])
        self.runs.set_tags(run, {"data": name})

    def _state_tags(self, trial: StoredTrial) -> dict[str, str]:
        """Return the tags that say how far a trial is, and where it ran.

        If its run already has just these tags, nothing new has happened and nothing need be sent.
        """
        history = trial.folder.history_if_whole()
        cause = notes.failure_of(trial, self.audience).get("cause", "")
        return {
            "commit": trial.origin.commit or "",
            "device": trial.origin.device or "",
            "precision": trial.origin.precision or "",
            "status": trial.status,
            "cause": cause[: notes.LONGEST_PART],
            "epochs_logged": str(len(history)),
            "model": self._model_path(trial),
            "stage": history[-1].get("stage", "") if history else "",
        }

    def _model_path(self, trial: StoredTrial) -> str:
        """Return the folder of the trial's model, if any. A server gets only a relative path."""
        if not trial.has_model:
            return ""
        if self.audience.gets_paths:
            return str(trial.folder.model)
        return str(trial.folder.model.relative_to(self.store.root))

    def _update(self, run: TrackedRun, trial: StoredTrial, state_tags: dict[str, str]) -> None:
        """Send what is new since the run was last written: metrics, description, files, status."""
        client = self.runs.client
        entities = import_mlflow().entities
        new_points = points(trial, epochs_logged=int(run.tags["epochs_logged"]))
        client.log_batch(run.id, [entities.Metric(*point) for point in new_points])

        tags = dict(state_tags)
        is_still_running = trial.status == Status.RUNNING and run.tags["status"] == Status.RUNNING
        if not is_still_running:
            if run.tags["status"] != NEW:
                self.runs.read_tags_again(run)
            tags |= notes.merged(run.tags, notes.run_lines(trial, self.store, self.audience))

        if trial.status == Status.RUNNING:
            client.update_run(run.id, status="RUNNING")
        else:
            self._attach_files(run, trial)
            started = start_time(trial)
            end_time = started + int(1000 * trial.seconds) if started else None
            client.set_terminated(run.id, MLFLOW_STATUS.get(trial.status, "FAILED"), end_time)
        # The tags go last, so that an update which is cut short is made again.
        self.runs.set_tags(run, tags)

    def _lacks_files(self, run: TrackedRun, trial: StoredTrial) -> bool:
        """Say whether a finished run needs its files again.

        Local copies may have been deleted, and a server may only now be allowed the translations.
        """
        if run.artifacts and self.audience_of_files(run) is OWNER:
            return lacks_files(run.artifacts, trial)
        if not self.server_audience.gets_text:
            return False
        return not self.runs.client.list_artifacts(run.id, "hypotheses")

    def _attach_files(self, run: TrackedRun, trial: StoredTrial) -> None:
        """Copy the trial's files to its run, and remove the record of a failure that is mended."""
        with tempfile.TemporaryDirectory() as scratch:
            copy_files(trial, Path(scratch), self.audience_of_files(run))
            self.runs.client.log_artifacts(run.id, scratch)
        if run.artifacts and trial.status != Status.FAILED:
            (run.artifacts / "failure.json").unlink(missing_ok=True)
