"""The `mmt-grid` command: it checks its flags, and then runs, lists or reports on a space.

Torch, Ray and MLflow each take seconds to import. So each step imports what it needs when it is
reached, and `--help` or a mistyped flag is answered at once.

A *space* is a YAML file that lists the systems and seeds of an experiment. A *trial* trains one
system with one seed, and a *cell* is a trial that the space asks for, whether or not it has run. A
*plan* has read the space and the data, and so knows each cell's trial. The *mirror* copies the
results into MLflow. A *sweep* runs the plan's trials, after it has extracted from the photos any
image features that they lack.
"""

import signal
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mmt.errors import check_names
from mmt.support import command_line
from mmt.support.console import say

if TYPE_CHECKING:
    from grid.design import Cell
    from grid.launch.resources import Request
    from grid.plan.invocation import Invocation
    from grid.plan.plan import Plan
    from grid.tracking import Mirror

DEFAULT_UI_PORT = 5000
INTERRUPTED = 130  # the exit status that shells give to a command stopped by Ctrl-C
SOLITARY_MODES = ("--status", "--estimate", "--ui")  # go with no other mode, nor with --rerun

app = command_line.new_app("Run a space of experiments.")


@dataclass(frozen=True)
class RunOptions:
    """The flags that say where and how the trials run. They do not decide which trials do."""

    request: "Request"  # what each trial asks of the hardware
    address: str | None  # of a Ray cluster, or None to start one on this machine
    if_changed: command_line.IfChanged
    rerun: bool
    rehearse: bool
    without_images: bool


@app.command()
def grid(
    space: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="The experiment: a shipped space's name, or a YAML file."),
    ] = None,
    data: command_line.Data = None,
    out: command_line.Out = command_line.RESULTS,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=V[,V...]",
            help="Give a key these values, in place of the space's. May be repeated.",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the trials, and run none.")] = False,
    report_only: Annotated[
        bool, Option("--report-only", help="Report on the stored trials, and train nothing.")
    ] = False,
    rerun: Annotated[
        bool, Option("--rerun", help="Set the stored results aside, and run every trial again.")
    ] = False,
    rerun_changed: command_line.RerunChanged = False,
    reuse: command_line.Reuse = False,
    without_images: Annotated[
        bool,
        Option("--without-images", help="If some trials lack their images, run the others."),
    ] = False,
    address: Annotated[
        str | None,
        Option(
            envvar="RAY_ADDRESS",
            help="The address of a Ray cluster, or slurm. By default the trials run here.",
        ),
    ] = None,
    tracking_uri: Annotated[
        str | None,
        Option(
            envvar="MLFLOW_TRACKING_URI",
            help="Where MLflow keeps the runs. The default is a SQLite file in --out.",
        ),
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
    cpus_per_trial: Annotated[int, Option(min=1, help="The cores that each trial gets.")] = 1,
    gpus_per_trial: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The share of a GPU that each trial gets. By default it follows the trial's size.",
        ),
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
        Option(metavar="NAME[,NAME...]", help="Also score in these metrics of `mmt score`."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="NAME[=TITLE]",
            help="Choose a column for the report's main table. May be repeated.",
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option(
            "--name",
            metavar="WORD=TEXT",
            help="Show TEXT in place of this word of a system's name. May be repeated.",
        ),
    ] = None,
    status: Annotated[
        bool, Option("--status", help="Say how many trials are done, and run none.")
    ] = False,
    estimate: Annotated[
        bool,
        Option("--estimate", help="Time a few updates, and say what hours and disk the run needs."),
    ] = False,
    ui: Annotated[bool, Option("--ui", help="Open MLflow on the results folder.")] = False,
    port: Annotated[
        int | None,
        Option(min=1, max=65535, help=f"The port for --ui. The default is {DEFAULT_UI_PORT}."),
    ] = None,
    version: command_line.Version = False,
) -> None:
    """Run every trial of a space that is not done, and report. Run it again to resume."""
    overrides = _overrides(settings)
    given_modes = {
        "--dry-run": dry_run,
        "--report-only": report_only,
        "--status": status,
        "--estimate": estimate,
        "--ui": ui,
    }
    modes = [flag for flag, is_given in given_modes.items() if is_given]
    _check_modes(modes, space, rerun, port)
    if_changed = command_line.if_changed(rerun, reuse, rerun_changed)
    if modes and (reuse or rerun_changed):
        raise typer.BadParameter("--reuse and --rerun-changed are for a command that runs trials.")

    from grid.plan.invocation import Invocation
    from grid.report_choices import ReportChoices
    from grid.tracking import Mirror, database
    from mmt.store.folders import Store

    store = Store(out)
    if not dry_run:
        rerun = command_line.reruns_now(rerun, out)
    database.check_uri(tracking_uri)
    if ui or space is None:
        from grid.tracking.ui import serve

        serve(store, tracking_uri, port or DEFAULT_UI_PORT, space)
        return

    device, precision = check_names(device, precision)
    further_metrics = metrics.split(",") if metrics else []
    shown = ReportChoices(_display_names(names), _column_titles(columns), further_metrics, metric)
    flags = _resuming_flags(metrics, metric, precision)
    invocation = Invocation(space, overrides, data, store, shown, flags, rerun)
    if status:
        _print_status(invocation)
        return
    if report_only:
        _report(invocation, Mirror(store, tracking_uri, share_text))
        return

    plan = invocation.make_plan()
    from grid.launch.resources import Request

    options = RunOptions(
        request=Request(device, precision, cpus_per_trial, gpus_per_trial),
        address=None if address == "local" else address,
        if_changed=if_changed,
        rerun=rerun,
        rehearse=rehearse,
        without_images=without_images,
    )
    if dry_run:
        _print_cells(invocation, plan)
    elif estimate:
        _print_estimate(invocation, plan, options)
    else:
        _run(invocation, plan, options, Mirror(store, tracking_uri, share_text))


def _overrides(settings: list[str] | None) -> dict[str, list[str]]:
    """Turn each `--set KEY=A,B` into a key and its list of values."""
    overrides = {}
    for key, values in command_line.parse_settings(settings).items():
        overrides[key] = [value.strip() for value in values.split(",")]
    return overrides


def _check_modes(modes: list[str], space: str | None, rerun: bool, port: int | None) -> None:
    """Refuse flags that do not go together. A *mode* is a flag that replaces running the trials."""
    if rerun and "--report-only" in modes:
        raise typer.BadParameter("--rerun with --report-only would leave nothing to report.")
    flags = [*modes, "--rerun"] if rerun else modes
    if len(flags) > 1 and any(mode in SOLITARY_MODES for mode in modes):
        raise typer.BadParameter(f"Give {flags[0]} or {flags[1]}, not both.")
    if port and "--ui" not in modes:
        raise typer.BadParameter("--port is for --ui.")
    if space is None and "--ui" not in modes:
        raise typer.BadParameter("Name a space with --space.")


def _display_names(entries: list[str] | None) -> dict[str, str]:
    """Read each `--name WORD=TEXT`. The word may hold an equals sign, as `dropout=0.1` does."""
    names = {}
    for assignment in entries or []:
        word, _, text = assignment.rpartition("=")
        names[word.strip()] = text.strip()
    if "" in names:
        raise typer.BadParameter("Write --name as WORD=TEXT.")
    return names


def _column_titles(entries: list[str] | None) -> dict[str, str]:
    """Read each `--column NAME=TITLE`. A column with no title gets an empty one."""
    titles = {}
    for assignment in entries or []:
        name, _, title = assignment.partition("=")
        titles[name.strip()] = title.strip()
    if "" in titles:
        raise typer.BadParameter("Write --column as NAME or NAME=TITLE.")
    return titles


def _resuming_flags(metrics: str | None, metric: str | None, precision: str) -> list[str]:
    """Return the flags that a later command must repeat, besides the space, its keys and data.

    They are recorded with the results, so that a report can print the command that resumes them.
    """
    flags = []
    if metrics:
        flags += ["--metrics", metrics]
    if metric:
        flags += ["--metric", metric]
    if precision != "auto":
        flags += ["--precision", precision]
    return flags


def _print_status(invocation: "Invocation") -> None:
    """Do `--status`: say how many of the space's trials are done, and which are running."""
    from grid.looking_back import results_for_status
    from grid.status import status_lines

    print("\n".join(status_lines(results_for_status(invocation))))


def _report(invocation: "Invocation", mirror: "Mirror") -> None:
    """Do `--report-only`: write the report from the stored trials, and train nothing."""
    from grid.looking_back import results_for_report
    from grid.summary import summarize

    summarize(results_for_report(invocation), mirror)


def _warn(invocation: "Invocation", plan: "Plan") -> None:
    """Print the plan's warnings, so that the user can stop before anything is trained.

    One of them says that the command will train everything afresh. That one is left out with
    `--rerun`, where the user has asked for just that.
    """
    from grid import sweep
    from grid.plan.afresh import afresh_warning

    sweep.warn(plan)
    if invocation.rerun:
        return
    warning = afresh_warning(plan, names_data=invocation.data is not None)
    if warning:
        say(warning)


def _print_cells(invocation: "Invocation", plan: "Plan") -> None:
    """Do `--dry-run`: give the warnings of a real run, and list the cells with their status."""
    from grid.status import list_cells

    _warn(invocation, plan)
    list_cells(plan.results())


def _print_estimate(invocation: "Invocation", plan: "Plan", options: RunOptions) -> None:
    """Do `--estimate`: give the warnings of a real run, and say what time and disk it needs."""
    from grid.estimate import estimate_lines

    _warn(invocation, plan)
    print("\n".join(estimate_lines(plan, options.request, options.address)))


def _run(invocation: "Invocation", plan: "Plan", options: RunOptions, mirror: "Mirror") -> None:
    """Check the plan, run its trials, and report.

    The exit status is 1 if any cell did not end well, and 130 if the user stopped the command.
    """
    from grid import missing_images, sweep
    from grid.plan.checks import check_scoring
    from grid.summary import summarize

    if not options.without_images:
        missing_images.offer_photos(plan)  # asks whether to download Multi30k's, if they are absent
    check_scoring(plan)
    _warn(invocation, plan)

    def after_extraction() -> None:
        """Check the plan again, now that the trials which lacked image features have them."""
        check_scoring(plan)
        _check_and_set_aside(plan, options)

    # Slurm stops a job with SIGTERM, which should end the sweep as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _check_and_set_aside(plan, options)
        sweep.run_pending(
            plan, mirror, options.request, options.address, after_extraction, options.if_changed
        )
        # The record also keeps what a later report could otherwise get only from the data.
        summarize(sweep.record_with_data(plan), mirror)
    except KeyboardInterrupt:
        say("Stopped. Run the same command again, without --rerun, to go on from its checkpoints.")
        with suppress(KeyboardInterrupt):
            mirror.sync(plan.results())
        raise typer.Exit(INTERRUPTED) from None
    if not all(_ended_well(cell) for cell in plan.cells):
        raise typer.Exit(1)


def _check_and_set_aside(plan: "Plan", options: RunOptions) -> None:
    """Check the trials that are about to run, and only then set any stored results aside.

    In that order, a `--rerun` that is refused leaves the earlier results where they were. This is
    called again after features are extracted, since only then are the waiting trials' ids known.
    """
    from grid import missing_images, sweep
    from grid.plan.checks import check_trials

    is_on_cluster = options.address is not None
    missing_images.check_images(plan, must_stop=is_on_cluster and not options.without_images)
    check_trials(plan, options.rerun, options.rehearse, options.request.precision)
    if options.rerun:
        sweep.set_aside_stored(plan)


def _ended_well(cell: "Cell") -> bool:
    """Say whether a cell's trial is done, or diverged while it was trying a setting for tuning.

    The second case is no failure, since tuning is there to find the settings that do not work.
    """
    from mmt.store.records import Status

    status = cell.status()
    return status == Status.DONE or (cell.tuning and status == Status.DIVERGED)


def main() -> None:
    """Run the command. This is the entry point of `mmt-grid` and of `grid/run.py`."""
    command_line.run(app)
