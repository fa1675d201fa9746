"""What `srun` runs on a job's other nodes: a Ray node, for as long as standard input is open."""

import os
import signal
import sys
import threading

from grid.launch.connection import OBJECT_STORE_BYTES, scratch_folder, usable_cpus
from grid.launch.offline import import_ray, known_address, run_ray_command
from grid.launch.slurm import address_towards

# With 0 the system picks a free one, so that jobs which share a node do not clash.
PORTS = ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port")


def _leave_with_the_driver() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def join(head: str) -> None:
    os.environ["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] = "0"  # trials resume from checkpoints
    import_ray(local=False, starts_nodes=True)
    threading.Thread(target=_leave_with_the_driver, daemon=True).start()
    with scratch_folder() as scratch:
        options = dict.fromkeys(PORTS, 0) | {
            "address": head,
            "node-ip-address": known_address(address_towards(head.rpartition(":")[0])),
            "num-cpus": usable_cpus(),
            "object-store-memory": OBJECT_STORE_BYTES,
            "temp-dir": scratch,
        }
        try:
            run_ray_command(["start", "--block", *(f"--{k}={v}" for k, v in options.items())])
        except SystemExit as ending:  # Ray answers SIGTERM with a code that srun would report
            if ending.code not in (1, signal.SIGTERM):
                raise


if __name__ == "__main__":
    join(sys.argv[1])
