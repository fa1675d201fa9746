"""The papers' BLEU: P1's Tables 1 and 3, and P2's Tables 1 and 2, which name no split."""

import csv
from functools import cache
from pathlib import Path

from grid.analysis.seed_groups import SeedGroup
from grid.plan import Key, Plan, system_key
from mmt.resolve import resolve

MULTI30K_TRAIN = {
    "en-de": "80fb7e890def4838",
    "en-fr": "17084e86cb8869bc",
    "en-cs": "e66f3e9042a3ada0",
}


def _comparable(key: Key) -> Key:
    return frozenset(item for item in key if item[0] != "audit_shuffles")


@cache
def _figures() -> dict[Key, dict[str, str]]:
    figures = {}
    for row in csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines()):
        paper, pair, settings = row.pop("paper"), row.pop("pair"), row.pop("settings")
        config = resolve({"pair": pair} | dict(part.split("=") for part in settings.split()))
        scores = {split: f"{paper}: {bleu}" for split, bleu in row.items() if bleu}
        figures[_comparable(system_key(config))] = scores
    return figures


def published(plan: Plan, system: SeedGroup) -> dict[str, str]:
    """By split. Empty unless the corpus is all of Multi30k and the recipe is the paper's."""
    pair = system.settings["pair"]
    if plan.data.splits(pair)["train"].text_digest != MULTI30K_TRAIN.get(pair):
        return {}
    return _figures().get(_comparable(system_key(system.cell.config)), {})
