"""The results that `--report-only` and `--status` are about.

They are those of a recorded launch. The space is planned afresh only if the user gives data, other
keys, or a space's file that has changed.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from grid.analysis.results import Results
from grid.records import finished_in_report, record, recorded_results
from grid.space import Shown, Space, is_outdated, read_space
from mmt.errors import InputError, describe
from mmt.plugins.lookup import names_plug_in
from mmt.store.folders import Store
from mmt.store.launches import Launch, read_launch, recorded_launches, set_flags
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
    """Find the results that a command means. With `to_report`, they take the space's folder."""
    if to_report:
        make_plan = partial(_for_report, make_plan)
    found = _launch_or_plan(space, overrides, data, store, make_plan)
    if isinstance(found, Launch):
        recorded = shown.applied_to(Space(**found.space)).model_dump(mode="json")
        flags = _with_metric(found.flags, shown.metric)
        launch = replace(found, space=recorded, flags=flags)
        results = recorded_results(launch, store, shown.typed_metrics)
    else:
        results = found.results()
    if not to_report:
        return results

    _refuse_to_report_nothing(results)
    if isinstance(found, Launch):
        with store.locked(results.experiment.folder):
            record(results)
        return results
    from grid import sweep

    sweep.warn(found)
    return sweep.record_with_data(found)


def _with_metric(flags: list[str], metric: str | None) -> list[str]:
    """Return a launch's flags with this `--metric`, if one is given, in place of its own."""
    if metric is None:
        return flags
    values = dict(zip(flags[::2], flags[1::2], strict=True))
    values["--metric"] = metric
    return list(chain.from_iterable(values.items()))


def _refuse_to_report_nothing(results: Results) -> None:
    """Never put an empty report in the place of one that has results."""
    experiment = results.experiment
    store, name = experiment.store, experiment.space.name
    trials = {cell.id for cell in results.cells if cell.id}
    if store.stored(trials):
        return
    launches = recorded_launches(store, name)
    for launch in launches:
        if trials & finished_in_report(launch.folder):
            raise InputError(
                f"None of its trials is in {store.root / 'trials'} any more, so no new report can "
                f"be made. The last one is kept: {launch.folder / 'report.html'}"
            )
    if any(launch.overrides == experiment.overrides for launch in launches):
        return  # it was launched, or its files were edited, and it is still to run
    for launch in launches:
        if store.stored(launch.ids) or finished_in_report(launch.folder):
            raise InputError(
                f"No trial of {name} has run with these settings, so there is nothing to report. "
                f"Its latest launch had {set_flags(launch.overrides) or 'no --set'}. Leave out "
                "--set to report on that."
            )


def _for_report(make_plan: MakePlan, overrides: Overrides, data: Path | None) -> "Plan":
    plan = make_plan(overrides, data)
    from grid import sweep
    from grid.migrations import former_trials

    if (former := former_trials(plan)) and not former.are_replaced:
        say(f"This report has {former}. Running the space trains today's form.")
        plan = make_plan(overrides | former.overrides, data)
    sweep.check_scoring(plan)
    return plan


def _launch_or_plan(
    space: str, overrides: Overrides, data: Path | None, store: Store, make_plan: MakePlan
) -> "Plan | Launch":
    name = Path(space).stem if Path(space).suffix in (".yaml", ".yml") else Path(space).name
    launches = recorded_launches(store, name) or recorded_launches(store, name.lower())
    if "@" in name and launches and not Path(space).is_file():
        if overrides:
            raise InputError(f"{name} is an earlier launch, so --set cannot change it.")
        return launches[0]

    launch = _launch_with(overrides, launches)
    if launch is None:
        try:
            return make_plan(overrides, data or (launches[0].data if launches else None))
        except (InputError, OSError):
            read_launch(store.space(name))  # if that is damaged, it is the thing to say
            raise
    if launch.overrides != overrides:
        say(f"This is about the latest launch of {name}, which had {set_flags(launch.overrides)}")
        if _names_code(launch.overrides):  # only what the user types may run code
            return launch
    try:
        if not _asks_for_plan(launch, space, data):
            return launch
        plan = make_plan(launch.overrides, data or launch.data)
    except (InputError, OSError) as error:
        cause = describe(error).splitlines()[0]
        say(f"{cause}\nSo the space is read as it was recorded on {launch.date[:10]}.")
        return launch
    plan.flags[:] = plan.flags or launch.flags
    return plan


def _launch_with(overrides: Overrides, launches: list[Launch]) -> Launch | None:
    """Return the latest launch that had just these keys. With none given, any launch will do."""
    for launch in launches:
        if launch.overrides == overrides:
            return launch
    return launches[0] if launches and not overrides else None


def _names_code(overrides: Overrides) -> bool:
    values = [value for given in overrides.values() for value in given]
    return "audit" in overrides or "trainer" in overrides or any(map(names_plug_in, values))


def _asks_for_plan(launch: Launch, space: str, data: Path | None) -> bool:
    """Whether the user gave data, or a space's file that differs from the launch's."""
    if data is None and not Path(space).is_file():
        return False
    recorded, now = Space(**launch.space), read_space(space)
    if not now.file and is_outdated(recorded):
        raise InputError(f"The shipped space {now.name} has changed.")
    return data is not None or now != recorded
