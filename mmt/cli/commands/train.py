import json
from typing import Annotated

import typer

from mmt.cli import options
from mmt.errors import InputError
from mmt.support.console import say


def train(
    data: options.Data = None,
    out: options.Out = options.RESULTS,
    settings: options.Settings = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Describe the trial only.")] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Set a stored result aside.")] = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads.")] = None,
    rehearse: options.Rehearse = True,
) -> None:
    """Run one trial, with no Ray and no MLflow. Run it again to resume."""
    given = options.parse_settings(settings)

    from mmt.audit_keys import AuditConfig
    from mmt.resolve import resolve, unheeded
    from mmt.speed.hardware import prepare
    from mmt.trial.data_folder import DataFolder
    from mmt.trial.inputs import describe_inputs
    from mmt.trial.results_folder import Store
    from mmt.trial.run import outline, run_trial
    from mmt.trial.size import too_large

    config = resolve(given)
    if isinstance(config, AuditConfig):
        raise InputError("An audit trains nothing. Run it as `mmt audit SYSTEM`.")
    for line in unheeded(given, config):
        say(line)
    folder = DataFolder(options.data_root(data))
    for line in describe_inputs(config, folder):
        say(line)
    if dry_run:
        if lack := folder.lack(config):
            say(str(lack))
        result = outline(config, folder)
        if cause := too_large(result["parameters"]):
            say(cause)
    else:
        hardware = prepare(device, precision, threads)
        rerun = options.reruns_now(rerun, out)
        result = run_trial(config, folder, Store(out), hardware, rerun, rehearse)
    print(json.dumps(result, indent=1))
    if result.get("status") == "diverged":
        raise typer.Exit(1)
