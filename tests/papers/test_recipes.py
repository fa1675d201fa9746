"""The papers' recipes are pinned as data, apart from our defaults."""

import pytest

from grid.papers import published
from grid.papers.recipes import departures
from mmt.backbones.lstm import Lstm
from mmt.resolve import resolve

RECIPES = sorted({line["settings"] for line in published.lines()})
IMAGE_MLP = "backbone=lstm fusion=concat_mlp"


def settings_of(recipe, **changes):
    """What today's defaults make of a recipe's words."""
    given = dict(word.split("|")[0].split("=") for word in recipe.split())
    settings = resolve(given | changes).flat()
    del settings["seed"]
    return settings


@pytest.mark.parametrize("recipe", RECIPES)
def test_our_defaults_are_the_papers_recipe(recipe):
    found = departures(settings_of(recipe))[recipe]
    assert not found, "A default has changed, or a new key is missing from recipes.yaml."


def test_a_changed_default_is_a_departure(monkeypatch):
    monkeypatch.setitem(Lstm.recipes["mle"], "clip_norm", 1)
    assert departures(settings_of(IMAGE_MLP))[IMAGE_MLP] == {"clip_norm": 1}


def test_a_key_that_is_not_pinned_is_a_departure():
    assert departures(settings_of(IMAGE_MLP) | {"new_key": None})[IMAGE_MLP] == {"new_key": None}


@pytest.mark.parametrize("form", ["literal", "added", "equal"])
def test_a_former_concat_mlp_belongs_in_no_row_of_the_paper(form):
    assert departures(settings_of(IMAGE_MLP, mlp_form=form)) == {}
