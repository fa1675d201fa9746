"""A launch's record: writing it without losing an earlier report, and reading results from it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from grid.analysis.experiment import Experiment
from grid.analysis.measures import recorded_measures
from grid.analysis.results import Results
from grid.design import Cell, Cells, Design, System
from grid.papers.recipes import with_current_departures
from grid.space import Space, write_space
from mmt.store.folders import Store
from mmt.store.launches import (
    Launch,
    RecordedCell,
    read_held_out,
    read_launch_if_whole,
    recorded_launches,
    reported_ids,
    write_held_out,
)
from mmt.store.on_disk import from_stored, to_stored
from mmt.store.records import Status
from mmt.support.console import say
from mmt.support.files import digest

NOT_RECORDED = "They had not been launched. The space's own command, with its data, runs them."


def record(results: Results) -> None:
    """Take `spaces/<name>` for these results. Call it with that folder locked."""
    store, launch = results.experiment.store, _describe(results)
    contrastive = results.experiment.contrastive  # It is read before its folder can be moved.
    folder = launch.folder
    if folder.exists() and not _is_superseded(folder, launch, store):
        kept = _set_beside(folder)
        say(f"The earlier report of {folder.name} is kept in {kept}")
    for earlier in recorded_launches(store, folder.name):
        if not folder.exists() and _is_superseded(earlier.folder, launch, store):
            earlier.folder.rename(folder)
    write_held_out(folder, results.experiment.texts)
    if former := results.experiment.former_space:
        write_space(former, results.experiment.space)
    if contrastive:
        contrastive.write(folder)
    launch.write()


def recorded_results(launch: Launch, store: Store, metrics: Sequence[str] = ()) -> Results:
    """From the results folder alone, perhaps in further metrics."""
    if launch.design is None:
        from grid.migrations import with_design  # which imports torch

        launch = with_design(launch)
    assert launch.design is not None
    design = with_current_departures(from_stored(Design, launch.design))
    space = Space(**launch.space)
    design, measures = recorded_measures(design, space, metrics)
    experiment = Experiment(
        store=store,
        space=space,
        design=design,
        texts=read_held_out(launch),
        measures=measures,
        **launch.inputs(),
    )
    known_cells = {(cell.system, cell.seed): cell for cell in launch.cells}

    def make_cell(system: System, seed: int, tuning: bool) -> Cell:
        cell = known_cells.get((system.id, seed), RecordedCell("", None, [], NOT_RECORDED))
        folder = store.trial(cell.id) if cell.id else None
        return Cell(system, seed, tuning, cell.key, folder, cell.stages, cell.missing_features)

    cells = Cells(make_cell)
    for cell in launch.cells:
        cells.of(design.systems[cell.system], [cell.seed], cell.tuning)
    return Results.of(experiment, cells)


def finished_in_report(folder: Path) -> set[str]:
    """Return the trials whose scores a space's last report shows, stored or not."""
    return set(reported_ids(folder, Status.DONE))


def _describe(results: Results) -> Launch:
    experiment = results.experiment
    cells = [
        RecordedCell(
            cell.key, cell.id, cell.stages, cell.missing_features, system, seed, cell.tuning
        )
        for (system, seed), cell in results.asked_for.items()
    ]
    return Launch(
        space=experiment.space.model_dump(mode="json"),
        date=datetime.now(UTC).isoformat(),
        cells=cells,
        folder=experiment.folder,
        look_keys=[candidate.key for candidate in results.candidates],
        **experiment.inputs(),
        design=to_stored(experiment.design),
    )


def _is_superseded(folder: Path, new: Launch, store: Store) -> bool:
    """Whether it is of the same space, and has or shows no trial that the new one lacks."""
    old = read_launch_if_whole(folder)
    stored = store.stored(old.ids if old else reported_ids(folder))
    if not stored | finished_in_report(folder) <= set(new.ids):
        return False
    if old is None or old.space["file"] == new.space["file"]:
        return True
    before, now = (Space.model_validate(launch.space | {"file": ""}) for launch in (old, new))
    return before == now


def _set_beside(folder: Path) -> Path:
    old = read_launch_if_whole(folder)
    told = [old.space, old.overrides, old.ids] if old else reported_ids(folder)
    while (kept := folder.with_name(f"{folder.name}@{digest(told)[:6]}")).exists():
        told = [*told, "again"]
    return folder.rename(kept)
