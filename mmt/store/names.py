"""Names for systems, such as `gated noise weight_decay=0.1`.

A *system* is what the trials that differ only in their seed have in common. Its name has one word
for each key that is needed to tell it from the systems that it is shown with. All of them are named
by the same keys, so a word that one name lacks never hides a value that the system has.

Only the choice of keys differs between the two callers. A space names its systems by the keys that
it sets (`words_of_systems`). `mmt trials` may list trials of no space, so it takes as few keys as
will tell them apart (`name_systems`).

A *key* is one setting, such as `dropout`, and a *space* is an experiment's YAML file. A system's
*facts* are its keys and, under names such as `fusion code`, the hash of each file of the user's
that a key names. The *fusion* is the part of a model that takes in the image. A *mask* hides source
words, and may be read from files, as in `mask=words:FILE+FILE`.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmt.data.masking import mask_files
from mmt.support.files import digest

# The values of these keys say enough by themselves, so they are shown without `key=`.
MAIN_KEYS = ("pair", "backbone", "size", "fusion", "features", "objective")
# A system that was trained elsewhere always goes by the value of one of these keys.
OUTSIDE_KEYS = ("audit", "outputs")
# These are the most often swept, so they are preferred where several keys would do.
USUAL_KEYS = ("mask", "weight_decay", "dropout", "learning_rate")
# The value of each of these may be the path of a user's file.
CODE_KEYS = ("backbone", "fusion", "objective", "reward", "trainer")
HASH_LENGTH = 6  # characters of a hash that a name shows

Facts = Mapping[str, Any]  # what the seeds of one system share: its keys, and hashes of its code
Labels = Mapping[str, str]  # by key, what to show for a value that is a path. "" hides the key.


def without_paths(facts: Facts) -> dict[str, Any]:
    """Return the facts with each path of a user's file cut down to the file's name.

    `StoredTrial` and the grid's plan hash the result to recognise a system, which must stay the
    same if its files are moved. The hashes among the facts still tell different files apart.
    """
    shortened_facts = dict(facts)
    for key in CODE_KEYS:
        if key in facts:
            shortened_facts[key] = Path(facts[key]).name
    if "mask code" in facts:  # This hash is there only if the mask is read from files.
        kind = facts["mask"].partition(":")[0]
        files = "+".join(path.name for path in mask_files(facts["mask"]))
        shortened_facts["mask"] = f"{kind}:{files}"
    return shortened_facts


def worded(key: str, value: Any) -> str:
    """Return the word that stands for one key's value in a name."""
    if key == "fusion" and value == "none":
        return "text-only"
    if key == "data":
        return f"data={str(value)[:HASH_LENGTH]}"
    if key.endswith(" code"):
        return f"code={str(value)[:HASH_LENGTH]}"
    text = f"{value:.12g}" if type(value) is float else str(value)
    if key in MAIN_KEYS or key in OUTSIDE_KEYS:
        return text
    return f"{key}={shortened(key, text)}"


def shortened(key: str, text: str) -> str:
    """Return a value as names and tables show it. A prompt is too long, so its hash stands in."""
    return digest(text)[:HASH_LENGTH] if key == "audit_prompt" else text


def _words(values: Facts, keys: Iterable[str]) -> dict[str, str]:
    """Return the system's word for each of `keys` that it has a value for, in that order."""
    return {key: worded(key, values[key]) for key in keys if key in values}


def name_from(words: Mapping[str, str], keys: Container[str], without: Container[str] = ()) -> str:
    """Join a system's words for `keys` into its name, and leave out those for `without`.

    If no word remains, the system goes by its fusion.
    """
    kept = []
    for key, word in words.items():
        is_wanted = key in keys or key in OUTSIDE_KEYS
        if is_wanted and key not in without:
            kept.append(word)
    return " ".join(kept) or words.get("fusion", "")


def words_of_systems(
    systems: Sequence[tuple[Facts, Labels]], set_keys: Iterable[str]
) -> tuple[list[dict[str, str]], list[str]]:
    """Return the words of each system of a space, and the keys that vary among those systems.

    `set_keys` are the keys that the space sets. Each of them that varies is named, even if the
    others would do, so that a name does not change when a table leaves another system out.
    """
    candidates = [key for key in dict.fromkeys([*MAIN_KEYS, *set_keys]) if key != "seed"]
    varying = _varying([settings for settings, _ in systems], candidates)
    longer_labels = _longer_labels_by_path(systems)

    all_words = []
    for settings, labels in systems:
        values = dict(settings)
        for key in labels.keys() & settings.keys():
            if labels[key]:
                values[key] = longer_labels.get(settings[key], labels[key])
            else:
                del values[key]
        all_words.append(_words(values, [*OUTSIDE_KEYS, *varying, "fusion"]))
    return all_words, varying


def name_systems(systems: Mapping[str, Facts]) -> dict[str, str]:
    """Name any stored systems, which are given by their ids.

    A name has the fusion, the main keys that vary, any mask, and as few further keys as it takes.
    The mask is named even if all have the same one, since it changes what their scores mean.
    """
    further_keys: list[str] = []
    for facts in systems.values():
        further_keys.extend(facts)
    every_key = list(dict.fromkeys([*MAIN_KEYS, *OUTSIDE_KEYS, *USUAL_KEYS, *further_keys]))
    words = {system: _words(facts, every_key) for system, facts in systems.items()}

    keys = {*OUTSIDE_KEYS, "fusion", "mask", *_varying(systems.values(), MAIN_KEYS)}
    keys = _enough_keys(words.values(), keys, every_key)

    names = {}
    for system, facts in systems.items():
        is_unmasked = facts.get("mask") == "none"
        names[system] = name_from(words[system], keys, without=["mask"] if is_unmasked else [])
    return names


def _varying(systems: Collection[Facts], keys: Iterable[str]) -> list[str]:
    """List the keys that take several values among the systems that have them."""
    varying = []
    for key in keys:
        values = {str(facts[key]) for facts in systems if key in facts}
        if len(values) > 1:
            varying.append(key)
    return varying


def _enough_keys(
    all_words: Collection[Mapping[str, str]], keys: set[str], candidates: Sequence[str]
) -> set[str]:
    """Add candidates to `keys`, the most telling first, until no more names can be told apart."""

    def count_names(using: set[str]) -> int:
        """Count the different names that the systems would have with these keys."""
        names = set()
        for words in all_words:
            names.add(tuple(words.get(key) for key in using))
        return len(names)

    most_names = count_names(set(candidates))
    while count_names(keys) < most_names:
        names_with = {key: count_names(keys | {key}) for key in candidates}
        keys = keys | {max(candidates, key=names_with.__getitem__)}
    return keys


def _longer_labels_by_path(systems: Sequence[tuple[Facts, Labels]]) -> dict[str, str]:
    """Return a longer label for each path that has the same label as another path.

    A label is usually a file's name, so two files of one name in different folders would otherwise
    give two systems the same name.
    """
    paths_by_label: dict[str, set[str]] = defaultdict(set)
    for facts, labels in systems:
        for key in labels.keys() & facts.keys():
            paths_by_label[labels[key]].add(facts[key])

    clashing: list[str] = []
    for label, paths in paths_by_label.items():
        if label and len(paths) > 1:
            clashing.extend(paths)
    return {path: _shortest_distinct_end(path, clashing) for path in clashing}


def _shortest_distinct_end(path: str, all_paths: Iterable[str]) -> str:
    """Return a file's name, with as many of its folders as tell it from the other files."""
    parts = Path(path).parts
    others = {Path(other).parts for other in all_paths} - {parts}
    depth = 1
    while any(other[-depth:] == parts[-depth:] for other in others):
        depth += 1
    return str(Path(*parts[-depth:]))
