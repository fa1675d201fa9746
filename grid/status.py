"""Says how far a space is, for `--status` and `--dry-run`. It reads folders, and writes nothing.

A *space* is an experiment's YAML file, and a *sweep* is a command that is running its trials. A
*cell* is one system with one seed, and has one trial. A space with *looks* adds seeds until its
results are conclusive, so its final number of trials is known only within bounds.
"""

from collections.abc import Mapping

from grid.analysis.commands import launch_command
from grid.analysis.results import Results
from grid.design import Cell
from grid.report import gaps
from mmt.store.launches import running_sweeps
from mmt.store.records import Status
from mmt.support.console import duration, say
from mmt.support.table import Table

States = Mapping[Status, list[Cell]]  # the cells that have each status


def list_cells(results: Results) -> None:
    """Print each cell with its status, the keys that all share, and the size of the space.

    This is the output of `--dry-run`.
    """
    rows = [{"id": cell.id, "status": cell.status(), "cell": cell.name} for cell in results.cells]
    print(Table.of(rows).text())

    experiment = results.experiment
    fixed = []
    for key, own_values in experiment.space.fixed.items():
        values = experiment.overrides.get(key, own_values)
        fixed.append(f"{key}={','.join(values)}")
    if fixed:
        say("The space fixes " + " ".join(fixed))

    done = sum(row["status"] == Status.DONE for row in rows)
    say(f"{len(rows):,} cells, {done:,} done.")
    if experiment.design.looks:
        least, most = results.trial_bounds()
        say(f"Results decide which cells follow: at least {least:,} trials, at most {most:,}.")


def status_lines(results: Results) -> list[str]:
    """Return what `--status` prints: the counts, each running trial, what is left, and faults."""
    states = gaps.states(results)
    lines = [_counts(results, states)]
    lines += [f"  {_progress_of(cell)}" for cell in states.get(Status.RUNNING, [])]
    lines += _time_left_or_next_step(results, states)
    lines += _possible_further_trials(results, states)
    lines += gaps.failures(results.cells)
    lines += gaps.waiting(results.cells)
    lines += gaps.damage(states.get(Status.DAMAGED, []))
    return lines


def _counts(results: Results, states: States) -> str:
    """Return a line such as `demo: 3 of 8 trials done, 2 running, 3 not started.`"""
    done = len(states.get(Status.DONE, []))
    parts = [f"{results.experiment.space.name}: {done:,} of {len(results.cells):,} trials done"]
    for state, cells in states.items():
        if state != Status.DONE:
            parts.append(f"{len(cells):,} {gaps.word(state)}")
    return ", ".join(parts) + "."


def _progress_of(cell: Cell) -> str:
    """Return a line that says which stage and epoch a running cell has reached."""
    assert cell.folder is not None
    history = cell.folder.history_if_whole()
    reached = f"{history[-1]['stage']} epoch {history[-1]['epoch']}" if history else "starting"
    line = f"{cell.folder.id}  {cell.name}: {reached}"
    share = cell.folder.read_if_whole("progress").get("share", 0)
    return f"{line}, {share:.0%} trained" if share else line


def _time_left_or_next_step(results: Results, states: States) -> list[str]:
    """Give the time left if a sweep is running these trials, or else the command that resumes.

    Return no line if nothing runs and no trial is left to resume.
    """
    experiment = results.experiment
    ids = {cell.id for cell in results.cells}
    sweeps = [
        sweep
        for sweep in running_sweeps(experiment.store)
        if sweep.space == experiment.space.name and ids.intersection(sweep.trials)
    ]
    if sweeps:
        seconds = max(sweep.seconds_left or 0 for sweep in sweeps)
        return [
            f"About {duration(seconds)} left." if seconds else "The time left is not known yet."
        ]
    if any(state in gaps.RESUMABLE for state in states):
        return [f"No sweep is running. To go on:\n  {launch_command(experiment)}"]
    return []


def _possible_further_trials(results: Results, states: States) -> list[str]:
    """Say how many more trials an unfinished space with looks may come to."""
    known = len(results.cells)
    is_finished = len(states.get(Status.DONE, [])) == known
    if is_finished or not results.experiment.design.looks:
        return []
    _, most = results.trial_bounds()
    if most <= known:
        return []
    return [f"Results may call for up to {most - known:,} more trials after these."]
