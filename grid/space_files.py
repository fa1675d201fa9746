"""Reads a space from its YAML file, checks it, and writes one back.

A *space* lists the systems and seeds of an experiment, and its *sections* are the entries of its
file. A *shipped* space comes with the package, in `search_spaces/`. A *key* is one option, such as
`dropout`. A key is *swept* if each of its values is reported, and *tuned* if each system chooses
its best value. A *look* is a verdict at some number of seeds, after which more seeds may follow.
"""

import os
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

import search_spaces
from grid.ranges import is_range
from grid.space import Space, names_contrastive
from mmt.data.plain_yaml import read_yaml
from mmt.errors import InputError, unknown
from mmt.plugins.lookup import PLUG_IN_KEYS, names_file
from mmt.support.files import write_text
from mmt.support.paths import split_paths

SHIPPED = Path(search_spaces.__file__).parent
# These keys decide what is compared with what, so no system may choose them for itself.
UNTUNABLE_KEYS = {"pair", "fusion", "features", "mask"}
# The sections that decide which trials a space has.
TRIAL_SECTIONS = ("fixed", "products", "seeds", "controls", "tune", "looks")
# The value of one of these keys may be a file or a folder, or else a name of some other kind.
MAYBE_PATH_KEYS = ("audit", "audit_photos", "trainer")
# A key with one of these kinds of value names files after the colon, as in `mask=words:FILE`.
WITH_FILES = {("mask", "words"), ("mask", "positions"), ("metric", "ambiguous")}


def read_space(name: str) -> Space:
    """Read and check a shipped space by its name, or any space by its file.

    A relative path in the space is taken to start from the folder of the space's file.
    """
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    path = shipped.get(name.lower(), Path(name).expanduser())
    if not path.is_file() and not path.suffix:
        raise unknown("space", name, shipped)

    space = _validated(path, read_yaml(path))
    if conflict := _conflict_in_seeds(space) or _conflict_in_keys(space):
        raise InputError(f"{path}: {conflict}.")
    _anchor_paths(space, path.parent)
    space.contrastive = space.contrastive_set_for([space.metric, *space.metrics])
    return space


def write_space(path: Path, space: Space) -> None:
    """Write a space as YAML, with only the sections that differ from their defaults.

    This gives a file that `--space` can name, for a space that has no file of its own.
    """
    sections = space.model_dump(mode="json", exclude={"name", "file"}, exclude_defaults=True)
    write_text(path, yaml.safe_dump(sections, sort_keys=False, allow_unicode=True))


def is_outdated(recorded: Space) -> bool:
    """Say whether a recorded space is a shipped one that now asks for other trials.

    After such an upgrade, the space's name no longer resumes what was recorded.
    """
    if recorded.file or not (SHIPPED / f"{recorded.name}.yaml").exists():
        return False
    current = read_space(recorded.name)
    return any(getattr(current, name) != getattr(recorded, name) for name in TRIAL_SECTIONS)


def _validated(path: Path, sections: dict[str, Any]) -> Space:
    """Make a space of a file's sections. Refuse the first that is unknown or of the wrong type."""
    known = Space.model_fields.keys() - {"name", "file"}
    if others := sorted(sections.keys() - known):
        raise InputError(f"{path}: {unknown('section', others[0], known)}")
    file = "" if path.parent == SHIPPED else str(path.resolve())
    try:
        space = Space(name=path.stem, file=file, **sections)
    except ValidationError as error:
        fault = error.errors()[0]
        location = ".".join(str(part) for part in fault["loc"])
        raise InputError(f"{path}: {location}: {fault['msg']}.") from None
    primaries = [section for section in space.comparisons.values() if section.primary]
    if len(primaries) > 1:
        raise InputError(f"{path}: only one comparison can be primary.")
    return space


def _conflict_in_seeds(space: Space) -> str | None:
    """Say what is wrong with the way that a space gives its seeds, if anything is."""
    if space.looks and "seeds" in space.model_fields_set:
        return "give `looks` or `seeds`, not both"
    if space.looks != sorted(set(space.looks)):
        return "`looks` must rise, as in [4, 7, 10]"
    has_seed_as_key = any("seed" in axes for axes in [space.fixed, *space.products, space.tune])
    if space.is_adaptive and has_seed_as_key:
        return "with `tune` or `looks`, only `seeds` or `looks` may give the seeds"
    return None


def _conflict_in_keys(space: Space) -> str | None:
    """Say what is wrong with the keys that a space tunes or sweeps, if anything is."""
    swept = set()
    ranged = []
    for axes in [space.fixed, *space.products]:
        swept |= {key for key, values in axes.items() if len(values) > 1}
        ranged += [key for key, values in axes.items() if is_range(values)]

    if both := sorted(swept & space.tune.keys()):
        return f"{both[0]} is both tuned and swept"
    if untunable := sorted(UNTUNABLE_KEYS & space.tune.keys()):
        return f"{untunable[0]} decides what is compared, so it can be swept but not tuned"
    if "tuning" in space.model_fields_set and not space.tune:
        return "`tuning` does nothing without `tune`"
    if space.tune and space.pool_validation:
        return "`tune` chooses on validation, so `pool_validation` cannot add it to the test"
    if ranged:
        return f"{ranged[0]} is a range, which only `tune` takes"
    return None


def _anchor_paths(space: Space, folder: Path) -> None:
    """Change every path in a space to start from the space's own folder, and not the user's."""
    for axes in [space.fixed, space.tune, *space.products]:
        for key, values in axes.items():
            axes[key] = [_anchored(folder, key, value) for value in values]
    for comparison in space.comparisons.values():
        for side in (comparison.a, comparison.b):
            for key, value in side.items():
                side[key] = _anchored(folder, key, value)
    space.metric = _anchored(folder, "metric", space.metric)
    space.metrics = [_anchored(folder, "metric", metric) for metric in space.metrics]

    if contrastive := space.contrastive:
        contrastive.data = str(folder / Path(contrastive.data).expanduser())
        if contrastive.images:
            contrastive.images = str(folder / Path(contrastive.images).expanduser())
        if contrastive.weights and (folder / contrastive.weights).exists():  # It may be a name.
            contrastive.weights = str(folder / contrastive.weights)


def _anchored(folder: Path, key: str, value: str) -> str:
    """Return a key's value with any path in it starting from `folder`.

    Which part of a value is a path depends on the key. It may be the whole value, as for a plug-in,
    or the part after a colon, as in `words:FILE`. A value with no path is returned unchanged.
    """
    if key in (*PLUG_IN_KEYS, "metric") and names_file(value):
        return str(folder / Path(value).expanduser())
    if key in MAYBE_PATH_KEYS or (key == "backbone" and value.startswith("hf:")):
        return _anchored_if_present(folder, value)

    kind, _, argument = value.partition(":")
    if not argument:
        return value
    if (key, kind.lower()) in WITH_FILES:
        paths = [str(path) for path in split_paths(argument, folder)]
        return f"{kind}:{'+'.join(paths)}"
    is_checkpoint = kind.lower() == "comet" and argument.endswith(".ckpt")
    if key == "metric" and (is_checkpoint or names_contrastive(value)):
        return f"{kind}:{folder / Path(argument).expanduser()}"
    return value


def _anchored_if_present(folder: Path, value: str) -> str:
    """Return a value as a path from `folder` if that exists, since it may be a name or a URL."""
    prefix = "hf:" if value.startswith("hf:") else ""
    path = folder / Path(value.removeprefix(prefix)).expanduser()
    # `Path.exists` would raise an error for text that is too long to be a path.
    if value and os.path.exists(path):  # noqa: PTH110
        return f"{prefix}{path}"
    return value
