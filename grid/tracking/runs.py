"""The runs that one results folder has in one MLflow experiment, and the calls that change them.

Each trial has one run, which carries the trial's id in the tag `trial`. The runs are read from
MLflow once and then kept here, so that only what has changed is sent.

A *trial* trains one system with one seed. Several results folders may share an experiment on a
server, and `owner.py` tells whose each run is. `mirror.py` and `run_writer.py` write through here.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grid.launch.offline import import_mlflow
from grid.tracking import database, owner

RUNS_PER_PAGE = 50  # few, because MLflow sends each run with all its metrics


@dataclass
class TrackedRun:
    """What we last knew of a run. A user may have changed its tags in the UI since."""

    id: str
    tags: dict[str, str]
    params: dict[str, str]
    artifacts: Path | None  # the folder of its files, or None where a server keeps them

    @classmethod
    def from_mlflow(cls, run: Any) -> "TrackedRun":
        """Keep what we need of one of MLflow's own `Run` objects."""
        artifacts = database.local_path(run.info.artifact_uri)
        return cls(run.info.run_id, dict(run.data.tags), dict(run.data.params), artifacts)

    def changed_tags(self, tags: dict[str, str]) -> dict[str, str]:
        """Return those of `tags` that the run does not have yet. An absent tag counts as empty."""
        return {key: value for key, value in tags.items() if self.tags.get(key, "") != value}


class ExperimentRuns:
    """An experiment's runs, sorted into this results folder's and those of other folders."""

    def __init__(
        self, client: Any, experiment_id: str, folder: owner.Owner, in_own_database: bool
    ) -> None:
        """Read the runs, mark ours with the folder's id, and delete a trial's older runs."""
        self.client = client
        self.experiment_id = experiment_id
        self.folder_id = folder.id
        self.by_trial: dict[str, TrackedRun] = {}
        self.ids_of_others: set[str] = set()
        for run in self._read_all():
            trial_id = run.tags.get("trial")
            if not trial_id or not folder.claims(run.tags, in_own_database):
                self.ids_of_others.add(run.id)
            elif trial_id in self.by_trial:  # The newest came first, so this run is an older one.
                client.delete_run(run.id)
            else:
                self.by_trial[trial_id] = run
        for run in self.by_trial.values():
            self.set_tags(run, {owner.TAG: folder.id})

    def _read_all(self) -> list[TrackedRun]:
        """Return every run, newest first.

        All are read before any is deleted, because that would shift the later pages.
        """
        runs = []
        page_token = None
        while True:
            page = self.client.search_runs(
                [self.experiment_id], max_results=RUNS_PER_PAGE, page_token=page_token
            )
            runs += [TrackedRun.from_mlflow(run) for run in page]
            page_token = page.token
            if not page_token:
                return runs

    def create(self, trial_id: str, start_time: int | None, tags: dict[str, str]) -> TrackedRun:
        """Make a new run for a trial, and delete the one that it had."""
        earlier = self.by_trial.get(trial_id)
        tags = tags | {"trial": trial_id, owner.TAG: self.folder_id}
        created = self.client.create_run(self.experiment_id, start_time, tags)
        self.by_trial[trial_id] = TrackedRun.from_mlflow(created)
        if earlier:  # only now, so that no failure between the two loses what a user typed
            self.client.delete_run(earlier.id)
        return self.by_trial[trial_id]

    def read_tags_again(self, run: TrackedRun) -> None:
        """Fetch a run's tags from MLflow, in case a user has written a note meanwhile."""
        run.tags = dict(self.client.get_run(run.id).data.tags)

    def set_tags(self, run: TrackedRun, tags: dict[str, str]) -> None:
        """Send the tags that have changed. An empty value removes its tag."""
        changed = run.changed_tags(tags)
        to_send = []
        for key, value in changed.items():
            if value:
                to_send.append(import_mlflow().entities.RunTag(key, value))
            else:
                self.client.delete_tag(run.id, key)
        if to_send:
            self.client.log_batch(run.id, tags=to_send)
        all_tags = run.tags | changed
        run.tags = {key: value for key, value in all_tags.items() if value}
