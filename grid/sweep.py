"""One invocation of the grid: run what is not done, then summarise everything."""

from grid.analysis.attribution import attribute
from grid.analysis.seed_groups import gather
from grid.launch.background import repeating
from grid.launch.progress import Progress
from grid.launch.resources import Request
from grid.plan import Plan
from grid.report import tables
from grid.report.formats import Table
from grid.tracking import Mirror
from mmt.errors import InputError
from mmt.plugins.blame import PlugInError
from mmt.speed.hardware import choose
from mmt.support.console import say
from mmt.support.files import write_text
from mmt.trial.rehearsal import rehearse_each

POLL_SECONDS = 2


def list_cells(plan: Plan) -> None:
    rows = [[cell.folder and cell.folder.id, cell.status(), cell.name] for cell in plan.cells]
    print(Table(["id", "status", "cell"], rows).text())
    say(f"{len(rows):,} cells, {sum(row[1] == 'done' for row in rows):,} done.")


def rehearse(plan: Plan, request: Request, rerun: bool) -> None:
    """On this machine's CPU, since the driver should hold no card."""
    wanted = ("pending", "failed", *("done", "diverged") * rerun)
    configs = [c.config for c in plan.cells if c.config.plug_ins and c.status() in wanted]
    try:
        rehearse_each(configs, plan.data, plan.store.retrievers, choose("cpu", request.precision))
    except PlugInError as error:
        raise InputError(f"{error}\nNothing was started. --no-rehearse skips this check.") from None


def run_pending(plan: Plan, mirror: Mirror, request: Request, address: str | None) -> None:
    cells = [cell for cell in plan.cells if cell.status() in ("pending", "failed")]
    say(f"{plan.space.name}: {len(plan.cells):,} cells, {len(cells):,} to run.")
    if not cells:
        return
    from grid.launch.scheduler import launch

    for folder in (cell.folder for cell in cells if cell.folder):
        folder.remove("failure")
        folder.remove("progress")
    progress = Progress(cells)
    with repeating(progress.show, POLL_SECONDS), repeating(mirror.sync, POLL_SECONDS):
        launch(plan, cells, request, address)
    progress.show()


def summarize(plan: Plan, mirror: Mirror) -> None:
    from grid.report.html import write_report

    folder, systems = plan.store.space(plan.space.name), gather(plan)
    write_text(folder / "results.csv", tables.trials(plan).csv())
    findings = attribute(plan, systems)
    report = write_report(plan, list(systems.values()), findings)
    mirror.sync()
    mirror.attach_report(folder)
    paragraphs = [
        plan.space.description.strip(),
        tables.scores(plan, list(systems.values())).text(),
        "\n".join(tables.verdicts(findings)),
        f"Report: {report}\nTrials: {folder / 'results.csv'}\n{mirror.directions()}",
    ]
    print("\n\n".join(filter(None, paragraphs)), flush=True)
    for line in tables.failures(plan.cells) + tables.waiting(plan.cells):
        say(line)
