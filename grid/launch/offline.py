"""Ray and MLflow contact outside addresses by default. Import either only through this file."""

import os
import sys
from pathlib import Path
from traceback import walk_tb
from typing import Any


def import_ray(local: bool, starts_nodes: bool = False) -> Any:
    """`local` keeps to this machine. `starts_nodes` is for those of a cluster of our own."""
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
    """Even when it is given this node's address, Ray probes towards public DNS to find it."""
    from ray._private import services

    assert hasattr(services, "node_ip_address_from_perspective"), "check this Ray's probe afresh"
    services.node_ip_address_from_perspective = lambda *_: address
    return address


def end_failed_start(error: BaseException) -> None:
    """Ray leaves the processes of a node that failed to start, and keeps no handle on them."""
    from ray._private.node import Node

    for frame, _ in walk_tb(error.__traceback__):
        if isinstance(node := frame.f_locals.get("self"), Node) and hasattr(node, "all_processes"):
            return node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


def run_ray_command(arguments: list[str]) -> None:
    import_ray(local=False, starts_nodes=True)
    from ray.scripts.scripts import cli

    cli.main(arguments, standalone_mode=False)


def autoscaler_status(ray: Any) -> Any:
    """What `ray status` shows. Without Ray's second autoscaler, it lists no launches."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    return get_cluster_status(ray.get_runtime_context().gcs_address, timeout=5)


def logs_folder() -> Path:
    """Return where this node keeps the logs of the Ray that is connected."""
    from ray._private.worker import global_worker

    return Path(global_worker.node.get_logs_dir_path())


def machine_cpus() -> int:
    """As a local Ray counts them, a container's limit included."""
    if "ray" not in sys.modules:
        import_ray(local=True)
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

# Without these the UI starts a pool of job runners, and takes five times the memory.
LEAN_SERVER = QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def import_mlflow() -> Any:
    os.environ |= QUIET_MLFLOW
    # With its own retries, one call to a server that is down blocks for four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    import mlflow

    return mlflow
