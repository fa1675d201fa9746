"""`python -m grid.tracking FILE.db` converts a server's database for the installed MLflow."""

import sys
from pathlib import Path

from grid.tracking.schema import match_installed_mlflow
from mmt.errors import InputError

if __name__ == "__main__":
    database = Path(sys.argv[1])
    try:
        match_installed_mlflow(database, copies=database.parent / "set-aside")
    except InputError as error:
        sys.exit(str(error))
