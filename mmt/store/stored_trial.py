"""One trial as its folder tells of it, whether it is finished, running, failed or damaged.

`mmt trials`, `mmt show`, the report and the MLflow mirror all read trials through `StoredTrial`.

A *trial* is one run of a *system*, which is one choice of all the settings (or *keys*) but the
seed. Its *stages* are the parts of its training, and a *figure* is a value that it records. A
*sweep* is a running `mmt-grid` command, whose own process is the *driver*.
"""

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from mmt.errors import Damaged, InputError
from mmt.plugins.lookup import names_plug_in
from mmt.store.folders import Store, TrialFolder
from mmt.store.launches import running_sweeps
from mmt.store.names import without_paths
from mmt.store.records import Description, Epoch, Origin, Result, Status, curve
from mmt.support.files import digest


@dataclass(eq=False)
class StoredTrial:
    """A trial's records, as they were when it was read. Reading one never raises an error."""

    folder: TrialFolder
    status: Status
    description: Description
    origin: Origin
    result: Result | None  # None until it is done or has diverged

    @classmethod
    def read(cls, store: Store, trial_id: str) -> Self:
        """Read a trial's folder, and find out whether an unfinished trial is still running."""
        folder = store.trial(trial_id)
        try:
            description = folder.description()
            origin = folder.origin()
            result = _result_if_whole(folder)
            status = Status(result["status"]) if result else folder.status()
        except InputError:  # A newer release wrote it, as `TrialFolder.damage` will say.
            return cls(folder, Status.DAMAGED, Description(), Origin(), None)
        if status == Status.PENDING:
            status = Status.RUNNING if _is_running(store, folder) else Status.STOPPED
        return cls(folder, status, description, origin, result)

    @property
    def id(self) -> str:
        return self.folder.id

    @property
    def config(self) -> dict[str, Any]:
        """The value of each of its keys."""
        return self.description.config

    @property
    def stages(self) -> list[str]:
        """The ids of its stages, in order."""
        return self.description.stages

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Its scores, by split and then by figure. A trial that is not done has none."""
        return self.result.get("scores", {}) if self.result else {}

    @property
    def parameters(self) -> int | None:
        """The number of its model's parameters, which is known once it has ended."""
        return self.result.get("parameters") if self.result else None

    @property
    def stage_starts(self) -> dict[str, dict[str, Any]]:
        """The figures on validation before each stage but the first, by the stage's name."""
        return self.result.get("stage_starts", {}) if self.result else {}

    @property
    def warnings(self) -> list[str]:
        """The warnings that were stored with its result, such as about its data."""
        return self.result.get("warnings", []) if self.result else []

    def epochs(self) -> list[Epoch]:
        """Read its learning curve as it stands now. It is empty if the history is damaged."""
        return curve(self.folder.history_if_whole(), self.result)

    def records(self) -> dict[str, dict[str, Any]]:
        """Return its `config`, `provenance` and `result` as JSON objects, for showing them whole.

        One that cannot be read is empty.
        """
        try:
            config = self.folder.read_if_whole("config")
            provenance = self.folder.read_if_whole("provenance")
        except InputError:
            config = {}
            provenance = {}
        return {"config": config, "provenance": provenance, "result": dict(self.result or {})}

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What all the seeds of its system share: their keys, code and data, without any path."""
        facts = without_paths(self.description.facts)
        facts.pop("seed", None)
        facts["data"] = digest(self.origin.data)
        return facts

    @cached_property
    def system_id(self) -> str:
        """A hash that is the same for trials that differ only in their seed."""
        return digest(self.facts)

    @property
    def seconds(self) -> float:
        """The seconds spent on the trial.

        The result counts only the command that finished the trial. If it was resumed, the epochs in
        its history may add up to more, so the larger of the two is taken.
        """
        history = self.folder.history_if_whole()
        in_training = sum(row.get("seconds") or 0 for row in history)
        in_last_command = self.result.get("seconds", 0) if self.result else 0
        return max(in_training, in_last_command)

    @property
    def failure(self) -> dict[str, str]:
        """The `cause` of its failure, and any `traceback`. It is empty if nothing went wrong."""
        if self.status == Status.DIVERGED:
            return {"cause": "The loss is not finite."}
        if self.status == Status.DAMAGED:
            faults = self.folder.damage()
            return {"cause": faults[0] if faults else ""}
        if self.status == Status.FAILED:
            stored = self.folder.read_if_whole("failure")
            return {key: stored[key] for key in ("cause", "traceback") if key in stored}
        return {}

    @property
    def has_model(self) -> bool:
        """Whether it is done and has a model to translate with. Pruning may have removed that."""
        return self.status == Status.DONE and self.folder.model.is_dir()

    @property
    def translate_command(self) -> str:
        """A command that translates with its model, with placeholders for the user's files."""
        words = ["mmt", "translate", str(self.folder.model), "--input", "SOURCE.txt"]
        reads_features = "features" in self.origin.data.get("val", {})
        draws_its_own_noise = self.config.get("features") == "noise"
        if reads_features and not draws_its_own_noise:
            words += ["--features", "FEATURES.npy"]
        if any(names_plug_in(self.config.get(key, "")) for key in ("backbone", "fusion")):
            words.append("--trust-code")
        return shlex.join(words)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """All that trials can be filtered or sorted by, named as the columns of `results.csv`."""
        figures: dict[str, Any] = {
            "started": self.origin.started,
            "device": self.origin.device,
            "precision": self.origin.precision,
            "commit": self.origin.commit,
        }
        figures.update(self.config)
        if self.result:
            figures["parameters"] = self.parameters
            figures["seconds"] = self.result.get("seconds")
        figures.update(flat_scores(self.scores))
        figures["id"] = self.id
        figures["status"] = self.status
        return figures


def flat_scores(scores: dict[str, dict[str, float]]) -> dict[str, float]:
    """Flatten scores by split and metric into one dict, with names such as `val_bleu`.

    These are the names of the columns in `results.csv`, and of the metrics in MLflow.
    """
    flat = {}
    for split, figures in scores.items():
        for figure, value in figures.items():
            flat[f"{split}_{figure}"] = value
    return flat


def _result_if_whole(folder: TrialFolder) -> Result | None:
    """Return a trial's result, or None if it has none yet or the file is damaged."""
    try:
        return folder.result()
    except Damaged:
        return None


def _is_running(store: Store, folder: TrialFolder) -> bool:
    """Say whether some process is working on a trial that has no result yet.

    The server of a shared folder may not see its clients' locks. It does see the lock of the grid's
    driver, so a trial also counts as running if it has begun and belongs to a running sweep.
    """
    if store.is_locked(folder.path):
        return True
    has_begun = (folder.path / "progress.json").exists()
    return has_begun and any(folder.id in sweep.trials for sweep in running_sweeps(store))
