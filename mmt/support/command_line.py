"""Options and behaviour that `mmt` and `mmt-grid` share."""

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
        help="A corpus's folder, or hf:NAME. Default: Multi30k, downloaded.",
    ),
]
Out = Annotated[Path, typer.Option(envvar="MMT_OUT", help="The results folder.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="May be repeated.")
]
Device = Annotated[str, typer.Option(envvar="MMT_DEVICE", help="auto, cpu or cuda.")]
Precision = Annotated[str, typer.Option(help="Of training steps: auto, float32 or bf16.")]
Rehearse = Annotated[
    bool, typer.Option(help="Try each plug-in on a few sentences first, on this machine.")
]
Reuse = Annotated[
    bool,
    typer.Option("--reuse", help="Let stored results stand, though what made them has changed."),
]
RerunChanged = Annotated[
    bool,
    typer.Option("--rerun-changed", help="Set aside only the results whose files have changed."),
]
IfChanged = Literal["stop", "reuse", "rerun"]  # what becomes of a result whose files have changed
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Language = Annotated[
    str | None, typer.Option(help="Of the references, such as de. Default: from their file.")
]
RESULTS = Path("results")
COLLECT_EVERY = 20_000  # new objects
SPINS = 1000  # before an idle thread sleeps. On a busy machine, longer waits starve the others


def new_app(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def key_name(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def parse_settings(assignments: list[str] | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for assignment in assignments or []:
        key, _, value = (part.strip() for part in assignment.partition("="))
        key = key_name(key)
        if not key or not value:
            raise InputError(f"Cannot read `--set {assignment}`. Write it as KEY=VALUE.")
        if key in settings:
            raise InputError(f"--set gives the key '{key}' twice.")
        settings[key] = value
    return settings


def if_changed(rerun: bool, reuse: bool, rerun_changed: bool = False) -> IfChanged:
    """Return what these flags say about stored results whose files have changed."""
    if rerun + reuse + rerun_changed > 1:
        raise InputError("Give only one of --rerun, --rerun-changed and --reuse.")
    if reuse:
        return "reuse"
    return "rerun" if rerun or rerun_changed else "stop"


def reruns_now(rerun: bool, out: Path) -> bool:
    """Whether to heed --rerun. A Slurm job that was requeued goes on from where it was."""
    if not (rerun and (job := os.environ.get("SLURM_JOB_ID"))):
        return rerun
    note = out.expanduser() / "set-aside" / ".jobs" / digest([job, sys.argv[1:]])
    if note.exists() and os.environ.get("SLURM_RESTART_COUNT", "0") != "0":
        say("This job was requeued, so it goes on, and --rerun sets nothing aside again.")
        return False
    write_text(note, "")
    return True


def _use_uploaded_data() -> None:
    """Make a cluster's folder for uploads the default of --data, once it holds anything."""
    uploads = os.environ.get("MMT_UPLOADS")
    if uploads and any(Path(uploads).glob("*")):
        os.environ.setdefault("MMT_DATA", uploads)


def run(app: typer.Typer) -> None:
    """Faults that the user can put right end in a message, not a traceback."""
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        os.environ["GOMP_SPINCOUNT"] = str(SPINS)  # read when torch is imported
    # The large libraries make a million objects. Searching those for garbage as they are imported,
    # and again at the exit, would take a third as long as the imports themselves.
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)
    try:
        _use_uploaded_data()
        app()
    except (InputError, OSError) as error:
        say(f"Error: {describe(error)}")
        sys.exit(2 if isinstance(error, InputError) else 1)
