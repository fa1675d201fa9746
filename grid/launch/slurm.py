"""`--address slurm`: starts a Ray cluster for one Slurm job, across the nodes of that job.

The node that runs the command becomes Ray's head. `srun` starts `slurm_node.py` on each other one.

A *node* is a machine, and the *head* is the one that the others join. `connection.py` calls
`prepare_head` before it starts Ray, and `other_nodes_joined` afterwards.
"""

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mmt.errors import InputError
from mmt.support.console import say

ADDRESS = "slurm"
JOIN_SECONDS = 600
LEAVE_SECONDS = 30
ANY_PORT = 9  # Choosing a route needs some port, though nothing is sent to it.


def node_count() -> int:
    """Return how many nodes this Slurm job has, and refuse to run outside a job."""
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("--address slurm is for a Slurm job. Submit grid/cluster/slurm.sbatch.")
    return int(os.environ.get("SLURM_JOB_NUM_NODES", 1))


def address_towards(host: str) -> str:
    """Return the IP address at which another host can reach this node.

    Looking up this node's own name would not do, since that often gives its loopback address.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((host, ANY_PORT))  # this only chooses a route, and sends nothing
        return route.getsockname()[0]


def _scontrol(*arguments: str) -> str:
    """Return what Slurm's command `scontrol show` prints for these arguments."""
    done = subprocess.run(["scontrol", "show", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`scontrol show {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout


def _other_nodes() -> list[str]:
    """Return the names of the job's nodes, without this one."""
    nodes = _scontrol("hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    this_node = os.environ.get("SLURMD_NODENAME")
    if this_node not in nodes:
        raise InputError("--address slurm must run on one of the job's nodes, as `sbatch` does it.")
    return [node for node in nodes if node != this_node]


def prepare_head() -> str:
    """Give the job's Ray a secret token, and return the IP address on which its head is to listen.

    The token is needed because the cluster's other users can reach Ray's ports. The other nodes
    inherit it through `srun`. There is at least one of them, since `cluster.py` treats a job of one
    node as a local run.
    """
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    other_node = _other_nodes()[0]
    listed_address = re.search(r"NodeAddr=(\S+)", _scontrol("node", other_node))
    return address_towards(listed_address[1] if listed_address else other_node)


@contextmanager
def other_nodes_joined(ray: Any) -> Iterator[None]:
    """Have the job's other nodes join this Ray, for the length of the block."""
    nodes = _other_nodes()
    command = _srun_command(nodes, head=ray.get_runtime_context().gcs_address)
    say(f"Starting Ray on {', '.join(nodes)}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as srun:
        try:
            _wait_until_joined(ray, len(nodes), srun)
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                srun.communicate(timeout=LEAVE_SECONDS)  # the end of their input tells them to go
            srun.kill()


def _srun_command(nodes: list[str], head: str) -> list[str]:
    """Return the command that runs `slurm_node.py` once on each of the nodes."""
    command = ["srun", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", "--export=ALL"]
    command += [f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "--overlap"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # srun does not inherit it
        command.append(f"--cpus-per-task={cpus}")
    return [*command, sys.executable, "-m", "grid.launch.slurm_node", head]


def _wait_until_joined(ray: Any, expected: int, srun: subprocess.Popen[bytes]) -> None:
    """Wait for the other nodes, and raise InputError if `srun` ends first or they take too long."""
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        joined = sum(node["Alive"] for node in ray.nodes()) - 1  # the head does not count
        if joined >= expected:
            return
        if srun.poll() is not None or time.monotonic() > deadline:
            raise InputError(
                f"Only {joined} of the job's {expected} other nodes joined Ray. They need this "
                "Python environment under the same path, and must be able to reach each other's "
                "ports."
            )
        time.sleep(0.5)
