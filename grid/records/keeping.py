"""Writing a launch's record, without losing the report that stood in its place."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from grid.plan import Plan, typed_key
from grid.records.replay import RecordedPlan, write_held_out
from grid.records.stand_ins import describe_plug_ins
from mmt.errors import Damaged
from mmt.support.console import counted, say
from mmt.support.files import digest
from mmt.trial.catalog import reported_ids
from mmt.trial.launches import Launch, RecordedCell, read_launch, recorded_launches
from mmt.trial.results_folder import Store


def record(plan: Plan) -> None:
    """Take `spaces/<name>` for this plan. Call it with that folder locked."""
    store, launch = plan.store, _describe(plan)
    folder = launch.folder
    if folder.exists() and not _is_superseded(folder, launch, store):
        kept = _set_beside(folder)
        say(f"The earlier report of {folder.name} is kept in {kept}")
    for earlier in recorded_launches(store, folder.name):
        if not folder.exists() and _is_superseded(earlier.folder, launch, store):
            earlier.folder.rename(folder)
    write_held_out(plan, folder)
    launch.write()


def _describe(plan: Plan) -> Launch:
    date, folder = datetime.now(UTC).isoformat(), plan.store.space(plan.space.name)
    if isinstance(plan, RecordedPlan):
        return replace(plan.launch, date=date, folder=folder)
    cells = [
        RecordedCell(
            given=typed_key(given),
            key=plan.key_without_features(cell.config),
            id=cell.identity.trial if cell.identity else None,
            stages=cell.identity.stages if cell.identity else [],
            lack=cell.lack,
        )
        for given, cell in plan.asked_for()
    ]
    return Launch(
        space=plan.space.model_dump(mode="json"),
        overrides=plan.overrides,
        flags=plan.flags,
        date=date,
        data=str(plan.data.root),
        texts={pair: plan.text_digests(pair) for pair in plan.pairs},
        plug_ins=describe_plug_ins(plan),
        cells=cells,
        folder=folder,
    )


def _read_if_whole(folder: Path) -> Launch | None:
    try:
        return read_launch(folder)
    except Damaged:
        return None


def stored_ids(ids: list[str], store: Store) -> set[str]:
    return {each for each in ids if store.trial(each).path.exists()}


def _is_superseded(folder: Path, new: Launch, store: Store) -> bool:
    """It is of the same space, and has no stored trial that the new one lacks."""
    old = _read_if_whole(folder)
    if not stored_ids(old.ids if old else reported_ids(folder), store) <= set(new.ids):
        return False
    unplaced = {"file": ""}
    return (
        old is None
        or old.space["file"] == new.space["file"]
        or (old.space | unplaced == new.space | unplaced)
    )


def _set_beside(folder: Path) -> Path:
    old = _read_if_whole(folder)
    told = [old.space, old.overrides, old.ids] if old else reported_ids(folder)
    while (kept := folder.with_name(f"{folder.name}@{digest(told)[:6]}")).exists():
        told = [*told, "again"]
    return folder.rename(kept)


def older_results(plan: Plan) -> list[str]:
    """A line for each plug-in that has stored results from before it was edited."""
    ours = {each.name: each.identity for c in plan.cells for each in c.config.plug_ins.values()}
    now, lines = {Path(name).name for name in ours}, []
    planned = {cell.folder.id for cell in plan.cells if cell.folder}
    for launch in recorded_launches(plan.store) if ours else []:
        edited = {
            Path(each["name"]).name
            for each in launch.plug_ins
            if each["identity"] not in ours.values() and Path(each["name"]).name in now
        }
        older = stored_ids(launch.ids, plan.store) - planned
        if edited and older:
            lines.append(
                f"{', '.join(sorted(edited))} had other code on {launch.date[:10]}. The "
                f"{counted(len(older), 'trial')} of that launch of {launch.space['name']} are "
                "kept, and `mmt trials` lists them, but they do not count here."
            )
    return list(dict.fromkeys(lines))
