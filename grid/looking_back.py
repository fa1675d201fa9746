"""Finds the results that `--report-only` and `--status` are about.

A *space* is an experiment's YAML file, and its *keys* are settings, which `--set` can override. A
*launch* is a space as it was run, and the results folder keeps a record of it. A *plan* is the
space as the user's files give it today. One rule chooses between a launch and a plan:

    The command means the latest recorded launch, unless the user gives something new: a data
    folder, keys that no launch had, or a space's file that has changed.

A record needs no data, plug-in or torch, so a co-author can report on a copy of the folder. It also
serves where a plan is called for and cannot be made, as when the data has gone.
"""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from grid.analysis.results import Results
from grid.plan.invocation import Invocation
from grid.records import finished_in_report, record, recorded_results
from grid.space import Space
from grid.space_files import is_outdated, read_space
from mmt.errors import InputError, describe
from mmt.plugins.lookup import names_plug_in
from mmt.store.launches import Launch, read_launch, recorded_launches, set_flags
from mmt.support.console import say

if TYPE_CHECKING:
    from grid.plan.plan import Plan

PROGRAM_KEYS = ("audit", "trainer")  # Any value of these may be run.


def results_for_status(invocation: Invocation) -> Results:
    """Return the results that the command means, and write nothing."""
    meant = _launch_or_plan(invocation, for_report=False)
    return _results_of_launch(meant, invocation) if isinstance(meant, Launch) else meant.results()


def results_for_report(invocation: Invocation) -> Results:
    """Return the results that the command means, and record them as the space's latest launch."""
    meant = _launch_or_plan(invocation, for_report=True)
    if isinstance(meant, Launch):
        results = _results_of_launch(meant, invocation)
        _refuse_to_report_nothing(results)
        with invocation.store.locked(results.experiment.folder):
            record(results)
        return results

    from grid import sweep

    _refuse_to_report_nothing(meant.results())
    sweep.warn(meant)
    return sweep.record_with_data(meant)


def _launch_or_plan(invocation: Invocation, for_report: bool) -> "Launch | Plan":
    """Return the recorded launch that the command means, or a new plan if it means none.

    `NAME@HASH` names an earlier launch outright. Otherwise the `--set` keys choose the launch. If
    no launch had those keys, the space is planned, by default on the latest launch's data.
    """
    store = invocation.store
    name = _name_of(invocation.space)
    launches = recorded_launches(store, name) or recorded_launches(store, name.lower())

    names_earlier_launch = "@" in name and not Path(invocation.space).is_file()
    if names_earlier_launch and launches:
        if invocation.overrides:
            raise InputError(f"{name} is an earlier launch, so --set cannot change it.")
        return launches[0]

    launch = _launch_with(invocation.overrides, launches)
    if launch is not None:
        return _planned_again_if_new(launch, invocation, for_report)

    if launches and invocation.data is None:
        invocation = replace(invocation, data=launches[0].data)
    try:
        return _plan(invocation, for_report)
    except (InputError, OSError):
        # If the space's record is damaged, that is why a plan was needed, and is the thing to say.
        read_launch(store.space(name))
        raise


def _name_of(space: str) -> str:
    """Return the name of a space's folder, from the space's name or the path of its file."""
    path = Path(space)
    return path.stem if path.suffix in (".yaml", ".yml") else path.name


def _launch_with(overrides: dict[str, list[str]], launches: list[Launch]) -> Launch | None:
    """Return the latest launch that had just these `--set` keys, or None if none had.

    If no keys are given and every launch had some, return the latest launch of all.
    """
    for launch in launches:
        if launch.overrides == overrides:
            return launch
    return launches[0] if launches and not overrides else None


def _planned_again_if_new(
    launch: Launch, invocation: Invocation, for_report: bool
) -> "Launch | Plan":
    """Return the launch, or a plan with its keys if the user gives data or a changed file.

    The launch is also returned if planning fails, or if planning would run code that only the
    record names.
    """
    if launch.overrides != invocation.overrides:
        name = _name_of(invocation.space)
        say(f"This is about the latest launch of {name}, which had {set_flags(launch.overrides)}")
        # Planning would run that code, and only what the user types may do so, never a record.
        if _names_code(launch.overrides):
            return launch

    as_launched = replace(
        invocation,
        overrides=launch.overrides,
        data=invocation.data or launch.data,
        flags=invocation.flags or launch.flags,
    )
    try:
        if _gives_something_new(invocation, launch):
            return _plan(as_launched, for_report)
    except (InputError, OSError) as error:
        cause = describe(error).splitlines()[0]
        say(f"{cause}\nSo the space is read as it was recorded on {launch.date[:10]}.")
    return launch


def _names_code(overrides: dict[str, list[str]]) -> bool:
    """Say whether these keys name a plug-in, or a program of the user's.

    A results folder may come from somebody else, so such keys are never taken from its record.
    """
    if any(key in overrides for key in PROGRAM_KEYS):
        return True
    return any(names_plug_in(value) for value in chain.from_iterable(overrides.values()))


def _gives_something_new(invocation: Invocation, launch: Launch) -> bool:
    """Say whether the user gave data, or a space's file that differs from the launch's.

    If a later release has changed a space that ships with the package, raise InputError. The user
    did not make that change, so the caller then falls back on the record.
    """
    if invocation.data is None and not Path(invocation.space).is_file():
        return False
    recorded = Space(**launch.space)
    today = read_space(invocation.space)
    if not today.file and is_outdated(recorded):
        raise InputError(f"The shipped space {today.name} has changed.")
    return invocation.data is not None or today != recorded


def _plan(invocation: Invocation, for_report: bool) -> "Plan":
    """Plan the space from the user's files. For a report, also check that it can be scored.

    A release may have mended a fusion, the part of a model that takes in the image, and so given
    its trials new ids. If only the earlier form has been run, a report's plan is of that form.
    """
    plan = invocation.make_plan()
    if not for_report:
        return plan

    from grid.migrations import former_trials
    from grid.plan.checks import check_scoring

    former = former_trials(plan)
    if former and not former.are_replaced:
        say(f"This report has {former}. Running the space trains today's form.")
        plan = replace(invocation, overrides=invocation.overrides | former.overrides).make_plan()
    check_scoring(plan)
    return plan


def _results_of_launch(launch: Launch, invocation: Invocation) -> Results:
    """Read a launch's results, with the names, columns and metrics that the command asks for."""
    shown = invocation.shown
    space = shown.applied_to(Space(**launch.space))
    flags = _with_metric(launch.flags, shown.metric)
    launch = replace(launch, space=space.model_dump(mode="json"), flags=flags)
    return recorded_results(launch, invocation.store, shown.typed_metrics)


def _with_metric(flags: list[str], metric: str | None) -> list[str]:
    """Return a launch's flags with this `--metric`, if one is given, in place of its own."""
    if metric is None:
        return flags
    values = dict(zip(flags[::2], flags[1::2], strict=True))  # Each flag is followed by its value.
    values["--metric"] = metric
    return list(chain.from_iterable(values.items()))


def _refuse_to_report_nothing(results: Results) -> None:
    """Refuse to put an empty report in the place of one that has results.

    That would happen if the reported trials have all been deleted, or if `--set` names settings
    that were never run. A space that simply has not run yet is let through.
    """
    experiment = results.experiment
    store = experiment.store
    name = experiment.space.name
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
        return  # It was launched, or its files were edited, and it is still to run.
    for launch in launches:
        if store.stored(launch.ids) or finished_in_report(launch.folder):
            its_keys = set_flags(launch.overrides) or "no --set"
            raise InputError(
                f"No trial of {name} has run with these settings, so there is nothing to report. "
                f"Its latest launch had {its_keys}. Leave out --set to report on that."
            )
