"""Reading and removing stored results, for Python and for the commands."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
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
    catalog = Catalog(Store(Path(out)), space)
    return [catalog.summary(trial) for trial in catalog.select(where or {}, sort)]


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
    out: Place = "results",
    ids: Sequence[str] = (),
    unused: bool = False,
    yes: bool = False,
    space: Sequence[str] = (),
    models: bool = False,
) -> list[dict[str, Any]]:
    """List what `mmt prune` would remove, each with its `path`, `kind` and `bytes`.

    It is removed only with `yes`. `ids` and `space` each take one name or several.
    """
    store = Store(Path(out))
    selection = pruning.Selection(_as_list(ids), _as_list(space), unused, models)
    removals = pruning.removable(Catalog(store), selection)
    if yes:
        removals = pruning.remove(store, removals)
    return [
        {"path": str(removal.path), "kind": removal.kind, "bytes": removal.bytes, "removed": yes}
        for removal in removals
    ]


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def export(space: str, out: Place = "results", to: Place | None = None) -> dict[str, Any]:
    """Write the least from which somebody else can repeat a space's verdicts.

    `to` is a zip file or a folder, and defaults to `SPACE.zip`. Returns its `path` and `bytes`, the
    `space`, and the numbers of `ended_trials` and `planned_trials`.
    """
    from mmt.store.exporting import export_space

    written = export_space(Store(Path(out)), space, Path(to) if to else None)
    return asdict(written) | {"path": str(written.path)}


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
