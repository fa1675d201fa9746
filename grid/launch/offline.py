"""Imports Ray and MLflow with their contacts to the outside switched off.

By default both send usage reports, and Ray also probes a public DNS server and the clouds' metadata
addresses. So nothing else may import either. Every use of Ray's private modules is here too.
"""

import os
import sys
from pathlib import Path
from traceback import walk_tb
from typing import Any

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# Without the second setting the UI starts a pool of job runners, and takes five times the memory.
LEAN_SERVER = QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def import_ray(local: bool, starts_nodes: bool = False) -> Any:
    """Return the module `ray`, set up to contact nothing outside the user's own machines.

    Pass `local` for a Ray that is to run on this machine alone, and `starts_nodes` for one that we
    start across several. Pass neither to join a cluster that already runs.
    """
    _set_up_mlflow()  # since Ray Tune imports MLflow by itself, perhaps before we do
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working directory
    }
    if local:
        # Despite its name, this stops a probe towards public DNS and keeps listeners on loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if local or starts_nodes:
        os.environ.setdefault("RAY_worker_niceness", "0")  # at 15, other work starves the trials
        os.environ.setdefault("RAY_worker_register_timeout_seconds", "300")  # for a busy machine
    import ray
    import ray.tune
    from ray._private.node import Node

    if local or starts_nodes:
        # That process asks cloud metadata addresses, even with statistics and dashboard off.
        assert hasattr(Node, "start_api_server"), "check this Ray's outside contacts afresh"
        Node.start_api_server = lambda *_, **__: None
    return ray


def known_address(address: str) -> str:
    """Make Ray take `address` for this node's IP address, and return it.

    Otherwise Ray probes towards a public DNS server to find it, even when it has been given one.
    """
    from ray._private import services

    assert hasattr(services, "node_ip_address_from_perspective"), "check this Ray's probe afresh"
    services.node_ip_address_from_perspective = lambda *_: address
    return address


def end_failed_start(error: BaseException) -> None:
    """Kill the processes that a failed `ray.init` has left running.

    Ray keeps no handle on them, so its half-made node is taken from the error's traceback.
    """
    from ray._private.node import Node

    for frame, _ in walk_tb(error.__traceback__):
        node = frame.f_locals.get("self")
        if isinstance(node, Node) and hasattr(node, "all_processes"):
            node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
            return


def run_ray_command(arguments: list[str]) -> None:
    """Run the command `ray` in this process, so that our switches apply to it.

    `slurm_node.py` starts a node like this. A separate `ray start` would contact the outside.
    """
    import_ray(local=False, starts_nodes=True)
    from ray.scripts.scripts import cli

    cli.main(arguments, standalone_mode=False)


def autoscaler_status(ray: Any) -> Any:
    """Return what `ray status` shows, such as the nodes that are starting or were refused.

    `capacity.py` explains a wait from it. Only version 2 of Ray's autoscaler lists those nodes.
    """
    from ray.autoscaler.v2.sdk import get_cluster_status

    return get_cluster_status(ray.get_runtime_context().gcs_address, timeout=5)


def logs_folder() -> Path:
    """Return where this node keeps the logs of the Ray that is connected.

    On a cluster's head, the autoscaler's log lies there.
    """
    from ray._private.worker import global_worker

    return Path(global_worker.node.get_logs_dir_path())


def machine_cpus() -> int:
    """Count this machine's CPUs as Ray does, which heeds a container's limit."""
    if "ray" not in sys.modules:
        import_ray(local=True)
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


def import_mlflow() -> Any:
    """Return the module `mlflow`, with its telemetry off, and set to give up on a dead server."""
    _set_up_mlflow()
    import mlflow

    return mlflow


def _set_up_mlflow() -> None:
    """Set MLflow's environment variables, some of which it reads only when it is first imported."""
    os.environ |= QUIET_MLFLOW
    # With its own retries, one call to a server that is down blocks for four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
