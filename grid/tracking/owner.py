"""Tells which runs in MLflow belong to this results folder.

Several results folders may track on one server, and may even hold the same trials. So each folder
has a random id, which its runs carry as a tag, and it never changes another folder's runs.

A *trial* trains one system with one seed, and has one run. `runs.py` asks `Owner.claims` of each
run that it finds in an experiment.
"""

import getpass
import socket
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmt.errors import Damaged
from mmt.store.folders import Store
from mmt.support.files import read_versioned, write_json

FORMAT = 1
RECORD = "mlflow-owner.json"  # in the results folder
TAG = "results_id"


@dataclass(frozen=True)
class Owner:
    """A results folder, as the owner of runs."""

    store: Store
    id: str
    copied_from: list[str]  # the ids of the folders that this one is a copy of

    def claims(self, tags: dict[str, str], in_own_database: bool) -> bool:
        """Say whether the run with these tags belongs to this folder.

        `in_own_database` means that the database lies inside the folder, and so was copied with it.
        """
        tagged_id = _without_login(tags[TAG]) if TAG in tags else None
        if tagged_id == self.id:
            return True
        # An earlier release wrote no such tag, and a copied folder's runs have the original's id.
        is_inherited = tagged_id is None or tagged_id in self.copied_from
        if in_own_database and is_inherited:
            return True
        if not in_own_database and tagged_id:
            return False
        # Two cases are left: an unknown id in our own database, and no id in a shared one. The run
        # is then ours if it started at the very moment that our folder records for its trial.
        started = self.store.trial(tags["trial"]).origin().started
        return bool(started) and started == tags.get("started")


def owner_of(store: Store) -> Owner:
    """Return a results folder's identity, and record a new one if it has none or is a copy.

    A folder that was moved keeps its id. Call this with MLflow's lock held.
    """
    here = {"login": _login(), "host": socket.gethostname(), "path": str(store.root)}
    record = _read_record(store.root)
    # Only the path is compared, because several nodes and people may share one folder.
    if record.get("path") != here["path"]:
        if not _was_moved(record, here):
            copied_from = [*record["copied_from"], record["id"]] if record else []
            record = {"id": uuid.uuid4().hex[:8], "copied_from": copied_from}
        write_json(store.root / RECORD, record | here | {"format": FORMAT})
    earlier_ids = [_without_login(folder_id) for folder_id in record["copied_from"]]
    return Owner(store, _without_login(record["id"]), earlier_ids)


def _was_moved(record: dict[str, Any], here: dict[str, str]) -> bool:
    """Say whether a folder that was recorded at another path has been moved, and not copied.

    That can be known only for the same user and machine, where the old path can be looked at.
    """
    if not record or record["login"] != here["login"] or record["host"] != here["host"]:
        return False
    at_old_path = _read_record(Path(record["path"]))
    return at_old_path.get("id") != record["id"]


def _without_login(folder_id: str) -> str:
    """Remove the login name that earlier releases began an id with. No server is to get it."""
    return folder_id.rpartition("-")[2]


def _read_record(root: Path) -> dict[str, Any]:
    """Return the record of a results folder's id, or {} if it is absent or damaged."""
    with suppress(OSError, Damaged):
        return read_versioned(root / RECORD, FORMAT)
    return {}


def _login() -> str:
    """Return the user's login name, which helps to tell a moved folder from a copied one."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "user"
