"""Warns of a command that starts an experiment afresh, where the user probably meant to add to it.

A command takes nothing over from the last launch of its space. So somebody who returns after a week
with one new `--set`, and forgets the others or `--data`, would train every trial again.

A *space* is an experiment's YAML file, and a *launch* is the record of one run of it, with the
settings (or *keys*) that `--set` gave. `grid/cli.py` prints the warning before anything trains.
"""

from dataclasses import replace

from grid.analysis.commands import launch_command
from grid.analysis.experiment import Experiment
from grid.plan.plan import Plan
from mmt.store.launches import Launch, recorded_launches, set_flags
from mmt.store.records import Status
from mmt.support.console import counted


def afresh_warning(plan: Plan, names_data: bool) -> str | None:
    """Return a warning if the command leaves out keys or data that the last launch's trials had.

    `names_data` says whether the user gave a data folder. Another folder, or another value for a
    key, is a choice that the user made, and is not warned of. Return None in that case, and also if
    the command resumes an earlier launch, has nothing to run, or leaves no finished trial out.
    """
    experiment = plan.experiment
    launches = recorded_launches(plan.store, plan.space.name)
    if not launches or any(_resumes(experiment, launch) for launch in launches):
        return None
    last = launches[0]
    if names_data and _has_other_data(experiment, last):
        return None
    left_out = _flags_left_out(experiment, last)
    if not left_out:
        return None

    cells = plan.results().cells
    to_run = [cell for cell in cells if cell.status().can_run]
    finished = {trial for trial in last.ids if plan.store.trial(trial).status() == Status.DONE}
    left_behind = finished - {cell.id for cell in cells}
    if not to_run or not left_behind:
        return None

    added_to_last = replace(
        experiment,
        overrides=last.overrides | experiment.overrides,
        data=last.data if _has_other_data(experiment, last) else experiment.data,
    )
    return (
        f"Warning: this command does not add to the last launch of {experiment.space.name} "
        f"({last.date[:10]}), which also had {left_out}. It has "
        f"{counted(len(to_run), 'trial')} to run, and leaves out {len(left_behind):,} of the "
        f"{len(finished):,} that are done. Those are kept. To add to them instead, run:\n"
        f"  {launch_command(added_to_last)}"
    )


def _resumes(experiment: Experiment, launch: Launch) -> bool:
    """Say whether the command has the same keys and data as an earlier launch."""
    return launch.overrides == experiment.overrides and not _has_other_data(experiment, launch)


def _has_other_data(experiment: Experiment, launch: Launch) -> bool:
    """Say whether the command reads other text than a launch did, from another folder.

    The hashes of the text are compared, so that a data folder which was only moved is the same.
    """
    if experiment.data == launch.data:
        return False
    shared_pairs = experiment.digests.keys() & launch.digests.keys()
    if not shared_pairs:
        return True
    return any(experiment.digests[pair] != launch.digests[pair] for pair in shared_pairs)


def _flags_left_out(experiment: Experiment, last: Launch) -> str:
    """Return the last launch's `--set` and `--data` flags that the command lacks, as typed."""
    dropped = {
        key: last.overrides[key] for key in last.overrides if key not in experiment.overrides
    }
    flags = [set_flags(dropped)] if dropped else []
    if _has_other_data(experiment, last):
        flags.append(f"--data {last.data}")
    return " ".join(flags)
