"""Names for systems, made of the keys that tell them apart."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mmt.data.masking import mask_files
from mmt.support.files import digest

BARE = ("pair", "backbone", "size", "fusion", "features", "objective")  # values that need no key
ALWAYS_NAMED = ("audit", "outputs")  # a system that was trained elsewhere goes by this value
USUAL = ("mask", "weight_decay", "dropout", "learning_rate")  # tried first, as most often swept
CODE_KEYS = ("backbone", "fusion", "objective", "reward", "trainer")
Facts = Mapping[str, Any]  # what the seeds of one system share


def without_paths(facts: Facts) -> dict[str, Any]:
    """A file is known by its name and the hash beside it, wherever it lay."""
    names = {key: Path(facts[key]).name for key in CODE_KEYS if key in facts}
    if "mask code" in facts:
        files = "+".join(path.name for path in mask_files(facts["mask"]))
        names["mask"] = f"{facts['mask'].partition(':')[0]}:{files}"
    return {**facts, **names}


def name_systems(systems: Mapping[str, Facts]) -> dict[str, str]:
    """The main axes that vary, and then no more keys than it takes."""
    keys = list(
        dict.fromkeys([*BARE, *USUAL, *(k for settings in systems.values() for k in settings)])
    )
    shown = {
        name: {k: worded(k, v) for k, v in settings.items()} for name, settings in systems.items()
    }
    varying = [k for k in BARE if len({words[k] for words in shown.values() if k in words}) > 1]
    names: dict[str, str] = {}

    def name(members: list[str], using: list[str]) -> None:
        groups = defaultdict(list)
        for member in members:
            groups[tuple(shown[member].get(key) for key in using)].append(member)
        for words, group in groups.items():
            kinds = {key: len({shown[member].get(key) for member in group}) for key in keys}
            if kinds[key := max(kinds, key=kinds.__getitem__)] > 1:
                name(group, [*using, key])
            else:
                names.update(dict.fromkeys(group, " ".join(filter(None, words))))

    name(
        list(systems), [key for key in BARE if key in varying or key == "fusion"] + [*ALWAYS_NAMED]
    )
    return names


def worded(key: str, value: Any) -> str:
    if key == "fusion" and value == "none":
        return "text-only"
    if key == "data" or key.endswith(" code"):  # hashes
        return f"{key.split()[-1]}={str(value)[:6]}"
    text = f"{value:.12g}" if type(value) is float else str(value)
    return text if key in (*BARE, *ALWAYS_NAMED) else f"{key}={shortened(key, text)}"


def shortened(key: str, text: str) -> str:
    """A prompt is known by its hash."""
    return digest(text)[:6] if key == "audit_prompt" else text


def words_of_systems(
    systems: Sequence[tuple[Mapping[str, Any], Mapping[str, str]]], set_keys: Iterable[str]
) -> tuple[list[dict[str, str]], list[str]]:
    """The words in the name of each system of a space, by key, and the keys that vary.

    A system is its keys, and the labels of those that are paths. Every key that the space sets and
    that varies is named, so a name does not change when another system is left out of a table.
    """
    keys = [key for key in dict.fromkeys([*BARE, *set_keys]) if key != "seed"]
    varying = [k for k in keys if len({str(flat[k]) for flat, _ in systems if k in flat}) > 1]
    paths = defaultdict(set)
    for flat, labels in systems:
        for key in labels.keys() & flat.keys():
            paths[labels[key]].add(flat[key])
    alike = _with_folders(
        [path for label, alike in paths.items() if label and len(alike) > 1 for path in alike]
    )
    found = []
    for flat, labels in systems:
        values = {
            **flat,
            **{k: label and alike.get(flat.get(k, ""), label) for k, label in labels.items()},
        }
        shown = [key for key in dict.fromkeys([*ALWAYS_NAMED, *varying, "fusion"]) if key in flat]
        found.append({key: worded(key, values[key]) for key in shown if labels.get(key) != ""})
    return found, varying


def name_from(
    words: Mapping[str, str], varying: Container[str], without: Container[str] = ()
) -> str:
    """A system's name, from its `words_of_systems`. The fusion stands where nothing else would."""
    kept = [
        w
        for key, w in words.items()
        if key not in without and (key in varying or key in ALWAYS_NAMED)
    ]
    return " ".join(kept) or words["fusion"]


def _with_folders(paths: list[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    parts = {path: Path(path).parts for path in paths}

    def label(own: tuple[str, ...]) -> str:
        others = [other for other in parts.values() if other != own]
        depth = next(n for n in count(1) if all(other[-n:] != own[-n:] for other in others))
        return str(Path(*own[-depth:]))

    return {path: label(its_parts) for path, its_parts in parts.items()}
