"""How a system departs from the recipes of the papers' tables."""

from functools import cache
from itertools import product
from typing import Any

from grid.papers import published
from grid.papers.exhibits import described
from mmt.resolve import resolve

UNSCORED = ("audit_shuffles", "min_test_sentences")  # keys that leave a recipe as it is


@cache
def _recipes_with(fusion: str) -> list[str]:
    """Each is words `key=value`. `key=a|b` allows either, where a paper leaves a key in doubt."""
    exhibits = described().exhibits.values()
    recipes = {exhibit.recipe_of(system) for exhibit in exhibits for system in exhibit.systems()}
    recipes |= {line["settings"] for line in published.lines()}
    return sorted(recipe for recipe in recipes if f"fusion={fusion}" in recipe.split())


@cache
def _resolved(recipe: str, pair: str) -> list[dict[str, Any]]:
    given = dict(word.split("=") for word in recipe.split())
    choices = product(*(values.split("|") for values in given.values()))
    return [resolve(dict(zip(given, choice, strict=True), pair=pair)).flat() for choice in choices]


def _kind(settings: dict[str, Any]) -> list[Any]:
    keys = described()
    return [*map(settings.get, keys.told_by), *(bool(settings.get(k)) for k in keys.told_by_use_of)]


def departures(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each recipe of this kind of system, the settings whose values are not the recipe's."""
    ours, found = {key: value for key, value in settings.items() if key not in UNSCORED}, {}
    for recipe in _recipes_with(settings.get("fusion", "")):
        readings = _resolved(recipe, settings["pair"])
        if _kind(readings[0]) == _kind(settings):
            differing = (
                {key: value for key, value in ours.items() if (key, value) not in theirs.items()}
                for theirs in readings
            )
            found[recipe] = min(differing, key=len)
    return found
