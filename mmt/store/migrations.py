"""Reads what earlier releases stored as today's release would have stored it.

A results folder is never rewritten for an upgrade. Its readers call these functions instead, and
so know nothing of the old formats themselves. The launches of earlier releases need the grid's
types, and are handled in `grid/migrations.py`.

The *early releases* are the first three. They did not record the hash of each file that made a
result, but only one hash of all their code, as `source` in the result's provenance.

A *trial* is one run of a system, and a *stage* is one part of its training, which trials may share.
A *retriever* finds images for sentences. Their *provenance* records what made them. A *fusion* is
the part of a model that takes in the image, and a *control* gets other input in the image's place.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmt.support.files import digest, read_json

FIRST_FORMAT = 1  # The first release wrote no `format` into some files.
MADE_BY = "made-by.json"  # in a trial, stage or retriever. The early releases wrote none.
# Each `source` that the early releases wrote.
EARLY_RELEASES = {"110f1327aaa41302", "bc32e9fb28e7d324", "1c78551e9fa7e484", "83845acb000664aa"}
LATER_SOURCE = "files-"  # the start of `source` in every later version
# The third release wrote this file into what it made or checked, with a hash that covers its C code
# as well as its Python.
CHECKED = "checked.json"
THIRD_RELEASE = "683aeb9fcf012278"
REAL_EDGES = (
    "an earlier release gave its controls the edges of the real image. Run the space again to "
    "mend that"
)


def _read_if_whole(path: Path) -> dict[str, Any]:
    """Read a JSON object, or return an empty one if its file is absent or damaged."""
    try:
        return dict(read_json(path))
    except (OSError, ValueError, TypeError):
        return {}


# A trial's own files


def current_result(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `result.json` in today's form."""
    # These were a few sentences, which the files of translations hold too.
    stored.pop("most_changed", None)
    # The release that had no `obstacles` yet let the controls of `gmnmt` see the real image.
    if "obstacles" not in stored and stored.get("config", {}).get("fusion") == "gmnmt":
        return stored | {"obstacles": [REAL_EDGES]}
    return stored


def has_leaking_controls(result: Mapping[str, Any]) -> bool:
    """Say whether `current_result` found that a result's controls saw part of the real image.

    `mmt/trial/outdated.py` then treats the result as outdated.
    """
    return REAL_EDGES in result.get("obstacles", [])


def current_description(stored: dict[str, Any], model: Path) -> dict[str, Any]:
    """Return the content of a trial's `config.json`, with the entry `system` added if absent.

    That entry holds the settings and hashes of code that identify the trial's system. The first
    release did not write it.
    """
    if stored.get("system"):
        return stored
    return stored | {"system": _first_release_facts(stored["config"], model)}


def _first_release_facts(config: dict[str, Any], model: Path) -> dict[str, Any]:
    """Return a trial's settings, with the hash of its fusion's code if that is a user's file.

    The first release kept that code only in the model's folder. If it cannot be read there, the
    settings are returned as they are.
    """
    if ".py" not in config.get("fusion", ""):
        return config
    try:
        fusion = read_json(model / "model.json")["config"]["fusion"]
        file_name, _, class_name = fusion.partition(":")
        source = (model / file_name).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return config
    return config | {"fusion code": digest([source, class_name])}


# Which code made a trial, a stage or a retriever that has no `made-by.json`


def is_unchecked(folder: Path) -> bool:
    """Say whether no release after the second has made or checked a trial or a stage.

    Such work may have one of the faults that those two releases had.
    """
    return not (folder / MADE_BY).exists() and not (folder / CHECKED).exists()


def is_from_an_early_release(folder: Path) -> bool:
    """Say whether only unedited early releases had a part in a folder's work.

    Such work records no hashes of files, but the release vouches for it, so it may be reused.
    """
    checked_by = _read_if_whole(folder / CHECKED).get("code", THIRD_RELEASE)
    if checked_by != THIRD_RELEASE:
        return False
    provenance = _read_if_whole(folder / "provenance.json")
    sources = _sources(provenance)
    if not provenance:
        # It is a retriever, or a stage of the first release. The trials that used it tell.
        for trial in _early_users(folder):
            sources |= _sources(_read_if_whole(trial / "provenance.json"))
    return bool(sources) and sources <= EARLY_RELEASES


def unrecorded_code(source: str | None, released: str) -> set[str]:
    """Name each version of the code that made a trial which has no `made-by.json`.

    `source` has their hashes, joined by ` + `. An early release's hash is replaced by `released`,
    so that a report does not take two releases for different code.
    """
    versions = [version for version in (source or "").split(" + ") if version]
    return {released if version in EARLY_RELEASES else version for version in versions}


def first_use_of_stage(stage: Path, other_than: str) -> dict[str, Any]:
    """Return the provenance of the first trial that used a stage, or an empty one if none did.

    The first release kept no provenance in a stage, so that trial tells what trained it. The trial
    that is asking is passed over: `other_than` is the time at which it started.
    """
    provenances = []
    for trial in _trials_beside(stage):
        if stage.name in _read_if_whole(trial / "config.json").get("stages", []):
            provenances.append(_read_if_whole(trial / "provenance.json"))
    others = [record for record in provenances if record and record["started"] != other_than]
    return min(others, key=lambda record: record["started"], default={})


def _sources(provenance: dict[str, Any]) -> set[str]:
    """Return the hash of the code of each process that trained or scored a trial or a stage."""
    processes = [provenance, provenance.get("scored", {}), *provenance.get("sittings", [])]
    sources: set[str] = set()
    for process in processes:
        if process.get("source"):
            sources.update(process["source"].split(" + "))
    return sources


def _trials_beside(folder: Path) -> list[Path]:
    """List the trials of the results folder that a stage or a retriever lies in."""
    return sorted((folder.parents[1] / "trials").glob("*"))


def _early_users(folder: Path) -> Iterator[Path]:
    """Yield the early releases' trials that used a stage.

    `folder` may also be a retriever. Trials did not record which retriever they used, so in that
    case every early trial that used any retriever is yielded.
    """
    is_retriever = folder.parent.name == "retrievers"
    for trial in _trials_beside(folder):
        source = str(_read_if_whole(trial / "provenance.json").get("source"))
        if LATER_SOURCE in source:
            continue
        description = _read_if_whole(trial / "config.json")
        used_stage = folder.name in description.get("stages", [])
        used_a_retriever = "retriever_epochs" in description.get("config", {})
        if used_stage or (is_retriever and used_a_retriever):
            yield trial


# Notes about files of features


def current_order_note(stored: dict[str, Any] | list[str]) -> dict[str, Any]:
    """Return a note of the order that a file of features was used in, in today's form.

    Earlier releases wrote the order's hash alone, in a list.

    `mmt/vision/row_order.py` keeps such notes, to notice when a corpus's lines have been reordered
    and its features have not.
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
