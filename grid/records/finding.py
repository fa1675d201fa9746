"""The plan that a report or a status is about: a live one if it can be had, or its record."""

from collections.abc import Callable
from pathlib import Path

from grid.analysis.procedure import Procedure
from grid.plan import Plan
from grid.records.keeping import stored_ids
from grid.records.replay import RecordedPlan
from mmt.errors import InputError, describe
from mmt.plugins.lookup import names_plug_in
from mmt.support.console import say
from mmt.trial.launches import Launch, read_launch, recorded_launches
from mmt.trial.results_folder import Store

Overrides = dict[str, list[str]]
MakePlan = Callable[[Overrides, Path | None], Plan]  # from the files on this machine


def find_plan(
    space: str, overrides: Overrides, data: Path | None, store: Store, live: MakePlan
) -> Plan:
    name = Path(space).stem if Path(space).suffix in (".yaml", ".yml") else Path(space).name
    launches = recorded_launches(store, name) or recorded_launches(store, name.lower())
    if "@" in name and launches and not Path(space).is_file():
        if overrides:
            raise InputError(f"{name} is an earlier launch, so --set cannot change it.")
        return RecordedPlan(launches[0], store)
    same = [each for each in launches if _typed(each.overrides) == _typed(overrides)]
    if same:
        return _live_or_recorded(same[0], overrides, data, store, live)
    try:
        plan = live(overrides, data or _data_of(launches))
    except (InputError, OSError):
        if overrides or not launches:
            read_launch(store.space(name))  # if that is damaged, it is the thing to say
            raise
    else:
        if overrides or not launches or _stands_alone(plan, launches[0]):
            return plan
    latest = launches[0]
    sets = " ".join(f"--set {key}={','.join(values)}" for key, values in latest.overrides.items())
    say(f"This is about the latest launch of {name}, which had {sets}")
    values = [value for each in latest.overrides.values() for value in each]
    if "audit" in latest.overrides or any(map(names_plug_in, values)):  # no record may run code
        return RecordedPlan(latest, store)
    return _live_or_recorded(latest, latest.overrides, data, store, live)


def _typed(overrides: Overrides) -> Overrides:
    """A file may lie elsewhere now."""
    return {key: [Path(value).name for value in values] for key, values in overrides.items()}


def _data_of(launches: list[Launch]) -> Path | None:
    return Path(launches[0].data) if launches else None


def _stands_alone(plan: Plan, latest: Launch) -> bool:
    """With no --set, it is finished or holds all that the latest launch stored."""
    Procedure(plan).advance()
    ids = {cell.folder.id for cell in plan.cells if cell.folder}
    is_finished = all(cell.status() == "done" for cell in plan.cells)
    return is_finished or stored_ids(latest.ids, plan.store) <= ids


def _live_or_recorded(
    launch: Launch, overrides: Overrides, data: Path | None, store: Store, live: MakePlan
) -> Plan:
    try:
        plan = live(overrides, data or Path(launch.data))
    except (InputError, OSError) as error:
        cause = describe(error).splitlines()[0]
        say(f"{cause}\nSo the space is read as it was recorded on {launch.date[:10]}.")
        return RecordedPlan(launch, store)
    plan.flags = plan.flags or launch.flags
    return plan
