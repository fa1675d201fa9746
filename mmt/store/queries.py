"""Reading and removing stored results, for Python and for the commands."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmt.data.text import read_text
from mmt.errors import InputError, damaged
from mmt.store import pruning
from mmt.store.catalog import Catalog
from mmt.store.folders import Store
from mmt.support.files import read_json

Place = str | Path
REPORT_AGAIN = "The grid writes it again, with --report-only too."


def trials(
    out: Place = "results",
    where: Mapping[str, Any] | None = None,
    space: str | None = None,
    sort: str | None = None,
) -> list[dict[str, Any]]:
    """Each stored trial that has these values, such as `{"objective": "mle", "seed": [1, 2]}`.

    `sort` names a key, or a score such as `val_bleu`, and puts the best first.
    """
    catalog = Catalog(Store(Path(out)))
    return list(map(catalog.summary, catalog.select(where or {}, space, sort)))


def show(trial: str, out: Place = "results", against: str | None = None) -> dict[str, Any]:
    """One trial, by any unique start of its id. With `against`, its system beside another's."""
    catalog = Catalog(Store(Path(out)))
    found = catalog.find(trial)
    if against is None:
        return catalog.details(found)
    from mmt.store.compare import compare_systems

    comparison = compare_systems(catalog, found, catalog.find(against))
    return catalog.details(found) | {"comparison": comparison}


def prune(
    out: Place = "results", ids: Sequence[str] = (), unused: bool = False, yes: bool = False
) -> list[dict[str, Any]]:
    """What can go, each with its `path`, `kind` and `bytes`. It is removed only with `yes`."""
    catalog = Catalog(Store(Path(out)))
    removals = pruning.removable(catalog, [ids] if isinstance(ids, str) else ids, unused)
    removals = pruning.remove(catalog, removals) if yes else removals
    return [vars(removal) | {"path": str(removal.path), "removed": yes} for removal in removals]


def history(trial: str, out: Place = "results") -> list[dict[str, Any]]:
    """A trial's figures after each epoch, by any unique start of its id. Epoch 0 is untrained."""
    return Catalog(Store(Path(out))).find(trial).folder.whole_history()


def verdicts(space: str, out: Place = "results") -> list[dict[str, Any]]:
    """The content of a space's `verdicts.json`."""
    path = _reported(space, out, "verdicts.json")
    try:
        return read_json(path)
    except ValueError:
        raise damaged(path, REPORT_AGAIN) from None


def _reported(space: str, out: Place, name: str) -> Path:
    path = Store(Path(out)).space(space) / name
    if not path.exists():
        raise InputError(f"{path} does not exist. Run the space first.")
    return path


def results(space: str, out: Place = "results") -> list[dict[str, Any]]:
    """The rows of a space's `results.csv`, with numbers as numbers and None for gaps."""
    path = _reported(space, out, "results.csv")
    text = read_text(path)
    try:
        rows = list(csv.DictReader(io.StringIO(text, newline=""), strict=True))
    except csv.Error:
        raise damaged(path, REPORT_AGAIN) from None
    is_ragged = any(None in row or None in row.values() or "id" not in row for row in rows)
    if not rows or is_ragged or not text.endswith("\n"):
        raise damaged(path, REPORT_AGAIN)
    return [{k: _typed(v) if k != "id" else v or None for k, v in row.items()} for row in rows]


def _typed(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"": None, "True": True, "False": False}.get(text, text)
