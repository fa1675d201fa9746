"""`mmt train`, which runs one trial, and `mmt check`, which looks over its data beforehand.

A *trial* is one training run with its scoring, and *keys* are its settings. Both commands refuse a
mistyped key or folder first, and only then import torch, which takes seconds.
"""

import json
from typing import Annotated

import typer

from mmt.data.readers.download import check_data, data_root
from mmt.support import command_line
from mmt.support.console import say
from mmt.trial.spelling import check_spelling

DryRun = Annotated[bool, typer.Option("--dry-run", help="Describe the trial, and do not run it.")]
Rerun = Annotated[bool, typer.Option("--rerun", help="Set any stored work aside, and start again.")]
Threads = Annotated[int | None, typer.Option(min=1, help="The number of CPU threads to use.")]


def train(
    data: command_line.Data = None,
    out: command_line.Out = command_line.RESULTS,
    settings: command_line.Settings = None,
    dry_run: DryRun = False,
    rerun: Rerun = False,
    rerun_changed: command_line.RerunChanged = False,
    reuse: command_line.Reuse = False,
    device: command_line.Device = "auto",
    precision: command_line.Precision = "auto",
    threads: Threads = None,
    rehearse: command_line.Rehearse = True,
) -> None:
    """Run one trial, with no Ray and no MLflow. Run the command again to resume it."""
    if_changed = command_line.if_changed(rerun, reuse, rerun_changed)
    given_keys = command_line.parse_settings(settings)
    check_data(data)
    check_spelling(given_keys.items())

    from mmt.speed.hardware import prepare
    from mmt.store.folders import Store
    from mmt.trial.build import too_large
    from mmt.trial.kinds import trial_to_train
    from mmt.trial.run import run_trial

    trial = trial_to_train(given_keys, lambda: data_root(data))
    if dry_run:
        result = trial.outline()
        if lack := trial.inputs.missing_features:
            say(str(lack))
        if cause := too_large(result.get("parameters", 0)):
            say(cause)
    else:
        hardware = prepare(device, precision, threads)
        rerun = command_line.reruns_now(rerun, out)
        result = run_trial(
            trial.config, trial.data, Store(out), hardware, rerun, rehearse, if_changed=if_changed
        )
    print(json.dumps(result, indent=1))
    if result.get("status") == "diverged":
        raise typer.Exit(1)


def check(data: command_line.Data = None, settings: command_line.Settings = None) -> None:
    """Show what a data folder holds, and everything that is wrong with it.

    A plug-in or a trainer that --set names is also tried on a few sentences.
    """
    given_keys = command_line.parse_settings(settings)
    check_data(data)
    check_spelling(given_keys.items())

    from mmt.trial.check import check as check_folder
    from mmt.trial.data_folder import DataFolder

    survey = check_folder(DataFolder(data_root(data)), given_keys)
    warnings = [f"Warning: {line}" for line in survey.warnings]
    faults = [f"Fault: {line}" for line in survey.faults] or ["No faults."]
    print("\n".join(survey.files + survey.found + warnings + faults))
    if survey.faults:
        raise typer.Exit(2)
