"""The options and the start-up that the programs `mmt` and `mmt-grid` share.

An option is declared once here, as an annotated type, and a command gives a parameter that type.
Nothing here imports torch, so that `--help` and typing errors are answered at once.

A key is one setting, such as `dropout`, which the user gives with `--set`. A plug-in is a part of a
model in the user's own Python file. To set a stored result aside is to move it away, so that it is
computed again.
"""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from mmt.errors import InputError, describe
from mmt.support.console import say
from mmt.support.files import digest, write_text


def _print_version(is_asked: bool) -> None:
    """Print the version and stop. Typer calls this whether or not --version was given."""
    if is_asked:
        from mmt.support.version import version_text

        print(version_text())
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option(
        "--version", callback=_print_version, is_eager=True, help="Print the version, and stop."
    ),
]
Data = Annotated[
    Path | None,
    typer.Option(
        envvar="MMT_DATA",
        help="The folder of a corpus, or hf:OWNER/NAME for one on the Hugging Face hub. "
        "Without this, Multi30k is downloaded.",
    ),
]
Out = Annotated[Path, typer.Option(envvar="MMT_OUT", help="The folder that results are stored in.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set one key. Repeat this for several keys."),
]
Device = Annotated[
    str, typer.Option(envvar="MMT_DEVICE", help="Where to compute: auto, cpu or cuda.")
]
Precision = Annotated[
    str, typer.Option(help="The number format that training uses: auto, float32 or bf16.")
]
Rehearse = Annotated[
    bool, typer.Option(help="Before training, try each plug-in on a few sentences on this machine.")
]
Reuse = Annotated[
    bool,
    typer.Option("--reuse", help="Keep stored results even if files that made them have changed."),
]
RerunChanged = Annotated[
    bool,
    typer.Option(
        "--rerun-changed", help="Set aside and run again only the results whose files have changed."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Language = Annotated[
    str | None,
    typer.Option(
        help="The language of the references, such as de. By default their file's name gives it."
    ),
]

# What becomes of a stored result if the code or the other files that made it have changed since.
IfChanged = Literal["stop", "reuse", "rerun"]
RESULTS = Path("results")
COLLECT_EVERY = 20_000  # new objects between two runs of Python's garbage collector
# How long an idle OpenMP thread spins before it sleeps. On a busy machine, more starves the others.
SPIN_COUNT = 1000
INPUT_ERROR_STATUS = 2
SYSTEM_ERROR_STATUS = 1


def new_app(description: str) -> typer.Typer:
    """Return a Typer program without commands yet, whose help is plain and also answers to -h."""
    return typer.Typer(
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def key_name(typed: str) -> str:
    """Return a key as the code spells it, so that `Max-Epochs` is `max_epochs`."""
    return typed.strip().lower().replace("-", "_")


def parse_settings(assignments: list[str] | None) -> dict[str, str]:
    """Turn each `--set KEY=VALUE` into an entry of a dict. Refuse a key that is given twice."""
    settings: dict[str, str] = {}
    for assignment in assignments or []:
        typed_key, _, typed_value = assignment.partition("=")
        key = key_name(typed_key)
        value = typed_value.strip()
        if not key or not value:
            raise InputError(f"Cannot read `--set {assignment}`. Write it as KEY=VALUE.")
        if key in settings:
            raise InputError(f"--set gives the key '{key}' twice.")
        settings[key] = value
    return settings


def if_changed(rerun: bool, reuse: bool, rerun_changed: bool = False) -> IfChanged:
    """Turn the flags into what to do with a stored result whose code or inputs have changed.

    Without any of the flags, the command is to stop. More than one flag is refused.
    """
    if [rerun, reuse, rerun_changed].count(True) > 1:
        raise InputError("Give only one of --rerun, --rerun-changed and --reuse.")
    if reuse:
        return "reuse"
    if rerun or rerun_changed:
        return "rerun"
    return "stop"


def reruns_now(rerun: bool, out: Path) -> bool:
    """Say whether to obey --rerun, which sets the stored results in `out` aside.

    Slurm starts a requeued job again with the same arguments. That job must go on from where it
    was, and not set its own results aside. So the job's first start writes a note in `out`, and a
    restart that finds the note gets False.
    """
    job = os.environ.get("SLURM_JOB_ID")
    if not rerun or not job:
        return rerun
    note = out.expanduser() / "set-aside" / ".jobs" / digest([job, sys.argv[1:]])
    was_requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    if note.exists() and was_requeued:
        say("This job was requeued, so it goes on, and --rerun sets nothing aside again.")
        return False
    write_text(note, "")
    return True


def _use_uploaded_data() -> None:
    """Make a cluster's folder for uploads the default of --data, once it holds anything.

    `MMT_UPLOADS` names that folder. A value of `MMT_DATA` that the user has set still wins.
    """
    uploads = os.environ.get("MMT_UPLOADS")
    if uploads and any(Path(uploads).glob("*")):
        os.environ.setdefault("MMT_DATA", uploads)


def _tune_process() -> None:
    """Set up OpenMP's threads and the garbage collector, before the large imports."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPIN_COUNT))
    # The large libraries make a million objects. Searching those for garbage as they are imported,
    # and again at the exit, would take a third as long as the imports themselves.
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)


def run(app: typer.Typer) -> None:
    """Run a program. A fault that the user can put right ends in a message, not a traceback."""
    _tune_process()
    try:
        _use_uploaded_data()
        app()
    except (InputError, OSError) as error:
        say(f"Error: {describe(error)}")
        sys.exit(INPUT_ERROR_STATUS if isinstance(error, InputError) else SYSTEM_ERROR_STATUS)
