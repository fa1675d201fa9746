"""Calls a user's own training program, the *trainer*, and says plainly how it failed.

The trainer is run as `TRAINER DATA OUT SEED`, where DATA is its input folder and OUT its output
folder. `trial.py` calls it for a real run, or *trial*, and for `mmt check`.
"""

import errno
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.trial.own_trainer.job import OPTION_VARIABLE, Job

WATCHDOG = Path(__file__).with_name("watchdog.py")
RUN_VARIABLE = "MMT_RUN"  # marks the processes of one call, so that all of them can be ended
QUOTED_LINES = 5  # of the log, in the message of a crash
QUOTED_BYTES = 2000


@dataclass(frozen=True)
class RunFolder:
    """The folder in which a trainer runs. For a trial, it is the folder of its one stage."""

    path: Path

    @property
    def data(self) -> Path:
        """The trainer's DATA. It is removed after the run, since it can be written again."""
        return self.path / "data"

    @property
    def out(self) -> Path:
        """The trainer's OUT. It is kept after a crash, so that the trainer can resume."""
        return self.path / "out"

    @property
    def log(self) -> Path:
        return self.path / "trainer.log"

    @property
    def finished(self) -> Path:
        """A file that is written once the trainer has ended and its outputs have proved whole."""
        return self.path / "finished.json"


def call_trainer(job: Job, folder: RunFolder, hardware: Hardware, is_check: bool = False) -> None:
    """Run the trainer on the folder's DATA until it ends, and refuse any end but a success.

    With `is_check`, the trainer is told through MMT_CHECK that this is only a short try.
    """
    script = job.config.script
    command = [str(script), str(folder.data), str(folder.out), str(job.config.system.seed)]
    environment = _environment(job, hardware, is_check)
    folder.out.mkdir(exist_ok=True)
    with folder.log.open("ab") as log, _ending_its_processes() as mark:
        start_of_this_run = log.tell()
        try:
            trainer = subprocess.Popen(
                command,
                cwd=folder.out,  # trials that run side by side must not share `./checkpoints`
                env=environment | mark,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for us, or it would be stored as a crash
            )
        except OSError as error:
            raise InputError(_why_it_cannot_start(script, error)) from None
        status = trainer.wait()
    if status != 0:
        last_words = _end_of_log(folder.log, start_of_this_run)
        raise InputError(f"{script.name} {_ending(status)}. See its log, {folder.log}{last_words}")


def _environment(job: Job, hardware: Hardware, is_check: bool) -> dict[str, str]:
    """Return our own environment, with what tells the trainer its task and its hardware."""
    # An option that came from the user's shell would change the result without entering the id.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(OPTION_VARIABLE) and name != "MMT_CHECK"
    }
    environment |= job.variables
    environment["MMT_DEVICE"] = hardware.device.type
    environment["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    if hardware.device.type == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""  # the cards belong to other trials
    if is_check:
        environment["MMT_CHECK"] = "1"
    return environment


@contextmanager
def _ending_its_processes() -> Iterator[dict[str, str]]:
    """Yield an environment variable. Every process that has it is ended when the block is left.

    A separate process does that, so it also happens if this one is killed.
    """
    value = uuid.uuid4().hex
    # With -P, Python does not take our modules beside the watchdog for those of a library.
    command = [sys.executable, "-P", str(WATCHDOG), RUN_VARIABLE, value]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as watchdog:
        watchdog.wait()  # for its fork, after which it is ready
        try:
            yield {RUN_VARIABLE: value}
        finally:
            watchdog.communicate()  # closes its input, and waits until it has done its work


def _why_it_cannot_start(script: Path, error: OSError) -> str:
    """Explain an error in starting the script, whose own words often point at the wrong cause."""
    if error.errno == errno.ENOEXEC:
        return f"{script} cannot be started. Begin it with a line such as #!/bin/bash."
    if error.errno == errno.ENOENT and script.exists():
        return (
            f"{script} cannot be started, since the program that its first line names does not "
            "exist. Windows line ends have that effect too."
        )
    return f"{script} cannot be started: {error.strerror}."


def _ending(status: int) -> str:
    """Put a process's exit status into words. A negative one is the signal that ended it."""
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"failed with exit status {status}"


def _end_of_log(log: Path, start: int) -> str:
    """Quote the last lines that were written after the byte `start`, to follow the log's name."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - QUOTED_BYTES))
        text = file.read().decode(errors="replace")
    lines = [line for line in text.splitlines() if line.strip()]
    if not lines:
        return ""
    return ", which ends:" + "".join(f"\n    {line}" for line in lines[-QUOTED_LINES:])
