"""Copies just enough of a results folder for somebody else to repeat a space's verdicts.

The copy is itself a results folder. It has the launch's record and each trial's scores and
translations, and no models, checkpoints, photos or other spaces. `mmt-grid --report-only` draws the
verdicts from it again, and writes the report.

This is `mmt export`. A *space* is an experiment, and a *launch* is the record of one run of it. A
*trial* is one system with one seed, and a *verdict* says whether a model gains from its image.
"""

import shlex
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.store.launches import (
    HELD_OUT,
    RECORD,
    Launch,
    folders_of_known_space,
    read_held_out,
    read_launch,
)
from mmt.store.records import Status
from mmt.store.sentence_counts import RECORDED, SentenceCounts
from mmt.support.console import track
from mmt.support.files import replacing, size_of
from mmt.support.version import version_text

# Only files of these names are taken, so that nothing else that lies in a folder is sent away.
LAUNCH_FILES = (RECORD, HELD_OUT, "contrastive.json")
TRIAL_FILES = (
    "config.json",
    "provenance.json",
    "made-by.json",
    "result.json",
    "failure.json",
    "contrastive.json",
    "history.jsonl",
    "sentences.npz",
    "hypotheses/*.txt",
    "audit/*/*.txt",
)
NOTE = """\
These are the results of the experiment {space}, exported by {version}.

To draw its verdicts again and write its report, run this command in this folder. It needs that
release of mmt-grid or a later one, and no data, models or GPU.

    {command}
"""


@dataclass(frozen=True)
class Export:
    """A copy that has been written."""

    path: Path
    bytes: int
    space: str
    ended_trials: int  # those that are done or have diverged
    planned_trials: int


def export_space(store: Store, space: str, target: Path | None = None) -> Export:
    """Write a space's latest launch to `target`, which is `SPACE.zip` by default.

    The copy is a zip file if `target` ends in `.zip`, and otherwise a folder. Refuse a target that
    exists, and a launch with no finished trial.
    """
    launch = _launch_to_export(store, space)
    name = launch.space["name"]
    target = (target or Path(f"{name}.zip")).expanduser().absolute()
    if target.exists():
        raise InputError(f"{target} exists already. Remove it, or name another place with --to.")

    statuses = {trial: store.trial(trial).status() for trial in launch.ids}
    done = [trial for trial, status in statuses.items() if status == Status.DONE]
    if not done:
        raise InputError(f"No trial of {name} is done in {store.root}, so nothing was exported.")

    files = _launch_files(launch)
    others = (
        _trial_files(store, launch) + _looks(store, launch) + _stored_counts(store, launch, done)
    )
    for path in others:
        files[path.relative_to(store.root)] = path

    command = shlex.join(["mmt-grid", "--space", name, "--out", ".", "--report-only"])
    note = NOTE.format(space=name, version=version_text(), command=command)
    with replacing(target) as temporary:
        if target.suffix.lower() == ".zip":
            _write_zip(temporary, Path(target.stem), files, note)
        else:
            _write_folder(temporary, files, note)

    ended = sum(status.has_ended for status in statuses.values())
    without_id = sum(cell.id is None for cell in launch.cells)
    return Export(target, size_of(target), name, ended, len(statuses) + without_id)


def _launch_to_export(store: Store, space: str) -> Launch:
    """Return the launch in a space's folder. Refuse one that lacks what a report needs."""
    folder = folders_of_known_space(store, space)[0]
    launch = read_launch(folder)
    if launch is None or launch.design is None:
        raise InputError(
            f"{folder} has no record of today's kind. Run the space's own command with "
            "--report-only, which writes one and trains nothing, and then export it."
        )
    return launch


def _launch_files(launch: Launch) -> dict[Path, Path]:
    """Return the launch's own files, by their paths in the copy.

    An earlier launch lies in `NAME@HASH`. In the copy it is the only one, so it goes into `NAME`.
    """
    folder_in_copy = Path("spaces", Path(launch.space["name"]).name)
    present = [name for name in LAUNCH_FILES if (launch.folder / name).is_file()]
    return {folder_in_copy / name: launch.folder / name for name in present}


def _trial_files(store: Store, launch: Launch) -> list[Path]:
    """List the files to send from each of the launch's trials, which leaves out its model."""
    paths: list[Path] = []
    for trial_id in dict.fromkeys(launch.ids):
        folder = store.trial(trial_id).path
        for pattern in TRIAL_FILES:
            paths += sorted(folder.glob(pattern))
    # A name that starts with a dot is that of a file that is still being written.
    return [path for path in paths if not path.name.startswith(".")]


def _looks(store: Store, launch: Launch) -> list[Path]:
    """List the records of earlier verdicts on the launch's models, which widen its intervals.

    An earlier release did not record which of those belong to a launch, so then all are listed.
    """
    every = store.listed("looks")
    if launch.look_keys is None:
        return every
    return [path for path in every if path.stem in launch.look_keys]


def _stored_counts(store: Store, launch: Launch, done: list[str]) -> list[Path]:
    """List the cached per-sentence scores of the trials, in metrics other than BLEU and NLL.

    The recipient may be unable to compute them again, since a user's own metric is not sent.
    """
    assert launch.design is not None
    counts = SentenceCounts(store, read_held_out(launch))
    paths = []
    for metric in launch.design["metrics"]:
        if metric["name"] in RECORDED:
            continue
        for trial_id in done:
            keys = counts.cache_keys(trial_id, metric["version"])
            paths += [store.cache_file(key) for key in keys]
    return [path for path in paths if path.is_file()]


def _write_zip(archive: Path, top_folder: Path, files: dict[Path, Path], note: str) -> None:
    """Zip the note and the files into `top_folder`. `files` maps new paths to the originals."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        zipped.writestr(str(top_folder / "README.txt"), note)
        for path_in_copy in track(list(files), "Copying files"):
            zipped.write(files[path_in_copy], top_folder / path_in_copy)


def _write_folder(folder: Path, files: dict[Path, Path], note: str) -> None:
    """Copy the note and the files into a new folder. `files` maps new paths to the originals."""
    folder.mkdir()
    (folder / "README.txt").write_text(note, encoding="utf-8")
    for path_in_copy in track(list(files), "Copying files"):
        (folder / path_in_copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files[path_in_copy], folder / path_in_copy)
