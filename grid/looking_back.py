"""The results that `--report-only` and `--status` are about, from a record where one will do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from grid.analysis.results import Results
from grid.records import record, recorded_results
from grid.space import Shown, Space, is_outdated, read_space
from mmt.errors import InputError, describe
from mmt.plugins.lookup import names_plug_in
from mmt.store.folders import Store
from mmt.store.launches import Launch, read_launch, recorded_launches
from mmt.store.records import Status
from mmt.support.console import say

if TYPE_CHECKING:
    from grid.plan.plan import Plan

Overrides = dict[str, list[str]]
MakePlan = Callable[[Overrides, Path | None], "Plan"]  # from the files on this machine


def look_back(
    space: str,
    overrides: Overrides,
    data: Path | None,
    store: Store,
    make_plan: MakePlan,
    shown: Shown,
    to_report: bool,
) -> Results:
    """With `to_report`, the results take the space's folder."""
    found = _find_launch(
        space, overrides, data, store, partial(_for_report, make_plan) if to_report else make_plan
    )
    if isinstance(found, Launch):
        recorded = shown.applied_to(Space(**found.space)).model_dump(mode="json")
        results = recorded_results(replace(found, space=recorded), store, shown.metrics)
        if to_report:
            with store.locked(results.experiment.folder):
                record(results)
        return results
    if not to_report:
        return found.results()
    from grid import sweep

    _refuse_to_report_nothing(found)
    sweep.warn(found)
    return sweep.record_with_data(found)


def _refuse_to_report_nothing(plan: "Plan") -> None:
    """A slip in --set would put an empty report in the place of one that has results."""
    store, name = plan.store, plan.space.name
    ran = [launch for launch in recorded_launches(store, name) if store.stored(launch.ids)]
    is_new = all(_typed(launch.overrides) != _typed(plan.overrides) for launch in ran)
    if ran and is_new and not store.stored(cell.id for cell in plan.cells if cell.id):
        raise InputError(
            f"No trial of {name} has run with these settings, so there is nothing to report. Its "
            f"latest launch had {_flags(ran[0]) or 'no --set'}. Leave out --set to report on that."
        )


def _flags(launch: Launch) -> str:
    return " ".join(f"--set {key}={','.join(values)}" for key, values in launch.overrides.items())


def _for_report(make_plan: MakePlan, overrides: Overrides, data: Path | None) -> "Plan":
    plan = make_plan(overrides, data)
    from grid import sweep
    from grid.migrations import former_trials

    if (former := former_trials(plan)) and not former.are_replaced:
        say(f"This report has {former}. Running the space trains today's form.")
        plan = make_plan(overrides | former.overrides, data)
    sweep.check_scoring(plan)
    return plan


def _find_launch(
    space: str, overrides: Overrides, data: Path | None, store: Store, make_plan: MakePlan
) -> "Plan | Launch":
    """The record, unless the user names the data, other keys or a file that has changed since."""
    name = Path(space).stem if Path(space).suffix in (".yaml", ".yml") else Path(space).name
    launches = recorded_launches(store, name) or recorded_launches(store, name.lower())
    if "@" in name and launches and not Path(space).is_file():
        if overrides:
            raise InputError(f"{name} is an earlier launch, so --set cannot change it.")
        return launches[0]
    same = [launch for launch in launches if _typed(launch.overrides) == _typed(overrides)]
    if same:
        return _planned_or_recorded(same[0], space, overrides, data, make_plan)
    if overrides or not launches:
        try:
            return make_plan(overrides, data or (Path(launches[0].data) if launches else None))
        except (InputError, OSError):
            read_launch(store.space(name))  # if that is damaged, it is the thing to say
            raise
    latest = launches[0]
    with suppress(InputError, OSError):
        if data and _stands_alone(plan := make_plan({}, data), latest):
            return plan
    say(f"This is about the latest launch of {name}, which had {_flags(latest)}")
    values = [value for given in latest.overrides.values() for value in given]
    if "audit" in latest.overrides or any(map(names_plug_in, values)):  # no record may run code
        return latest
    return _planned_or_recorded(latest, space, latest.overrides, data, make_plan)


def _typed(overrides: Overrides) -> Overrides:
    """A file may lie elsewhere now."""
    return {key: [Path(value).name for value in values] for key, values in overrides.items()}


def _stands_alone(plan: "Plan", latest: Launch) -> bool:
    """With no --set, it is finished or holds all that the latest launch stored."""
    cells = plan.results().cells
    is_finished = all(cell.status() == Status.DONE for cell in cells)
    return is_finished or plan.store.stored(latest.ids) <= {cell.id for cell in cells}


def _planned_or_recorded(
    launch: Launch, space: str, overrides: Overrides, data: Path | None, make_plan: MakePlan
) -> "Plan | Launch":
    recorded, date = Space(**launch.space), launch.date[:10]
    try:
        if data is None and not Path(space).is_file():
            return launch
        now = read_space(space)
        if not now.file and is_outdated(recorded):
            raise InputError(f"The shipped space {now.name} has changed.")
        if data is None and now == recorded:
            return launch
        plan = make_plan(overrides, data or Path(launch.data))
    except (InputError, OSError) as error:
        say(
            f"{describe(error).splitlines()[0]}\nSo the space is read as it was recorded on {date}."
        )
        return launch
    plan.flags[:] = plan.flags or launch.flags
    return plan
