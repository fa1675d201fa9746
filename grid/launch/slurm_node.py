"""Runs one Ray node on one of a Slurm job's other machines, for as long as the driver runs.

    python -m grid.launch.slurm_node HEAD:PORT

`slurm.py` starts this through `srun`, with a pipe from the driver as its standard input.

The *driver* is the `mmt-grid` process, and runs on Ray's *head*, the node that this one joins.
"""

import os
import signal
import sys
import threading

from grid.launch.connection import OBJECT_STORE_BYTES, scratch_folder, usable_cpus
from grid.launch.offline import import_ray, known_address, run_ray_command
from grid.launch.slurm import address_towards


def _leave_with_the_driver() -> None:
    """Wait until standard input is closed, which means that the driver has ended, and then stop."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def join(head: str) -> None:
    """Join the Ray whose head listens at this address and port, and serve it until told to stop."""
    os.environ["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] = "0"  # trials resume from checkpoints
    import_ray(local=False, starts_nodes=True)
    threading.Thread(target=_leave_with_the_driver, daemon=True).start()
    head_host = head.rpartition(":")[0]
    with scratch_folder() as scratch:
        arguments = [
            "start",
            "--block",
            # With 0 the system picks a free port, so that jobs which share a node do not clash.
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--dashboard-agent-listen-port=0",
            f"--address={head}",
            f"--node-ip-address={known_address(address_towards(head_host))}",
            f"--num-cpus={usable_cpus()}",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
            f"--temp-dir={scratch}",
        ]
        try:
            run_ray_command(arguments)
        except SystemExit as ending:  # Ray answers SIGTERM with a code that srun would report
            if ending.code not in (1, signal.SIGTERM):
                raise


if __name__ == "__main__":
    join(sys.argv[1])
