"""Names that tell any stored systems apart, whichever commands trained them."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmt.data.masking import mask_files
from mmt.support.files import digest

BARE = ("pair", "backbone", "size", "fusion", "features", "objective")  # values that need no key
USUAL = ("mask", "weight_decay", "dropout", "learning_rate")  # tried first, as most often swept
CODE_KEYS = ("backbone", "fusion", "objective", "reward")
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
    keys = list(dict.fromkeys([*BARE, *USUAL, *(k for each in systems.values() for k in each)]))
    shown = {name: {k: worded(k, v) for k, v in each.items()} for name, each in systems.items()}
    varying = [k for k in BARE if len({each[k] for each in shown.values() if k in each}) > 1]
    names: dict[str, str] = {}

    def name(members: list[str], using: list[str]) -> None:
        groups = defaultdict(list)
        for member in members:
            groups[tuple(shown[member].get(key) for key in using)].append(member)
        for words, group in groups.items():
            kinds = {key: len({shown[each].get(key) for each in group}) for key in keys}
            if kinds[key := max(kinds, key=kinds.__getitem__)] > 1:
                name(group, [*using, key])
            else:
                names.update(dict.fromkeys(group, " ".join(filter(None, words))))

    name(list(systems), [key for key in BARE if key in varying or key == "fusion"] + ["audit"])
    return names


def worded(key: str, value: Any) -> str:
    if key == "fusion" and value == "none":
        return "text-only"
    if key == "data" or key.endswith(" code"):  # hashes
        return f"{key.split()[-1]}={str(value)[:6]}"
    text = f"{value:.12g}" if type(value) is float else str(value)
    return text if key in (*BARE, "audit") else f"{key}={shortened(key, text)}"


def shortened(key: str, text: str) -> str:
    """A prompt is known by its hash."""
    return digest(text)[:6] if key == "audit_prompt" else text
