"""Converts an SQLite database to the tables that the installed version of MLflow expects.

MLflow refuses a database that another version of it wrote. It names each layout of its tables
by a *revision*, which the library Alembic keeps in the table `alembic_version`.
"""

import sqlite3
import tempfile
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

from grid.launch.offline import import_mlflow
from mmt.errors import InputError, describe
from mmt.support.console import say


def match_installed_mlflow(path: Path, copies: Path) -> None:
    """Convert the database if another version of MLflow wrote it, keeping the old one in `copies`.

    The work is done on a copy, so a conversion that fails or is stopped changes nothing.
    """
    revision = _revision_of(path)
    if revision is None or revision == _migrations()._get_latest_schema_revision():
        return
    with tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch) / path.name
        try:
            _convert(path, revision, converted)
        except Exception as error:  # a migration may raise anything
            raise InputError(
                f"{path} cannot be converted for the installed MLflow, and is left as it was. "
                f"Install the MLflow that wrote it, or move it away. {describe(error)}"
            ) from None
        kept = copies / f"{time.strftime('%Y%m%d-%H%M%S')}-{path.name}"
        copies.mkdir(exist_ok=True)
        _copy(path, kept)
        _copy(converted, path)
    say(f"{path} was converted for the installed version of MLflow. The old one is {kept}")


def _convert(path: Path, revision: str, converted: Path) -> None:
    """Write a new database at `converted`, with the contents of `path` in today's tables.

    An older database is copied and then migrated. For a newer one, empty tables are made, and the
    columns that both versions have are copied in.
    """
    if revision in known_revisions():
        _copy(path, converted)
        _migrate(converted)
    else:  # a later MLflow wrote it, and there is no migration back
        _migrate(converted)
        _copy_shared_columns(path, converted)


def known_revisions() -> list[str]:
    """Return the revisions that the installed MLflow has migrations for, newest first.

    A database at one of these can be upgraded. Any other revision is that of a later MLflow.
    """
    from alembic.script import ScriptDirectory

    no_database_url = ""  # Listing the migrations opens no database.
    scripts = ScriptDirectory.from_config(_migrations()._get_alembic_config(no_database_url))
    return [script.revision for script in scripts.walk_revisions()]


def _migrations() -> Any:
    """Return MLflow's private module that upgrades databases.

    Its public command can only upgrade, and cannot say whether that is needed.
    """
    return import_module(f"{import_mlflow().__name__}.store.db.utils")


def _revision_of(path: Path) -> str | None:
    """Return the revision of a database's tables, or None if it has no tables yet."""
    if not path.is_file():
        return None
    with closing(sqlite3.connect(path, timeout=20)) as database:
        if not _columns(database, "main", "alembic_version"):
            return None
        row = database.execute("SELECT version_num FROM alembic_version").fetchone()
    return row[0] if row else None


def _migrate(path: Path) -> None:
    """Run MLflow's migrations, which also fill an empty database."""
    from sqlalchemy import create_engine

    engine = create_engine(f"sqlite:///{quote(str(path))}")
    try:
        _migrations()._initialize_tables(engine)
    finally:
        engine.dispose()


def _copy(source: Path, target: Path) -> None:
    """Copy a database in one transaction, which is safe while others have either file open."""
    with (
        closing(sqlite3.connect(source, timeout=20)) as old,
        closing(sqlite3.connect(target, timeout=20)) as new,
    ):
        old.backup(new)


def _copy_shared_columns(source: Path, target: Path) -> None:
    """Copy every row of `source` into `target`, leaving out the columns that `target` lacks."""
    with closing(sqlite3.connect(target)) as database, database:
        database.execute("ATTACH ? AS old", (str(source),))
        tables = database.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'")
        for (table,) in tables.fetchall():
            shared = _columns(database, "main", table) & _columns(database, "old", table)
            if shared and table != "alembic_version":
                columns = ", ".join(f'"{column}"' for column in shared)
                database.execute(
                    f'REPLACE INTO main."{table}" ({columns}) SELECT {columns} FROM old."{table}"'
                )


def _columns(database: sqlite3.Connection, schema: str, table: str) -> set[str]:
    """Return the names of a table's columns, or an empty set if there is no such table.

    `schema` is SQLite's name for one of the connection's files: `main`, or an attached one.
    """
    rows = database.execute("SELECT name FROM pragma_table_info(?, ?)", (table, schema))
    return {name for (name,) in rows}
