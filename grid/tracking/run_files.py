"""The files of a trial that its run shows."""

import shutil
from pathlib import Path

from grid.report.audience import Audience
from grid.tracking.notes import failure_of
from mmt.store.catalog import StoredTrial
from mmt.store.records import Status
from mmt.support.files import write_json

RECORDS = ("config.json", "provenance.json", "result.json", "failure.json")
FIGURES = "history.jsonl"
TRANSLATIONS = "hypotheses/[!.]*"


def copy_files(trial: StoredTrial, target: Path, audience: Audience) -> None:
    """Fill `target` with the trial's files, as the audience may read them."""
    as_they_are = [FIGURES, TRANSLATIONS] if audience.gets_text else [FIGURES]
    if audience.gets_paths:
        as_they_are += RECORDS
    else:
        # As a result is read, it has none of the sentences that an older file has.
        records = {"config": trial.described, "provenance": trial.provenance}
        records = audience.record(records | {"result": trial.result})
        if trial.status == Status.FAILED:
            records["failure"] = failure_of(trial, audience)
        for name, record in records.items():
            if record:
                write_json(target / f"{name}.json", record)
    for name in _names(trial, as_they_are):
        (target / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(trial.folder.path / name, target / name)


def lacks_files(copies: Path, trial: StoredTrial) -> bool:
    """Whether any of the trial's files is missing or cut short in a run's folder."""
    for name in _names(trial, [*RECORDS, FIGURES, TRANSLATIONS]):
        size = (trial.folder.path / name).stat().st_size
        if not (copies / name).exists() or (copies / name).stat().st_size != size:
            return True
    return False


def _names(trial: StoredTrial, patterns: list[str]) -> list[Path]:
    folder = trial.folder.path
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return [path.relative_to(folder) for path in paths]
