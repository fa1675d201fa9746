"""The `mmt-grid` command."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mmt.errors import check_names
from mmt.support import command_line
from mmt.support.console import say

if TYPE_CHECKING:
    from grid.plan.plan import Plan

app = command_line.new_app("Run a space of experiments.")


@app.command()
def grid(
    space: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A shipped space, or a YAML file.")
    ] = None,
    data: command_line.Data = None,
    out: command_line.Out = command_line.RESULTS,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=V[,V...]", help="Replace an axis or a fixed value."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells only.")] = False,
    report_only: Annotated[bool, Option("--report-only", help="Train nothing.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Set stored results aside first.")] = False,
    rerun_changed: command_line.RerunChanged = False,
    reuse: command_line.Reuse = False,
    without_images: Annotated[
        bool,
        Option("--without-images", help="Run the other trials, though some lack their images."),
    ] = False,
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
    device: command_line.Device = "auto",
    precision: command_line.Precision = "auto",
    cpus_per_trial: Annotated[int, Option(min=1)] = 1,
    gpus_per_trial: Annotated[
        float | None, Option(min=0, max=1, help="The share of a card. Default: by its need.")
    ] = None,
    rehearse: command_line.Rehearse = True,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Draw verdicts on this metric, such as chrf or contrastive:FOLDER. The default is "
            "the space's, which is usually bleu.",
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        Option(metavar="NAME[,NAME...]", help="Also score in any metric of `mmt score`."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME[=TITLE]", help="One of the main table's. Repeatable."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--name", metavar="WORD=TEXT", help="What the report calls a system. Repeatable."),
    ] = None,
    status: Annotated[bool, Option("--status", help="Say how far it is, and stop.")] = False,
    estimate: Annotated[
        bool,
        Option("--estimate", help="Time a few updates on a worker, say hours and disk, and stop."),
    ] = False,
    ui: Annotated[bool, Option("--ui", help="Open MLflow on the results folder.")] = False,
    port: Annotated[int | None, Option(min=1, max=65535, help="For --ui. Default: 5000.")] = None,
    version: command_line.Version = False,
) -> None:
    """Run every trial of a space that is not done, and report. Run it again to resume."""
    overrides = {
        key: [value.strip() for value in values.split(",")]
        for key, values in command_line.parse_settings(settings).items()
    }
    modes = {"--dry-run": dry_run, "--report-only": report_only, "--status": status}
    modes |= {"--estimate": estimate, "--ui": ui}
    _check_flags(modes, space, rerun, port)
    if_changed = command_line.if_changed(rerun, reuse, rerun_changed)
    if (reuse or rerun_changed) and any(modes.values()):
        raise typer.BadParameter("--reuse and --rerun-changed are for a command that runs trials.")

    from grid.space import Shown, read_space
    from grid.tracking import database
    from mmt.data.readers.download import data_root
    from mmt.store.folders import Store
    from mmt.trial.spelling import check_spelling

    store, rerun = Store(out), rerun if dry_run else command_line.reruns_now(rerun, out)
    database.check_uri(tracking_uri)
    if ui or space is None:
        from grid.tracking.ui import serve

        return serve(store, tracking_uri, port or 5000, space)
    device, precision = check_names(device, precision)
    more_metrics = metrics.split(",") if metrics else []
    flags = ["--metrics", metrics] if metrics else []
    if metric:
        flags += ["--metric", metric]
    if precision != "auto":
        flags += ["--precision", precision]
    shown = Shown(_titled(names, last=True), _titled(columns), more_metrics, metric)

    def make_plan(overrides: dict[str, list[str]], data: Path | None) -> "Plan":
        found = shown.applied_to(read_space(space))  # a mistake in it shows before the slow imports
        with found.named_in_errors():
            check_spelling(found.keys_and_values(overrides))
        root = _demo_world() if found.data and not data else data_root(data)
        from grid.plan.plan import Plan
        from mmt.trial.data_folder import DataFolder

        plan = Plan(found, overrides, DataFolder(root), store, not rerun, more_metrics, flags)
        _ = plan.experiment  # which reads the data
        return plan

    if status or report_only:
        from grid.looking_back import look_back

        results = look_back(space, overrides, data, store, make_plan, shown, report_only)
        if status:
            from grid.status import status_lines

            return print("\n".join(status_lines(results)))
        from grid.summary import summarize
        from grid.tracking import Mirror

        return summarize(results, Mirror(store, tracking_uri, share_text))

    plan = make_plan(overrides, data)
    from grid import missing_images, sweep
    from grid.launch.resources import Request
    from grid.plan.afresh import afresh_warning

    request = Request(device, precision, cpus_per_trial, gpus_per_trial)
    address = None if address == "local" else address
    if not (dry_run or estimate):
        if not without_images:
            missing_images.offer_photos(plan)
        sweep.check_scoring(plan)
    sweep.warn(plan)
    if not rerun and (warning := afresh_warning(plan.results(), names_data=data is not None)):
        say(warning)
    if dry_run:
        return sweep.list_cells(plan.results())
    if estimate:
        from grid.estimate import estimate_lines

        return print("\n".join(estimate_lines(plan, request, address)))
    from grid.summary import summarize
    from grid.tracking import Mirror

    def get_ready() -> None:
        missing_images.check_images(plan, must_stop=address is not None and not without_images)
        sweep.get_ready(plan, request, rehearse, rerun)

    def get_ready_again() -> None:
        sweep.check_scoring(plan)
        get_ready()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mirror = Mirror(store, tracking_uri, share_text)
    try:
        get_ready()
        sweep.run_pending(plan, mirror, request, address, get_ready_again, if_changed)
        summarize(sweep.record_with_data(plan), mirror)
    except KeyboardInterrupt:
        say("Stopped. Run the same command again, without --rerun, to go on from its checkpoints.")
        with suppress(KeyboardInterrupt):
            mirror.sync(plan.results())
        raise typer.Exit(130) from None
    # That a setting diverges is one of the things that tuning finds out.
    ends = {(cell.status(), cell.tuning) for cell in plan.cells} - {("diverged", True)}
    if any(end != "done" for end, _ in ends):
        raise typer.Exit(1)


def _titled(given: list[str] | None, last: bool = False) -> dict[str, str]:
    """From `NAME=TEXT`. With `last`, the name may hold equals signs itself."""
    parts = (text.rpartition("=") if last else text.partition("=") for text in given or [])
    titles = {name.strip(): title.strip() for name, _, title in parts}
    if "" in titles:
        raise typer.BadParameter("Write --name as WORD=TEXT, and --column as NAME or NAME=TITLE.")
    return titles


def _check_flags(modes: dict[str, bool], space: str | None, rerun: bool, port: int | None) -> None:
    chosen = [flag for flag, is_given in modes.items() if is_given]
    if rerun and modes["--report-only"]:
        raise typer.BadParameter("--rerun with --report-only would leave nothing to report.")
    both = [*chosen, "--rerun"] if rerun else chosen
    if len(both) > 1 and {"--status", "--estimate", "--ui"} & set(chosen):
        raise typer.BadParameter(f"Give {both[0]} or {both[1]}, not both.")
    if port and not modes["--ui"]:
        raise typer.BadParameter("--port is for --ui.")
    if space is None and not modes["--ui"]:
        raise typer.BadParameter("Name a space with --space.")


def _demo_world() -> Path:
    from grid.analysis.commands import DEMO_WORLD
    from mmt.support.files import cache_folder, made_once
    from mmt.support.locks import locked
    from mmt.trial import demo

    root = cache_folder() / f"{DEMO_WORLD}-{demo.REVISION}"
    with locked(root.with_suffix(".lock")):
        return made_once(root, demo.write_world)


def main() -> None:
    command_line.run(app)
