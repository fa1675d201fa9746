"""Where MLflow keeps its runs, and keeping that usable after a move or a crash."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from grid.tracking.passwords import has_bare_password, without_login, without_password
from grid.tracking.schema import match_installed_mlflow
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.support.console import say

ARTIFACT_FOLDER = "mlflow-artifacts"
SQLITE = "sqlite:///"


def own_uri(store: Store) -> str:
    return SQLITE + quote(str(store.root / "mlflow.db"))


def _file_of(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE))).absolute() if uri.startswith(SQLITE) else None


def is_own(store: Store, uri: str) -> bool:
    """Whether the database lies in the results folder, and so goes wherever that is copied."""
    path = _file_of(uri)
    return path is not None and path.parent.resolve() == store.root


def is_served(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def is_on_this_machine(uri: str) -> bool:
    return uri.startswith((SQLITE, "file:")) or not (is_served(uri) or "://" in uri)


def artifacts_of(store: Store, uri: str, space: str) -> str | None:
    """Return where a space's runs keep their files, or None if a server decides that."""
    return None if is_served(uri) else (store.root / ARTIFACT_FOLDER / space).as_uri()


def fault_of_server(uri: str) -> str | None:
    """Return a sentence if nothing listens at a server's address."""
    if not uri.startswith("http"):
        return None
    import requests

    address = without_login(uri).rstrip("/")
    try:
        requests.get(f"{address}/health", timeout=5)
    except requests.exceptions.SSLError:  # it listens, and MLflow may know its certificate
        return None
    except requests.RequestException:
        return (
            f"The server at {address} does not answer, and must be started again. On a cluster's "
            "head, `ray up` does that."
        )
    return None


def check_uri(uri: str | None) -> None:
    """A store that is down may come back, but MLflow will never take these."""
    if uri and has_bare_password(uri):
        raise InputError(
            f"Cannot track in '{without_password(uri)}': write the password's punctuation with "
            "percent signs, such as %2F for / and %40 for @."
        )
    if not uri or is_served(uri):
        return
    is_allowed = os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
    scheme, fault = urlsplit(uri.partition("/")[0]).scheme.partition("+")[0], None
    if scheme in ("", "file") and not is_allowed:
        fault = "MLflow no longer keeps runs in a folder"
    elif scheme == "sqlite" and not uri.startswith(SQLITE):
        fault = "SQLite's address needs three slashes"
    elif scheme not in ("", "file", "sqlite", "postgresql", "mysql", "mssql", *_plug_in_schemes()):
        fault = f"MLflow knows no store of the kind '{scheme}'"
    if fault:
        raise InputError(
            f"Cannot track in '{without_password(uri)}': {fault}. Give --tracking-uri (or "
            "MLFLOW_TRACKING_URI) as sqlite:///FILE.db or http://HOST:PORT, or leave it out."
        )


def _plug_in_schemes() -> set[str]:
    from importlib.metadata import entry_points

    return entry_points(group="mlflow.tracking_store").names


@contextmanager
def flushed_once_if_new(store: Store, uri: str) -> Iterator[None]:
    """Fill a new database of our own with one wait for the disk, in place of hundreds.

    It holds nothing yet that the trials do not, and `repair` replaces one that a power cut damaged.
    """
    path = _file_of(uri)
    if path is None or path.exists() or not is_own(store, uri):
        yield
        return
    from sqlalchemy import Pool, event

    def set_flushing(mode: str, connection: Any, *_: Any) -> None:
        if isinstance(connection, sqlite3.Connection):
            connection.execute(f"PRAGMA synchronous = {mode}")

    listeners = {"checkout": partial(set_flushing, "OFF"), "checkin": partial(set_flushing, "FULL")}
    for moment, listener in listeners.items():
        event.listen(Pool, moment, listener)
    try:
        yield
    finally:
        for moment, listener in listeners.items():
            event.remove(Pool, moment, listener)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def repair(store: Store, uri: str) -> None:
    """Make an SQLite database usable after a move. Call it with MLflow's lock held.

    Our own is also converted for the installed MLflow, or made again if it is damaged.
    """
    path = _file_of(uri)
    if not (path and path.is_file()):
        return
    own = is_own(store, uri)
    try:
        with closing(sqlite3.connect(path, timeout=20)) as database, database:
            if own and database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
            _relocate(database, store, own)
    except sqlite3.OperationalError:  # it is busy or still empty, which MLflow deals with
        return
    except sqlite3.DatabaseError:
        if own:
            kept = store.root / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{path.name}"
            kept.parent.mkdir(exist_ok=True)
            path.replace(kept)
            say(f"{path} was damaged, so it is made again from the trials. It is kept as {kept}")
    if own:
        match_installed_mlflow(path, copies=store.root / "set-aside")


def _relocate(database: sqlite3.Connection, store: Store, is_own: bool) -> None:
    """MLflow stores absolute paths, which still name the old place after a move or a copy."""
    places = database.execute("SELECT experiment_id, artifact_location FROM experiments")
    for experiment, old in places.fetchall():
        folder = local_path(old or "")
        if not folder or folder.parent.name != ARTIFACT_FOLDER:
            continue
        space = folder.name  # and not the experiment's name, which a user may have changed
        new = (store.root / ARTIFACT_FOLDER / space).as_uri()
        if old != new and (is_own or (not folder.exists() and store.space(space).exists())):
            change = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
            database.execute(change, (new, experiment))
            database.execute(
                "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' "
                "WHERE experiment_id = ?",
                (new, experiment),
            )


def local_path(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None
