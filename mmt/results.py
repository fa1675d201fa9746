"""The Python forms of `mmt trials`, `mmt show` and `mmt prune`. They need no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmt.trial import pruning
from mmt.trial.catalog import Catalog
from mmt.trial.results_folder import Store

Place = str | Path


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
    from mmt.trial.stored_comparison import compare_systems

    comparison = compare_systems(catalog, found, catalog.find(against))
    return catalog.details(found) | {"comparison": comparison}


def prune(
    out: Place = "results", ids: Sequence[str] = (), unused: bool = False, yes: bool = False
) -> list[dict[str, Any]]:
    """What can go, each with its `path`, `kind` and `bytes`. It is removed only with `yes`."""
    catalog = Catalog(Store(Path(out)))
    removals = pruning.removable(catalog, [ids] if isinstance(ids, str) else ids, unused)
    removals = pruning.remove(catalog, removals) if yes else removals
    return [vars(each) | {"path": str(each.path), "removed": yes} for each in removals]
