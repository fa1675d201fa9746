"""Keeps MLflow's SQLite file usable after a move, a crash or an upgrade, and quick to create.

"Our own" database is the default one, which lies in the results folder. It holds nothing but
a view of the trials and the user's notes, so a damaged one can be made again.

A *trial* is one training run, whose own folder is the real record. `mirror.py` and `ui.py` call
`repair` before they open the database.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from grid.tracking.database import ARTIFACT_FOLDER, is_own, local_path, sqlite_path
from grid.tracking.schema import match_installed_mlflow
from mmt.store.folders import Store
from mmt.support.console import say


@contextmanager
def flushed_once_if_new(store: Store, uri: str) -> Iterator[None]:
    """Let the block fill a new database of our own with one wait for the disk, not hundreds.

    It holds nothing yet that the trials do not, and `repair` replaces one that a power cut damaged.
    """
    path = sqlite_path(uri)
    if path is None or path.exists() or not is_own(store, uri):
        yield
        return
    from sqlalchemy import Pool, event

    # MLflow takes a connection from SQLAlchemy's pool for each write, and then returns it.
    event.listen(Pool, "checkout", _stop_waiting_for_disk)
    event.listen(Pool, "checkin", _resume_waiting_for_disk)
    try:
        yield
    finally:
        event.remove(Pool, "checkout", _stop_waiting_for_disk)
        event.remove(Pool, "checkin", _resume_waiting_for_disk)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _stop_waiting_for_disk(connection: object, *_: object) -> None:
    """Let a connection that leaves SQLAlchemy's pool commit without flushing to the disk."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


def _resume_waiting_for_disk(connection: object, *_: object) -> None:
    """Make a connection that returns to the pool flush again, since later writes reuse it."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = FULL")


def repair(store: Store, uri: str) -> None:
    """Make an SQLite database usable after the results folder has moved.

    Our own is also converted for the installed MLflow, or set aside if it is damaged.
    Call this with MLflow's lock held.
    """
    path = sqlite_path(uri)
    if path is None or not path.is_file():
        return
    is_ours = is_own(store, uri)
    try:
        with closing(sqlite3.connect(path, timeout=20)) as database, database:
            if is_ours and database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
            _relocate_artifacts(database, store, is_ours)
    except sqlite3.OperationalError:  # it is busy or still empty, which MLflow deals with
        return
    except sqlite3.DatabaseError:
        if is_ours:
            _set_aside(path, store)
    if is_ours:
        match_installed_mlflow(path, copies=store.root / "set-aside")


def _set_aside(damaged: Path, store: Store) -> None:
    """Move a damaged database away, so that MLflow starts a new one."""
    kept = store.root / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{damaged.name}"
    kept.parent.mkdir(exist_ok=True)
    damaged.replace(kept)
    say(f"{damaged} was damaged, so it is made again from the trials. It is kept as {kept}")


def _relocate_artifacts(database: sqlite3.Connection, store: Store, is_ours: bool) -> None:
    """Point experiments and runs at their files, after the results folder was moved or copied.

    MLflow stores absolute paths, and has no call that changes them, so this edits its tables.
    """
    experiments = database.execute("SELECT experiment_id, artifact_location FROM experiments")
    for experiment_id, old_location in experiments.fetchall():
        old_folder = local_path(old_location or "")
        if old_folder is None or old_folder.parent.name != ARTIFACT_FOLDER:
            continue
        space = old_folder.name  # and not the experiment's name, which a user may have changed
        new_location = (store.root / ARTIFACT_FOLDER / space).as_uri()
        if new_location == old_location:
            continue
        # A database that lies elsewhere may also hold other results folders' experiments.
        if not is_ours and (old_folder.exists() or not store.space(space).exists()):
            continue
        database.execute(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
            (new_location, experiment_id),
        )
        database.execute(
            "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' "
            "WHERE experiment_id = ?",
            (new_location, experiment_id),
        )
