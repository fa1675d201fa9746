"""The `mmt-grid` command."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mmt.cli import options
from mmt.support.console import say

if TYPE_CHECKING:
    from grid.plan import Plan
    from mmt.trial.results_folder import Store

app = options.new_app("Run a space of experiments.")


@app.command()
def grid(
    space: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A shipped space, or a YAML file.")
    ] = None,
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
        str | None,
        Option(envvar="RAY_ADDRESS", help="A Ray cluster, or slurm. Default: start a local one."),
    ] = None,
    tracking_uri: Annotated[
        str | None, Option(envvar="MLFLOW_TRACKING_URI", help="Default: SQLite in --out.")
    ] = None,
    share_text: Annotated[
        bool,
        Option(
            "--share-text",
            envvar="MMT_SHARE_TEXT",
            help="Also send an MLflow server the held-out text, translations and some photos.",
        ),
    ] = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    cpus_per_trial: Annotated[int, Option(min=1)] = 1,
    gpus_per_trial: Annotated[
        float | None, Option(min=0, max=1, help="The share of a card. Default: by its need.")
    ] = None,
    rehearse: options.Rehearse = True,
    metrics: Annotated[
        str | None,
        Option(metavar="NAME[,NAME...]", help="Also score in any metric of `mmt score`."),
    ] = None,
    status: Annotated[bool, Option("--status", help="Say how far it is, and stop.")] = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Time a few updates, say hours and disk, and stop.")
    ] = False,
    ui: Annotated[bool, Option("--ui", help="Open MLflow on the results folder.")] = False,
    port: Annotated[int | None, Option(min=1, max=65535, help="For --ui. Default: 5000.")] = None,
) -> None:
    """Run every trial of a space that is not done, and report. Run it again to resume."""
    overrides = {
        key: [value.strip() for value in values.split(",")]
        for key, values in options.parse_settings(settings).items()
    }
    modes = {"--dry-run": dry_run, "--report-only": report_only, "--status": status}
    _check_flags(modes | {"--estimate": estimate, "--ui": ui}, space, rerun, port)

    from mmt.trial.results_folder import Store

    store, rerun = Store(out), rerun if dry_run else options.reruns_now(rerun, out)
    if space and not (ui or report_only or status):
        from grid.space import read_space

        read_space(space)  # a mistake in it shows before the slow imports

    from grid import sweep
    from grid.launch.resources import Request
    from grid.records.finding import find_plan
    from grid.records.superseded import superseded
    from grid.tracking import Mirror, database
    from mmt.speed.hardware import check_names

    database.check_uri(tracking_uri)
    if ui or space is None:
        from grid.tracking.ui import serve

        return serve(store, tracking_uri, port or 5000, space)
    request = Request(*check_names(device, precision), cpus_per_trial, gpus_per_trial)
    flags = ["--metrics", metrics] if metrics else []
    flags += ["--precision", request.precision] * (request.precision != "auto")

    def live(overrides: dict[str, list[str]], data: Path | None) -> "Plan":
        plan = _plan(space, overrides, data, store, metrics, recall=not rerun)
        if report_only and (earlier := superseded(plan)) and not earlier.are_replaced:
            say(f"This report has {earlier}. Running the space trains today's form.")
            plan = _plan(space, overrides | earlier.overrides, data, store, metrics, recall=True)
        plan.flags = flags
        if not (dry_run or status or estimate):
            sweep.check_scoring(plan)
        return plan

    looks_back = report_only or status
    plan = find_plan(space, overrides, data, store, live) if looks_back else live(overrides, data)
    if status:
        from grid.status import status_lines

        return print("\n".join(status_lines(plan)))
    sweep.warn(plan, metrics)
    if dry_run:
        return sweep.list_cells(plan)
    address = None if address == "local" else address
    if estimate:
        from grid.estimate import estimate_lines

        return print("\n".join(estimate_lines(plan, request, address)))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mirror = Mirror(plan, tracking_uri, share_text)

    def get_ready() -> None:
        sweep.fetch_models(plan, rerun)
        sweep.check_cells(plan)
        if rehearse:
            sweep.rehearse(plan, request, rerun)
        if rerun:
            sweep.set_aside(plan)

    def with_features() -> None:
        sweep.check_scoring(plan)
        get_ready()

    try:
        if not report_only:
            get_ready()
            sweep.run_pending(plan, mirror, request, address, with_features)
        sweep.summarize(plan, mirror)
    except KeyboardInterrupt:
        say("Stopped. Run the same command again, without --rerun, to go on from its checkpoints.")
        with suppress(KeyboardInterrupt):
            mirror.sync()
        raise typer.Exit(130) from None
    # That a setting diverges is one of the things that tuning finds out.
    ends = {(cell.status(), cell.tuning) for cell in plan.cells} - {("diverged", True)}
    if not report_only and any(end != "done" for end, _ in ends):
        raise typer.Exit(1)


def _check_flags(modes: dict[str, bool], space: str | None, rerun: bool, port: int | None) -> None:
    chosen = [flag for flag, is_given in modes.items() if is_given]
    if rerun and modes["--report-only"]:
        raise typer.BadParameter("--rerun with --report-only would leave nothing to report.")
    if {"--status", "--estimate", "--ui"} & {*chosen} and len(
        both := chosen + ["--rerun"] * rerun
    ) > 1:
        raise typer.BadParameter(f"Give {both[0]} or {both[1]}, not both.")
    if port and not modes["--ui"]:
        raise typer.BadParameter("--port is for --ui.")
    if space is None and not modes["--ui"]:
        raise typer.BadParameter("Name a space with --space.")


def _plan(
    name: str,
    overrides: dict[str, list[str]],
    data: Path | None,
    store: "Store",
    metrics: str | None,
    recall: bool,
) -> "Plan":
    from grid.plan import Plan
    from grid.space import read_space
    from mmt.trial.data_folder import DataFolder

    space = read_space(name)
    space.metrics = [*space.metrics, *(metrics.split(",") if metrics else [])]
    root = _demo_world() if space.data and not data else options.data_root(data)
    plan = Plan(space, overrides, DataFolder(root), store, recall=recall)
    _ = plan.cells  # which reads the data
    return plan


def _demo_world() -> Path:
    from grid.commands import DEMO_WORLD
    from mmt.support.files import cache_folder, made_once
    from mmt.support.locks import locked
    from mmt.trial import demo

    root = cache_folder() / f"{DEMO_WORLD}-{demo.REVISION}"
    with locked(root.with_suffix(".lock")):
        return made_once(root, demo.write_world)


def main() -> None:
    options.run(app)
