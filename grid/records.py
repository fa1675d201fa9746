"""Records a launch in the results folder, and builds its results again from that record.

A *launch* is a space as it was run, with its keys and its data. Its record holds the design and the
id of each cell's trial, so that a report can be made with nothing but the results folder. The
latest launch of a space is in `spaces/NAME`, and an earlier one is moved to `spaces/NAME@HASH`.

A *space* is an experiment's YAML file. Its *design* lists the systems and how they are compared,
and a *cell* is one system with one seed. A sweep calls `record`, and `--report-only`, `--status`
and `--ui` call `recorded_results`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from grid.analysis.experiment import Experiment
from grid.analysis.measures import recorded_measures
from grid.analysis.results import Results
from grid.design import Cell, Cells, Design, System
from grid.papers.recipes import with_current_departures
from grid.space import Space
from grid.space_files import write_space
from mmt.store.folders import Store
from mmt.store.launches import (
    Launch,
    RecordedCell,
    read_held_out,
    read_launch_if_whole,
    recorded_launches,
    reported_ids,
    trial_ids_of,
    write_held_out,
)
from mmt.store.on_disk import from_stored, to_stored
from mmt.store.records import Status
from mmt.support.console import say
from mmt.support.files import digest

HASH_LENGTH = 6  # in the name of an earlier launch's folder
# This stands for a cell that the stored results call for, and that the launch had not reached.
NOT_LAUNCHED = RecordedCell(
    key="",
    id=None,
    stages=[],
    missing_features="They had not been launched. The space's own command, with its data, runs "
    "them.",
)


def record(results: Results) -> None:
    """Write these results' launch into `spaces/NAME`. Call it with that folder locked."""
    experiment = results.experiment
    contrastive = experiment.contrastive  # It is read from the folder, before that can be moved.
    launch = _launch_of(results)
    _make_way(launch, experiment.store)

    write_held_out(launch.folder, experiment.texts)
    if experiment.former_space:
        # The shipped space has changed, so the command that resumes this launch names a copy.
        write_space(experiment.former_space, experiment.space)
    if contrastive:
        contrastive.write(launch.folder)
    launch.write()


def _launch_of(results: Results) -> Launch:
    """Describe results as the launch that `recorded_results` builds them from again."""
    experiment = results.experiment
    cells = []
    # A cell may serve several systems or seeds, so it is recorded under each that asked for it.
    for (system, seed), cell in results.asked_for.items():
        recorded = RecordedCell(
            key=cell.key,
            id=cell.id,
            stages=cell.stages,
            missing_features=cell.missing_features,
            system=system,
            seed=seed,
            tuning=cell.tuning,
        )
        cells.append(recorded)
    return Launch(
        folder=experiment.folder,
        date=datetime.now(UTC).isoformat(),
        cells=cells,
        space=experiment.space.model_dump(mode="json"),
        design=to_stored(experiment.design),
        look_keys=[candidate.key for candidate in results.candidates],
        **experiment.inputs(),
    )


def _make_way(new: Launch, store: Store) -> None:
    """Prepare the folder of a new launch, without losing an earlier report.

    A report that the new one does not supersede is moved beside it. If the new one supersedes a
    launch that was moved earlier, that folder is brought back, with any files of the user's in it.
    """
    folder = new.folder
    if folder.exists():
        if _supersedes(new, folder, store):
            return
        kept = _move_beside(folder)
        say(f"The earlier report of {folder.name} is kept in {kept}")
    for earlier in recorded_launches(store, folder.name):
        if _supersedes(new, earlier.folder, store):
            earlier.folder.rename(folder)
            return


def _supersedes(new: Launch, folder: Path, store: Store) -> bool:
    """Say whether a new launch may overwrite the one in `folder`, with no result lost from view.

    It may if it is of the same space, and has every trial of the folder's that is stored or was
    reported as done. If the folder's record cannot be read, the trials alone decide.
    """
    old_trials = store.stored(trial_ids_of(folder)) | finished_in_report(folder)
    if not old_trials <= set(new.ids):
        return False
    old = read_launch_if_whole(folder)
    if old is None or old.space["file"] == new.space["file"]:
        return True
    # The space's file has moved, or another space has the same name. Its content tells which.
    return _content_of_space(old) == _content_of_space(new)


def _content_of_space(launch: Launch) -> Space:
    """Return a launch's space without the path of its file."""
    return Space.model_validate(launch.space | {"file": ""})


def _move_beside(folder: Path) -> Path:
    """Rename a space's folder to an unused `NAME@HASH`, and return that."""
    old = read_launch_if_whole(folder)
    to_hash: list[Any] = [old.space, old.overrides, old.ids] if old else reported_ids(folder)
    while True:
        beside = folder.with_name(f"{folder.name}@{digest(to_hash)[:HASH_LENGTH]}")
        if not beside.exists():
            return folder.rename(beside)
        to_hash.append("again")  # The name is taken, and any addition gives another hash.


def finished_in_report(folder: Path) -> set[str]:
    """Return the trials whose scores a space's last report shows, even those removed since.

    Once a trial is pruned, that report is all that is left of it, and must not be overwritten.
    """
    return set(reported_ids(folder, Status.DONE))


def recorded_results(launch: Launch, store: Store, metrics: Sequence[str] = ()) -> Results:
    """Build a launch's results from the results folder alone, with any further `metrics`."""
    if launch.design is None:  # An earlier release wrote the record.
        from grid.migrations import with_design  # It imports torch, which is otherwise not needed.

        launch = with_design(launch)
    space = Space(**launch.space)
    design = with_current_departures(from_stored(Design, launch.design))
    design, measures = recorded_measures(design, space, metrics)
    experiment = Experiment(
        store=store,
        space=space,
        design=design,
        texts=read_held_out(launch),
        measures=measures,
        **launch.inputs(),
    )
    return Results.of(experiment, _recorded_cells(launch, design, store))


def _recorded_cells(launch: Launch, design: Design, store: Store) -> Cells:
    """Return a launch's cells. Any further one that is asked for is marked as not launched."""
    by_system_and_seed = {(cell.system, cell.seed): cell for cell in launch.cells}

    def make_cell(system: System, seed: int, tuning: bool) -> Cell:
        recorded = by_system_and_seed.get((system.id, seed), NOT_LAUNCHED)
        folder = store.trial(recorded.id) if recorded.id else None
        return Cell(
            system, seed, tuning, recorded.key, folder, recorded.stages, recorded.missing_features
        )

    cells = Cells(make_cell)
    for cell in launch.cells:
        cells.of(design.systems[cell.system], [cell.seed], cell.tuning)
    return cells
