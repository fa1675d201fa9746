"""Starts Ray on this machine or on a Slurm job's nodes, or joins a cluster that already runs.

`Cluster` calls `connected` when it first has work. A *node* is one machine of a Ray, the *head* is
the node that the others join, and *workers* are the processes that run trials.
"""

import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from grid.launch import slurm
from grid.launch.offline import end_failed_start, import_ray, known_address, machine_cpus
from grid.launch.resources import cpu_limits
from mmt.errors import InputError, describe
from mmt.support.console import say

LONGEST_TMPDIR = 24  # characters, since the paths of Ray's sockets must fit in 107 bytes
OBJECT_STORE_BYTES = 2**27  # small, since trials pass nothing through Ray's shared memory
START_PAUSES = (5, 20, 60)  # seconds before each further try
CHECKOUT = Path(__file__).parents[2]


@contextmanager
def connected(address: str | None, meanwhile: Callable[[], object]) -> Iterator[Any]:
    """Connect to Ray for the length of the block, and give it the module `ray`.

    With no `address` a Ray is started on this machine, and with `slurm` on the job's nodes.
    Starting Ray is mostly waiting for its processes, so `meanwhile` is called beside that.
    """
    is_slurm = address == slurm.ADDRESS
    ray = import_ray(local=address is None, starts_nodes=is_slurm)
    warnings.filterwarnings("ignore", module="ray")
    options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    with ExitStack() as stack:
        if address is None or is_slurm:
            address = "local"  # to Ray, this means that it is to start a new head
            options |= _options_for_new_head(stack.enter_context(scratch_folder()))
            _let_workers_import_this_code()
        if is_slurm:
            options["_node_ip_address"] = known_address(slurm.prepare_head())
        stack.callback(ray.shutdown)

        with ThreadPoolExecutor(1) as thread:
            other_work = thread.submit(meanwhile)
            _start(ray, address, options)
        other_work.result()

        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        # Ray has just set its own handler. With this one, SIGTERM acts as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if is_slurm:
            stack.enter_context(slurm.other_nodes_joined(ray))
        yield ray


def _options_for_new_head(folder: str) -> dict[str, Any]:
    """Return the arguments of `ray.init` for a Ray that we start, with its files in `folder`."""
    options = {
        "num_cpus": usable_cpus(),
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "_temp_dir": folder,
    }
    return options | _options_for_this_python()


def _options_for_this_python() -> dict[str, Any]:
    """Return what Ray needs to start workers from a Python whose path has a space or the like.

    Ray hands that path to a shell unquoted, so every worker would die, and it would wait for ever.
    """
    quoted = shlex.quote(sys.executable)
    if quoted == sys.executable:
        return {}
    return {
        "runtime_env": {"py_executable": quoted},
        # Workers that are started ahead of time would not be given the quoted path.
        "_system_config": {"enable_worker_prestart": False, "prestart_worker_first_driver": False},
    }


def _let_workers_import_this_code() -> None:
    """Put this checkout first on the workers' path, in case another version is installed."""
    paths = [str(CHECKOUT)]
    if os.environ.get("PYTHONPATH"):
        paths.append(os.environ["PYTHONPATH"])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def usable_cpus() -> int:
    """Count the CPUs that this process may use, which can be fewer than the machine has."""
    return min([*cpu_limits(), machine_cpus()])


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Make a temporary folder for a Ray that we start, and clean up after that Ray.

    A separate process, `cleanup.py`, removes the folder and ends Ray's processes when the block
    ends, or when this process is killed.
    """
    is_tmpdir_short = len(tempfile.gettempdir()) <= LONGEST_TMPDIR
    folder = tempfile.mkdtemp(prefix="ray", dir=None if is_tmpdir_short else "/tmp")
    # -P keeps the script's folder off the path, where our files could hide standard modules.
    command = [sys.executable, "-P", str(Path(__file__).with_name("cleanup.py")), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def _start(ray: Any, address: str, options: dict[str, Any]) -> None:
    """Call `ray.init`, and try again after a pause if it was merely slow, as on a busy machine.

    The address `local` starts a new Ray, and any other joins one. Raise InputError if the address
    cannot be reached, or after the last try.
    """
    pauses = list(START_PAUSES)
    while True:
        try:
            ray.init(address, **options)
            return
        except Exception as error:  # a start that times out raises a bare Exception
            end_failed_start(error)
            ray.shutdown()
            cause = describe(error).removeprefix("Exception: ")
            may_be_slow = address == "local" or "timed out" in cause.lower()
            if isinstance(error, ValueError) or not may_be_slow:
                raise InputError(f"Cannot reach Ray at '{address}': {cause}") from None
        fault = f"Ray did not start, perhaps because the machine is busy: {cause}"
        if not pauses:
            raise InputError(f"{fault}\nRun the same command again when it has less to do.")
        pause = pauses.pop(0)
        say(f"{fault}\nTrying again in {pause} s.")
        time.sleep(pause)
