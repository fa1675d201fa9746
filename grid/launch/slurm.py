"""`--address slurm`: a Ray of the job's own, on its nodes and on ports that are free there."""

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


def node_count() -> int:
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("--address slurm is for a Slurm job. Submit grid/cluster/slurm.sbatch.")
    return int(os.environ.get("SLURM_JOB_NUM_NODES", 1))


def address_towards(host: str) -> str:
    """This node's, as that host reaches it. A node's own name often stands for its loopback."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((host, 9))  # which sends nothing
        return route.getsockname()[0]


def _scontrol(*arguments: str) -> str:
    done = subprocess.run(["scontrol", "show", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`scontrol show {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout


def _other_nodes() -> list[str]:
    nodes = _scontrol("hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    if (own := os.environ.get("SLURMD_NODENAME")) not in nodes:
        raise InputError("--address slurm must run on one of the job's nodes, as `sbatch` does it.")
    return [node for node in nodes if node != own]


def prepare_head() -> str:
    """Its address. Other users can reach its ports, so the job gets a token of its own."""
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    other = _other_nodes()[0]
    found = re.search(r"NodeAddr=(\S+)", _scontrol("node", other))
    return address_towards(found[1] if found else other)


@contextmanager
def other_nodes_joined(ray: Any) -> Iterator[None]:
    nodes = _other_nodes()
    command = ["srun", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", "--export=ALL"]
    command += [f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "--overlap"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # srun does not inherit it
        command.append(f"--cpus-per-task={cpus}")
    command += [
        sys.executable,
        "-m",
        "grid.launch.slurm_node",
        ray.get_runtime_context().gcs_address,
    ]
    say(f"Starting Ray on {', '.join(nodes)}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as step:
        try:
            deadline = time.monotonic() + JOIN_SECONDS
            while (joined := sum(node["Alive"] for node in ray.nodes()) - 1) < len(nodes):
                if step.poll() is not None or time.monotonic() > deadline:
                    raise InputError(
                        f"Only {joined} of the job's {len(nodes)} other nodes joined Ray. They "
                        "need this Python environment under the same path, and must be able to "
                        "reach each other's ports."
                    )
                time.sleep(0.5)
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                step.communicate(timeout=LEAVE_SECONDS)  # the end of their input tells them to go
            step.kill()
