"""What results of earlier releases need in order to be read as today's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmt.support.files import digest, read_json

MADE_BY = "made-by.json"  # in a trial, stage or retriever. The first three releases wrote none
# The `source` in the provenance of what those releases stored.
EARLY_RELEASES = {"110f1327aaa41302", "bc32e9fb28e7d324", "1c78551e9fa7e484", "83845acb000664aa"}
LATER_SOURCE = "files-"  # the start of that hash in every later version
# The third release wrote this file into what it made or checked. Its hash covers the C code too.
CHECKED, THIRD_RELEASE = "checked.json", "683aeb9fcf012278"
REAL_EDGES = (
    "an earlier release gave its controls the edges of the real image. Run the space again to "
    "mend that"
)


def is_unchecked(folder: Path) -> bool:
    """Say whether no release after the second has made or checked a trial or a stage."""
    return not ((folder / MADE_BY).exists() or (folder / CHECKED).exists())


def is_from_an_early_release(folder: Path) -> bool:
    """Say whether unedited releases made a trial, stage or retriever that has no `made-by.json`."""
    if _read_if_whole(folder / CHECKED).get("code", THIRD_RELEASE) != THIRD_RELEASE:
        return False
    own = _read_if_whole(folder / "provenance.json")
    sources = _sources(own)
    if not own:  # a retriever, or a stage of the first release: the trials that used it tell
        for trial in _early_users(folder):
            sources |= _sources(_read_if_whole(trial / "provenance.json"))
    return bool(sources) and sources <= EARLY_RELEASES


def _sources(provenance: dict[str, Any]) -> set[str]:
    """Return the hash of the code of each process that trained or scored a trial or a stage."""
    runs = [provenance, provenance.get("scored", {}), *provenance.get("sittings", [])]
    return {source for run in runs if run.get("source") for source in run["source"].split(" + ")}


def _early_users(folder: Path) -> Iterator[Path]:
    """Yield the early trials that used a stage. For a retriever, yield those that used any."""
    for trial in (folder.parents[1] / "trials").glob("*"):
        source = str(_read_if_whole(trial / "provenance.json").get("source"))
        if LATER_SOURCE in source:
            continue
        described = _read_if_whole(trial / "config.json")
        has_retriever = "retriever_epochs" in described.get("config", {})
        is_retriever = folder.parent.name == "retrievers"
        if folder.name in described.get("stages", []) or (is_retriever and has_retriever):
            yield trial


def _read_if_whole(path: Path) -> dict[str, Any]:
    try:
        return dict(read_json(path))
    except (OSError, ValueError, TypeError):
        return {}


def has_leaking_controls(result: Mapping[str, Any]) -> bool:
    return REAL_EDGES in result.get("obstacles", [])


def current_result(stored: dict[str, Any]) -> dict[str, Any]:
    stored.pop("most_changed", None)  # some sentences, which the translations' files hold too
    if "obstacles" not in stored and stored.get("config", {}).get("fusion") == "gmnmt":
        return stored | {"obstacles": [REAL_EDGES]}
    return stored


def current_description(stored: dict[str, Any], model: Path) -> dict[str, Any]:
    """Return a trial's `config.json`, with the facts that the first release lacks."""
    if stored.get("system"):
        return stored
    return stored | {"system": _first_release_facts(stored["config"], model)}


def _first_release_facts(config: dict[str, Any], model: Path) -> dict[str, Any]:
    """What a system's seeds share. The first release kept a fusion's code only in the model."""
    if ".py" in config.get("fusion", ""):
        with suppress(OSError, ValueError):
            file, _, member = read_json(model / "model.json")["config"]["fusion"].partition(":")
            source = (model / file).read_text(encoding="utf-8")
            return config | {"fusion code": digest([source, member])}
    return config


def current_order_note(stored: dict[str, Any] | list[str]) -> dict[str, Any]:
    """Return a note of the order that a file of features was used in, in today's form.

    Earlier releases wrote the order's hash alone, in a list.
    """
    if isinstance(stored, dict):
        return stored
    return {"order": stored[0]}


def first_release_features_are_stale(
    entry: Mapping[str, Any] | None, names_digest: str, line_count: int
) -> bool:
    """Say whether an image list has changed since the first release extracted its features.

    `entry` is what `extraction.json` holds for the file of features. The first release recorded
    only a hash of the list there, so it can tell that the list has changed, but not how. Later
    releases record each row's image in a file of its own, and mark the entry `by_name`.
    """
    if not entry or entry.get("by_name"):
        return False
    return (entry["images"], entry["rows"]) != (names_digest, line_count)
