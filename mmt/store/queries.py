"""The functions that read, export and remove stored results.

`mmt.api` offers them to Python, and the commands in `mmt/cli/results.py` print what they return. So
they take plain paths and names, and return plain lists and dicts. None of them imports torch.

`out` is the results folder. A *trial* is one run of a system with one seed, a *space* is an
experiment that lists trials, and a *verdict* says whether one of its models gains from the image.
"""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
CSV_CONSTANTS = {"": None, "True": True, "False": False}


def trials(
    out: Place = "results",
    where: Mapping[str, Any] | None = None,
    space: str | None = None,
    sort: str | None = None,
) -> list[dict[str, Any]]:
    """List the stored trials, of every space or of one.

    `where` keeps those that have some values, such as `{"objective": "mle", "seed": [1, 2]}`.
    `sort` names a key, or a score such as `val_bleu`, and puts the best first.
    """
    catalog = Catalog(Store(Path(out)), space)
    return [catalog.summary(trial) for trial in catalog.select(where or {}, sort)]


def show(trial: str, out: Place = "results", against: str | None = None) -> dict[str, Any]:
    """Describe one trial, which is named by any unique start of its id.

    With `against`, its `comparison` sets this trial's system against that other trial's.
    """
    catalog = Catalog(Store(Path(out)))
    stored = catalog.find(trial)
    details = catalog.details(stored)
    if against is not None:
        from mmt.store.compare import compare_systems  # The metrics are slow to import.

        details["comparison"] = compare_systems(catalog, stored, catalog.find(against))
    return details


def history(trial: str, out: Place = "results") -> list[dict[str, Any]]:
    """Return a trial's figures after each epoch. Epoch 0 is the model before training."""
    catalog = Catalog(Store(Path(out)))
    return catalog.find(trial).folder.whole_history()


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
    """Return names as a list, so that a single name is not taken for a sequence of letters."""
    return [names] if isinstance(names, str) else list(names)


def export(space: str, out: Place = "results", to: Place | None = None) -> dict[str, Any]:
    """Copy just enough of the results for somebody else to repeat a space's verdicts.

    `to` is a zip file or a folder, and defaults to `SPACE.zip`. Returns its `path` and `bytes`, the
    `space`, and the numbers of `ended_trials` and `planned_trials`.
    """
    from mmt.store.exporting import export_space  # The metrics are slow to import.

    written = export_space(Store(Path(out)), space, Path(to) if to else None)
    return asdict(written) | {"path": str(written.path)}


def verdicts(space: str, out: Place = "results") -> list[dict[str, Any]]:
    """Return the verdicts of a space's last report, as its `verdicts.json` holds them."""
    path = _report_file(space, out, "verdicts.json")
    try:
        return read_json(path)
    except ValueError:
        raise damaged(path, REPORT_AGAIN) from None


def results(space: str, out: Place = "results") -> list[dict[str, Any]]:
    """Return the rows of a space's `results.csv`, with numbers as numbers and None for gaps."""
    rows = _read_whole_csv(_report_file(space, out, "results.csv"))
    typed_rows = []
    for row in rows:
        typed = {column: _value_of(text) for column, text in row.items()}
        typed["id"] = row["id"] or None  # An id stays text, even if it looks like a number.
        typed_rows.append(typed)
    return typed_rows


def _report_file(space: str, out: Place, name: str) -> Path:
    """Return the path of a file of a space's report. Refuse a space that has no such file yet."""
    path = Store(Path(out)).space(space) / name
    if not path.exists():
        raise InputError(f"{path} does not exist. Run the space first.")
    return path


def _read_whole_csv(path: Path) -> list[dict[str, str]]:
    """Read the rows of a `results.csv`. Refuse one that was cut short or overwritten."""
    text = read_text(path)
    try:
        rows = list(csv.DictReader(io.StringIO(text, newline=""), strict=True))
    except csv.Error:
        raise damaged(path, REPORT_AGAIN) from None
    if not rows or not text.endswith("\n"):
        raise damaged(path, REPORT_AGAIN)
    for row in rows:
        # The reader puts surplus cells under the key None, and gives missing ones the value None.
        is_ragged = None in row or None in row.values()
        if is_ragged or "id" not in row:
            raise damaged(path, REPORT_AGAIN)
    return rows


def _value_of(text: str) -> Any:
    """Return the number, truth value or text that a cell of the CSV file holds."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text)
    return CSV_CONSTANTS.get(text, text)
