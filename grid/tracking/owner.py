"""Which runs of a shared store are this results folder's. The others are never touched."""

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
RECORD = "mlflow-owner.json"
TAG = "results_id"


@dataclass(frozen=True)
class Owner:
    store: Store
    id: str
    copied_from: list[str]

    def claims(self, tags: dict[str, str], in_own_database: bool) -> bool:
        """Runs from before there were ids are known by the moment when their trial started."""
        named = _without_login(tags[TAG]) if TAG in tags else None
        if named == self.id or (in_own_database and named in (None, *self.copied_from)):
            return True
        if named and not in_own_database:
            return False
        started = self.store.trial(tags["trial"]).read_if_whole("provenance").get("started")
        return bool(started) and started == tags.get("started")


def owner_of(store: Store) -> Owner:
    """Call it with MLflow's lock held. A moved folder keeps its id, and a copy gets its own."""
    here = {"login": _login(), "host": socket.gethostname(), "path": str(store.root)}
    known = _read(store.root)
    if not (known and known["path"] == here["path"]):  # nodes and people may share one folder
        is_near = known and all(known[key] == here[key] for key in ("login", "host"))
        if not is_near or _read(Path(known["path"])).get("id") == known["id"]:
            earlier = [*known["copied_from"], known["id"]] if known else []
            known = {"id": uuid.uuid4().hex[:8], "copied_from": earlier}
        write_json(store.root / RECORD, known | here | {"format": FORMAT})
    copied_from = list(map(_without_login, known["copied_from"]))
    return Owner(store, _without_login(known["id"]), copied_from)


def _without_login(folder_id: str) -> str:
    """Earlier releases began an id with the login name, which no server is to get."""
    return folder_id.rpartition("-")[2]


def _read(root: Path) -> dict[str, Any]:
    with suppress(OSError, Damaged):
        return read_versioned(root / RECORD, FORMAT)
    return {}


def _login() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "user"
