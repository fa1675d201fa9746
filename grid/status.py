"""`--status`: how far a space is, from its folders alone. It writes no result."""

from grid.analysis.commands import launch_command
from grid.analysis.results import Results
from grid.design import Cell
from grid.report import gaps
from mmt.store.launches import running_sweeps
from mmt.store.records import Status
from mmt.support.console import duration


def status_lines(results: Results) -> list[str]:
    experiment, states = results.experiment, gaps.states(results)
    name, done, total = experiment.space.name, len(states.get(Status.DONE, [])), len(results.cells)
    others = [
        f"{len(in_state):,} {gaps.word(state)}"
        for state, in_state in states.items()
        if state != Status.DONE
    ]
    lines = [", ".join([f"{name}: {done:,} of {total:,} trials done", *others]) + "."]
    lines += [f"  {_reached(cell)}" for cell in states.get(Status.RUNNING, [])]
    ids = {cell.id for cell in results.cells}
    sweeps = [
        s for s in running_sweeps(experiment.store) if s.space == name and ids & set(s.trials)
    ]
    if sweeps:
        left = max(sweep.seconds_left or 0 for sweep in sweeps)
        lines.append(f"About {duration(left)} left." if left else "The time left is not known yet.")
    elif states.keys() & gaps.RESUMABLE:
        lines.append(f"No sweep is running. To go on:\n  {launch_command(experiment)}")
    if experiment.design.looks and done < total < (most := results.trial_bounds()[1]):
        lines.append(f"Results may call for up to {most - total:,} more trials after these.")
    damage = gaps.damage(states.get(Status.DAMAGED, []))
    return lines + gaps.failures(results.cells) + gaps.waiting(results.cells) + damage


def _reached(cell: Cell) -> str:
    assert cell.folder is not None
    share = cell.folder.read_if_whole("progress").get("share", 0)
    last = next(reversed(cell.folder.history_if_whole()), None)
    place = f"{last['stage']} epoch {last['epoch']}" if last else "starting"
    return f"{cell.folder.id}  {cell.name}: {place}" + (f", {share:.0%} trained" if share else "")
