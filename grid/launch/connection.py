"""Starting Ray on this machine or on a Slurm job's nodes, or joining a cluster that runs."""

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

LONGEST_TMPDIR = 24  # Ray's socket paths must fit in 107 bytes
OBJECT_STORE_BYTES = 2**27  # trials pass nothing through it
START_PAUSES = (5, 20, 60)  # seconds before each further try


@contextmanager
def connected(address: str | None, meanwhile: Callable[[], object]) -> Iterator[Any]:
    """Starting Ray is mostly waiting for its processes, so `meanwhile` runs beside that."""
    ray = import_ray(local=address is None, starts_nodes=address == slurm.ADDRESS)
    warnings.filterwarnings("ignore", module="ray")
    options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    with ExitStack() as stack:
        if starts := address in (None, slurm.ADDRESS):
            options |= {
                "num_cpus": usable_cpus(),
                "include_dashboard": False,
                "object_store_memory": OBJECT_STORE_BYTES,
                "_temp_dir": stack.enter_context(scratch_folder()),
            }
            options |= _options_for_this_python()
            paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))  # workers run this code
        if address == slurm.ADDRESS:
            options["_node_ip_address"] = known_address(slurm.prepare_head())
        stack.callback(ray.shutdown)
        with ThreadPoolExecutor(1) as thread:
            other_work = thread.submit(meanwhile)
            _start(ray, "local" if starts else str(address), options)
        other_work.result()
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray has just set its own
        if address == slurm.ADDRESS:
            stack.enter_context(slurm.other_nodes_joined(ray))
        yield ray


def _options_for_this_python() -> dict[str, Any]:
    """Return what Ray needs to start workers from a path with a space or the like in it.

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


def usable_cpus() -> int:
    return min([*cpu_limits(), machine_cpus()])


@contextmanager
def scratch_folder() -> Iterator[str]:
    is_short = len(tempfile.gettempdir()) <= LONGEST_TMPDIR
    folder = tempfile.mkdtemp(prefix="ray", dir=None if is_short else "/tmp")
    cleanup = [sys.executable, "-P", str(Path(__file__).with_name("cleanup.py")), folder]
    with subprocess.Popen(cleanup, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def _start(ray: Any, address: str, options: dict[str, Any]) -> None:
    for pause in (*START_PAUSES, None):
        try:
            ray.init(address, **options)
            return
        except Exception as error:  # a start that times out raises a bare one
            end_failed_start(error)
            ray.shutdown()
            cause = describe(error).removeprefix("Exception: ")
            is_slow = address == "local" or "timed out" in cause.lower()
            if isinstance(error, ValueError) or not is_slow:
                raise InputError(f"Cannot reach Ray at '{address}': {cause}") from None
        fault = f"Ray did not start, perhaps because the machine is busy: {cause}"
        if pause is None:
            raise InputError(f"{fault}\nRun the same command again when it has less to do.")
        say(f"{fault}\nTrying again in {pause} s.")
        time.sleep(pause)
