"""One invocation of the grid: run what is not done, then summarise everything."""

from grid import summary
from grid.attribution import attribute
from grid.background import repeating
from grid.mirror import Mirror
from grid.plan import Plan
from grid.progress import Progress
from grid.resources import Request
from grid.systems import gather
from grid.tabulation import Table
from mmt.console import say
from mmt.files import write_text

POLL_SECONDS = 2


def list_cells(plan: Plan) -> None:
    rows = [[cell.folder and cell.folder.id, cell.status(), cell.name] for cell in plan.cells]
    print(Table(["id", "status", "cell"], rows).text())
    say(f"{len(rows):,} cells, {sum(row[1] == 'done' for row in rows):,} done.")


def run_pending(plan: Plan, mirror: Mirror, request: Request, address: str | None) -> None:
    cells = [cell for cell in plan.cells if cell.status() in ("pending", "failed")]
    say(f"{plan.space.name}: {len(plan.cells):,} cells, {len(cells):,} to run.")
    if not cells:
        return
    from grid.launch import launch

    for folder in (cell.folder for cell in cells if cell.folder):
        folder.remove("failure")
        folder.remove("progress")
    progress = Progress(cells)
    with repeating(progress.show, POLL_SECONDS), repeating(mirror.sync, POLL_SECONDS):
        launch(plan, cells, request, address)
    progress.show()


def summarize(plan: Plan, mirror: Mirror) -> None:
    from grid.report import write_report

    folder, systems = plan.store.space(plan.space.name), gather(plan)
    write_text(folder / "results.csv", summary.trials(plan).csv())
    findings = attribute(plan, systems)
    report = write_report(plan, list(systems.values()), findings)
    mirror.sync()
    mirror.attach_report(folder)
    paragraphs = [
        plan.space.description.strip(),
        summary.scores(plan, list(systems.values())).text(),
        "\n".join(summary.verdicts(findings)),
        f"Report: {report}\nTrials: {folder / 'results.csv'}\n{mirror.directions()}",
    ]
    print("\n\n".join(filter(None, paragraphs)), flush=True)
    for line in summary.failures(plan.cells) + summary.waiting(plan.cells):
        say(line)
