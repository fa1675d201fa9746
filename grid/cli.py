"""The `mmt-grid` command."""

import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mmt.cli import options
from mmt.support.console import say

app = options.new_app("Run a space of experiments.")


@app.command()
def grid(
    space: Annotated[str, Option(metavar="NAME|FILE", help="A shipped space, or a YAML file.")],
    data: options.Data = None,
    out: options.Out = options.RESULTS,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=V[,V...]", help="Replace an axis or a fixed value."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells only.")] = False,
    report_only: Annotated[bool, Option("--report-only", help="Train nothing.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Set stored results aside first.")] = False,
    address: Annotated[
        str | None, Option(envvar="RAY_ADDRESS", help="A Ray cluster. Default: start a local one.")
    ] = None,
    tracking_uri: Annotated[
        str | None, Option(envvar="MLFLOW_TRACKING_URI", help="Default: SQLite in --out.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    cpus_per_trial: Annotated[int, Option(min=1)] = 1,
    gpus_per_trial: Annotated[
        float | None, Option(min=0, max=1, help="The share of a card. Default: by model size.")
    ] = None,
    rehearse: options.Rehearse = True,
    metrics: Annotated[
        str | None,
        Option(
            metavar="NAME[,NAME...]", help="Also score in chrf, sacrebleu, ter, meteor or FILE.py."
        ),
    ] = None,
) -> None:
    """Run every trial of a space that is not done, and report. Run it again to resume."""
    overrides = {
        key: [value.strip() for value in values.split(",")]
        for key, values in options.parse_settings(settings).items()
    }
    if rerun and report_only:
        raise typer.BadParameter("--rerun with --report-only would leave nothing to report.")

    from grid.space import read_space

    chosen = read_space(space)
    chosen.metrics = [*chosen.metrics, *(metrics.split(",") if metrics else [])]

    from grid import sweep, unheeded
    from grid.launch.resources import Request
    from grid.plan import Plan
    from grid.report import tables
    from grid.tracking import Mirror
    from mmt.speed.hardware import check_names
    from mmt.trial.check import overlaps
    from mmt.trial.data_folder import DataFolder
    from mmt.trial.results_folder import Store

    request = Request(*check_names(device, precision), cpus_per_trial, gpus_per_trial)
    root = _demo_world() if chosen.data and not data else options.data_root(data)
    plan = Plan(chosen, overrides, DataFolder(root), Store(out))
    pairs = dict.fromkeys(cell.config.system.pair for cell in plan.cells)
    warnings = [f"{pair}: {line}" for pair in pairs for line in overlaps(plan.data.splits(pair))]
    for line in warnings + unheeded.warnings(plan) + tables.waiting(plan.cells):
        say(line)
    if dry_run:
        return sweep.list_cells(plan)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mirror = Mirror(plan, tracking_uri)
    try:
        sweep.check_scoring(plan)
        if rehearse and not report_only:
            sweep.rehearse(plan, request, rerun)
        if rerun:
            sweep.set_aside(plan)
        if not report_only:
            sweep.run_pending(plan, mirror, request, None if address == "local" else address)
        sweep.summarize(plan, mirror)
    except KeyboardInterrupt:
        say("Stopped. Run the same command again, without --rerun, to go on from the last epoch.")
        raise typer.Exit(130) from None
    # That a setting diverges is one of the things that tuning finds out.
    ends = {(cell.status(), cell.tuning) for cell in plan.cells} - {("diverged", True)}
    if not report_only and any(status != "done" for status, _ in ends):
        raise typer.Exit(1)


def _demo_world() -> Path:
    from mmt.support.files import cache_folder
    from mmt.support.locks import locked
    from mmt.trial import demo

    root = cache_folder() / f"demo-world-{demo.REVISION}"
    with locked(root.with_suffix(".lock")):
        return root if root.exists() else demo.write_world(root)


def main() -> None:
    options.run(app)
