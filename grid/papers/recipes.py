"""How a system departs from the recipes of the papers' tables, which `recipes.yaml` pins.

A *recipe* is all the settings, or *keys*, with which a reproduced paper trained one system. It is
named by words such as `fusion=gated features=noise`, where the *fusion* is the way that the image
enters the model. Where a paper leaves a key in doubt, `key=a|b` allows either value, and each
choice among such values is one *reading* of the recipe.

A *departure* is a setting in which a system differs from the nearest reading. The report shows
published numbers only beside a system that has none. Nothing here reads our own defaults, so a
change to them cannot pass for the paper's recipe.
"""

import json
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from grid.design import Design
from grid.papers import published
from grid.papers.exhibits import described
from mmt.data.plain_yaml import read_yaml

Settings = dict[str, Any]
# These say what a system is tested on, and so are no part of its recipe.
NOT_OF_A_RECIPE = ("pair", "audit_shuffles", "min_test_sentences")
# The sections of `recipes.yaml`, in the order in which each may overrule the last.
SECTIONS = ("backbone", "size", "objective", "fusion")


def departures(settings: Settings) -> dict[str, Settings]:
    """For each recipe of this kind of system, return the settings that differ from the recipe's.

    An empty dict says that the system follows that recipe. Recipes of other kinds of system have no
    entry.
    """
    ours = {key: value for key, value in settings.items() if key not in NOT_OF_A_RECIPE}
    by_recipe = {}
    for recipe in _recipes_with(settings.get("fusion", "")):
        readings = _readings(recipe)
        if _is_same_kind(ours, readings[0]):
            differences = [_differences(ours, theirs) for theirs in readings]
            by_recipe[recipe] = min(differences, key=len)
    return by_recipe


def with_current_departures(design: Design) -> Design:
    """Return a stored experiment's design with each system's departures worked out afresh.

    The release that recorded the design may have misread a paper, and its departures with it.
    """
    systems = {
        name: replace(system, departures=departures(system.settings))
        for name, system in design.systems.items()
    }
    return replace(design, systems=systems)


def _differences(ours: Settings, theirs: Settings) -> Settings:
    """Return our settings that a reading of a recipe lacks, or has another value for."""
    return {key: value for key, value in ours.items() if key not in theirs or theirs[key] != value}


def _is_same_kind(ours: Settings, theirs: Settings) -> bool:
    """Tell whether a system belongs in the recipe's row of a table, if only with departures.

    It must have the recipe's values for the keys in `told_by`. For those in `told_by_use_of`, it
    need only be zero where the recipe is zero, and not elsewhere.
    """
    for key in described().told_by:
        if key in ours and ours[key] != theirs.get(key):
            return False
    for key in described().told_by_use_of:
        we_use_it = bool(ours.get(key))
        they_use_it = bool(theirs.get(key))
        if we_use_it != they_use_it:
            return False
    return True


@cache
def _recipes_with(fusion: str) -> list[str]:
    """List the recipes with this fusion that a paper's tables, plots or published numbers name."""
    recipes = {line["settings"] for line in published.lines()}
    for exhibit in described().exhibits.values():
        recipes.update(exhibit.recipe_of(system) for system in exhibit.systems())
    return sorted(recipe for recipe in recipes if f"fusion={fusion}" in recipe.split())


@cache
def _readings(recipe: str) -> list[Settings]:
    """Return the recipe's full settings, once for each choice among the values in doubt."""
    allowed_values = {}
    for word in recipe.split():
        key, values = word.split("=")
        allowed_values[key] = values.split("|")

    readings = []
    for choice in product(*allowed_values.values()):
        named_values = dict(zip(allowed_values, choice, strict=True))
        readings.append(_completed(named_values))
    return readings


def _completed(typed_keys: dict[str, str]) -> Settings:
    """Return a reading's full settings: the typed keys, and the pinned value of every other."""
    pinned = _pinned()
    texts = pinned["shared"] | typed_keys
    for key in SECTIONS:
        # The value so far, such as the backbone's name, picks that section's entry.
        entry = pinned[key].get(texts.get(key), {})
        texts = texts | entry | typed_keys
    return {key: _typed(text) for key, text in texts.items()}


@cache
def _pinned() -> dict[str, Any]:
    """Read `recipes.yaml`, once, with every value as text."""
    return read_yaml(Path(__file__).with_suffix(".yaml"))


def _typed(text: str) -> Any:
    """Read a number, `true`, `false` or `null`. Anything else is a name."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return text
