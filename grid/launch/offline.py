"""Ray and MLflow contact outside addresses by default. Import either only through this file."""

import os
from typing import Any


def import_ray(local: bool) -> Any:
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working directory
    }
    if local:
        # Despite its name, this stops a probe towards public DNS and keeps listeners on loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_worker_niceness", "0")  # at 15, other work starves the trials
    import ray
    import ray.tune
    from ray._private.node import Node

    if local:
        # That process asks cloud metadata addresses, even with statistics and dashboard off.
        assert hasattr(Node, "start_api_server"), "check this Ray's outside contacts afresh"
        Node.start_api_server = lambda *_, **__: None
    return ray


def machine_cpus() -> int:
    """As a local Ray counts them, a container's limit included."""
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
