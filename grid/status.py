"""`--status`: how far a space is, from its folders alone. It writes no result."""

from grid.analysis.procedure import Procedure
from grid.commands import launch_command
from grid.plan import Cell, Plan
from grid.report import gaps, tables
from mmt.support.console import duration
from mmt.trial.launches import running_sweeps


def status_lines(plan: Plan) -> list[str]:
    procedure = Procedure(plan)
    procedure.advance()
    states = gaps.states(plan)
    done, total = len(states.get("done", [])), len(plan.cells)
    others = [f"{len(cells):,} {state}" for state, cells in states.items() if state != "done"]
    lines = [", ".join([f"{plan.space.name}: {done:,} of {total:,} trials done", *others]) + "."]
    lines += [f"  {_reached(cell)}" for cell in states.get("running", [])]
    ids = {cell.folder.id for cell in plan.cells if cell.folder}
    sweeps = [
        each
        for each in running_sweeps(plan.store)
        if each.space == plan.space.name and ids & set(each.trials)
    ]
    if sweeps:
        left = max(each.seconds_left or 0 for each in sweeps)
        lines.append(f"About {duration(left)} left." if left else "The time left is not known yet.")
    elif states.keys() & gaps.RESUMABLE:
        lines.append(f"No sweep is running. To go on:\n  {launch_command(plan)}")
    if plan.is_adaptive and done < total < (most := procedure.trial_bounds()[1]):
        lines.append(f"Results may call for up to {most - total:,} more trials after these.")
    damage = [line for cell in states.get("damaged", []) for line in gaps.damage_of(cell)]
    return lines + tables.failures(plan.cells) + tables.waiting(plan.cells) + damage


def _reached(cell: Cell) -> str:
    assert cell.folder is not None
    share = cell.folder.read_if_whole("progress").get("share", 0)
    last = next(reversed(cell.folder.history_if_whole()), None)
    place = f"{last['stage']} epoch {last['epoch']}" if last else "starting"
    return f"{cell.folder.id}  {cell.name}: {place}" + (f", {share:.0%} trained" if share else "")
