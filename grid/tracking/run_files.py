"""Chooses the files of a trial that its MLflow run shows, as the run's artifacts.

A *trial* trains one system with one seed. An `Audience` says what the readers of this MLflow may
see: everything on the user's own machine, and less on a server. `run_writer.py` sends the files.
"""

import shutil
from pathlib import Path

from grid.report.audience import Audience
from grid.tracking.notes import failure_of
from mmt.store.records import Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.files import write_json

RECORDS = ("config.json", "provenance.json", "result.json", "failure.json")
HISTORY = "history.jsonl"
TRANSLATIONS = "hypotheses/[!.]*"  # a name that starts with a dot is still being written


def copy_files(trial: StoredTrial, target: Path, audience: Audience) -> None:
    """Fill the folder `target` with the trial's files, leaving out what the audience may not read.

    A server gets no paths of this machine, and gets sentences only if the user has agreed.
    """
    patterns_to_copy = [HISTORY]
    if audience.gets_text:
        patterns_to_copy.append(TRANSLATIONS)
    if audience.gets_paths:
        patterns_to_copy += RECORDS
    else:
        _write_records_without_paths(trial, target, audience)
    for name in _matching_files(trial, patterns_to_copy):
        (target / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(trial.folder.path / name, target / name)


def _write_records_without_paths(trial: StoredTrial, target: Path, audience: Audience) -> None:
    """Write the trial's JSON files afresh, with only what a server may read."""
    # An old result.json holds sentences, but those are dropped when the trial is read.
    readable_records = audience.record(trial.records())
    if trial.status == Status.FAILED:
        readable_records["failure"] = failure_of(trial, audience)
    for name, record in readable_records.items():
        if record:
            write_json(target / f"{name}.json", record)


def lacks_files(copies: Path, trial: StoredTrial) -> bool:
    """Say whether any of the trial's files is missing or cut short in a run's folder of copies.

    The writer then copies the files again.
    """
    for name in _matching_files(trial, [*RECORDS, HISTORY, TRANSLATIONS]):
        original = trial.folder.path / name
        copy = copies / name
        if not copy.exists() or copy.stat().st_size != original.stat().st_size:
            return True
    return False


def _matching_files(trial: StoredTrial, patterns: list[str]) -> list[Path]:
    """List the trial's files that match any of the patterns, relative to its folder."""
    folder = trial.folder.path
    names = []
    for pattern in patterns:
        for path in folder.glob(pattern):
            if path.is_file():
                names.append(path.relative_to(folder))
    return names
