"""The address at which MLflow keeps its runs, which MLflow calls the tracking URI.

By default that is an SQLite file in the results folder, called our *own* database here. With
`--tracking-uri` it may be another file, a database server or an MLflow server. The kind of address
decides who may read what is sent there, and where the runs' files, or *artifacts*, are kept.

A *space* is one experiment, whose runs keep their files in a folder of its name.
"""

import os
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from grid.tracking.passwords import has_bare_password, without_login, without_password
from mmt.errors import InputError
from mmt.store.folders import Store

ARTIFACT_FOLDER = "mlflow-artifacts"  # in the results folder
SQLITE = "sqlite:///"
FOLDER_SCHEMES = ("", "file")
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")


def own_uri(store: Store) -> str:
    """Return the address of the default database, which lies in the results folder."""
    return SQLITE + quote(str(store.root / "mlflow.db"))


def sqlite_path(uri: str) -> Path | None:
    """Return the file that an SQLite address names, or None for any other kind of address."""
    if not uri.startswith(SQLITE):
        return None
    return Path(unquote(uri.removeprefix(SQLITE))).absolute()


def local_path(uri: str) -> Path | None:
    """Return the folder that a `file:` address names, or None for any other kind of address."""
    parts = urlsplit(uri)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None


def is_own(store: Store, uri: str) -> bool:
    """Say whether the database lies in the results folder, and so goes wherever that is copied."""
    path = sqlite_path(uri)
    return path is not None and path.parent.resolve() == store.root


def is_served(uri: str) -> bool:
    """Say whether the address is that of an MLflow server, and not of a database or a folder."""
    return uri.startswith(("http", "databricks"))


def is_on_this_machine(uri: str) -> bool:
    """Say whether the address is a file or a folder, so that nothing leaves the user's machine.

    Only then may MLflow be given this machine's paths and the corpus's text without asking.
    """
    if uri.startswith((SQLITE, "file:")):
        return True
    return not is_served(uri) and "://" not in uri


def artifacts_of(store: Store, uri: str, space: str) -> str | None:
    """Return where a space's runs keep their files, or None if a server decides that."""
    if is_served(uri):
        return None
    return (store.root / ARTIFACT_FOLDER / space).as_uri()


def fault_of_server(uri: str) -> str | None:
    """Return a message if nothing listens at a server's address, and otherwise None.

    MLflow's own error for that case is long, and does not say what to do.
    """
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
    """Refuse, before anything is trained, an address that MLflow could never use.

    An address that is merely down is accepted, because it may come back.
    """
    if not uri:
        return
    if has_bare_password(uri):
        raise InputError(
            f"Cannot track in '{without_password(uri)}': write the password's punctuation with "
            "percent signs, such as %2F for / and %40 for @."
        )
    if is_served(uri):
        return
    fault = _fault_of_scheme(uri)
    if fault:
        raise InputError(
            f"Cannot track in '{without_password(uri)}': {fault}. Give --tracking-uri (or "
            "MLFLOW_TRACKING_URI) as sqlite:///FILE.db or http://HOST:PORT, or leave it out."
        )


def _fault_of_scheme(uri: str) -> str | None:
    """Return why MLflow would reject the start of an address, such as `sqlite:`, or else None."""
    start = uri.partition("/")[0]
    scheme = urlsplit(start).scheme.partition("+")[0]  # as in postgresql+psycopg2
    if scheme in FOLDER_SCHEMES:
        allows_folders = os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
        return None if allows_folders else "MLflow no longer keeps runs in a folder"
    if scheme == "sqlite" and not uri.startswith(SQLITE):
        return "SQLite's address needs three slashes"
    if scheme not in DATABASE_SCHEMES and scheme not in _plug_in_schemes():
        return f"MLflow knows no store of the kind '{scheme}'"
    return None


def _plug_in_schemes() -> set[str]:
    """Return the kinds of address that installed plug-ins of MLflow add to its own."""
    from importlib.metadata import entry_points

    return entry_points(group="mlflow.tracking_store").names
