"""What runs in a Ray worker: one trial, from a job of plain values."""

import json
import socket
from functools import lru_cache
from pathlib import Path
from typing import Any

from mmt.errors import InputError
from mmt.plugins.lookup import Sources
from mmt.resolve import restore
from mmt.speed.hardware import prepare
from mmt.support.files import read_json
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from mmt.trial.results_folder import Store
from mmt.trial.run import run_trial

SOURCES = "sources.json"  # in the marker's folder


def work(parameters: dict[str, str]) -> dict[str, Any]:
    """A fault in the input is returned, since a retry cannot mend it. Any other is raised."""
    job = json.loads(parameters["job"])
    try:
        for path in (job["marker"], job["data"]):
            if not Path(path).exists():
                folder = job["out"] if path == job["marker"] else path
                raise InputError(
                    f"The worker {socket.gethostname()} cannot see {folder}. Every node needs the "
                    "data and results folders shared, under the same path."
                )
        data, sources = _launched(job["data"], job["marker"])
        config = restore(job["config"], sources)
        identity = identify(config, data)
        if identity is None or identity.trial != job["id"]:
            raise InputError("The data changed after the launch. Run again.")
        device = "cuda" if job["resources"].get("GPU") else "cpu"  # it sees every card either way
        hardware = prepare(device, job["precision"], threads=job["resources"]["CPU"])
        run_trial(config, data, Store(Path(job["out"])), hardware)
    except InputError as error:
        return {"cause": str(error)}
    return {"cause": ""}


@lru_cache(maxsize=1)
def _launched(root: str, marker: str) -> tuple[DataFolder, Sources]:
    """A worker is reused, and reads the text and the plug-ins' code once a launch."""
    return DataFolder(Path(root)), read_json(Path(marker, SOURCES))
