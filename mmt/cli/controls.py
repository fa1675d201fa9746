"""`mmt controls`, for users who run their own training jobs.

A *control* is the same model trained with no images, with noise or with shuffled images. A model
gains from its images only if it beats those. `trial/own_trainer/by_hand.py` writes the jobs.
A *key* is a setting given with `--set`, and the *verdict* says whether the model gains.
"""

from pathlib import Path
from typing import Annotated

import typer

from mmt.data.readers.download import check_data, data_root
from mmt.support import command_line
from mmt.support.console import say
from mmt.trial.spelling import check_spelling

To = Annotated[Path, typer.Option(help="A new folder, into which the jobs are written.")]
Seeds = Annotated[int, typer.Option(min=2, max=1000, help="How often each system is trained.")]


def controls(
    to: To,
    data: command_line.Data = None,
    seeds: Seeds = 5,
    settings: command_line.Settings = None,
) -> None:
    """Write out the data for training your own model with real images and with each control.

    The command prints the `mmt audit` line that gives a verdict on the outputs of those jobs.
    """
    given_keys = command_line.parse_settings(settings)
    check_data(data)
    check_spelling(given_keys.items())  # refuses a mistyped key

    from mmt.trial.data_folder import DataFolder
    from mmt.trial.own_trainer.by_hand import write_jobs

    commands = write_jobs(given_keys, DataFolder(data_root(data)), to.expanduser(), seeds)
    say(f"Run each of {to}/*/seed-*/job.sh with your trainer as its argument. Then run this:")
    print("\n".join(commands))
