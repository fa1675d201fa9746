"""The papers' figures, and the systems that they may stand beside.

A line of `published.csv` is one figure of one system, as printed: by split, or under `model` if it
has none. P2 names no split, and is entered under validation. P1's ‡ is entered as ††.
"""

import csv
import re
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from mmt.data.split_names import multi30k_name
from mmt.resolve import resolve

MULTI30K_TRAIN = {
    "en-de": "80fb7e890def4838",
    "en-fr": "17084e86cb8869bc",
    "en-cs": "e66f3e9042a3ada0",
    "fr-en": "4d571cc080baf772",
}
SENTENCES = {
    "multi30k": {
        "val": 1014,
        "test_2016_flickr": 1000,
        "test_2017_flickr": 1000,
        "test_2017_mscoco": 461,
    },
    # Users prepare these two themselves, so no hash can tell them.
    "iwslt14": {"train": 160_239, "val": 7283, "test": 6750},
    "vatex": {"train": 129_955, "val": 7500, "test": 7500},
}
UNSCORED = ("seed", "audit_shuffles")  # keys that leave a recipe as it is
NO_SPLIT = "model"


def corpus_of(plan: Plan, pair: str) -> str | None:
    """Which of the papers' corpora this is, if it is all of one."""
    splits = plan.data.splits(pair)
    if "train" in splits and splits["train"].text_digest == MULTI30K_TRAIN.get(pair):
        return "multi30k"
    sizes = {name: len(split) for name, split in splits.items()}
    known = (name for name, each in SENTENCES.items() if "train" in each and each == sizes)
    return next(known, None)


@cache
def recipes(settings: str, pair: str) -> list[dict[str, Any]]:
    """From words `key=value`. `key=a|b` allows either, where a paper leaves a key in doubt."""
    given = dict(word.split("=") for word in settings.split())
    choices = product(*(values.split("|") for values in given.values()))
    return [resolve(dict(zip(given, each, strict=True), pair=pair)).flat() for each in choices]


def shares_fusion(system: SeedGroup, settings: str) -> bool:
    """Asked first, so that a report resolves only the few recipes that could be its own."""
    return f"fusion={system.settings.get('fusion')}" in settings.split()


def departures(system: SeedGroup, settings: str) -> dict[str, Any]:
    """Its keys whose values are not those of the recipe."""
    ours = {key: value for key, value in system.settings.items() if key not in UNSCORED}
    differing = (
        {key: value for key, value in ours.items() if key not in theirs or theirs[key] != value}
        for theirs in recipes(settings, ours["pair"])
    )
    return min(differing, key=len)


@cache
def lines() -> list[dict[str, str]]:
    text = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def _lines_about(plan: Plan, system: SeedGroup) -> list[dict[str, str]]:
    pair = system.settings["pair"]
    place = corpus_of(plan, pair), pair
    return [
        line
        for line in lines()
        if (line["corpus"], line["pair"]) == place and shares_fusion(system, line["settings"])
        if not departures(system, line["settings"])
    ]


def figures(plan: Plan, system: SeedGroup) -> dict[tuple[str, str], tuple[str, str]]:
    """By figure and split, the paper and its text. Empty unless corpus and recipe are its own."""
    found = {}
    for line in _lines_about(plan, system):
        columns = {NO_SPLIT: NO_SPLIT} | {
            name: multi30k_name(name)
            for name, split in plan.data.splits(line["pair"]).items()
            if len(split) == SENTENCES[line["corpus"]].get(multi30k_name(name))
        }
        for split, column in columns.items():
            if line.get(column):
                found[line["figure"], split] = line["paper"], line[column]
    return found


def published(plan: Plan, system: SeedGroup, figure: str = "bleu") -> dict[str, str]:
    """By split, the paper's name and the bare number."""
    return {
        split: f"{paper}: {re.split('[ †*]', text)[0]}"
        for (name, split), (paper, text) in figures(plan, system).items()
        if name == figure
    }
