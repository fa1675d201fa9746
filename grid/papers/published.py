"""The papers' figures, and the systems that they may stand beside.

A line of `published.csv` is one figure of one system, as printed: by split, or under `model` if it
has none. Qian et al. name no split, and are entered under validation. Wu et al.'s ‡ is
entered as ††.
"""

import csv
import re
from functools import cache
from pathlib import Path

from grid.analysis.experiment import Experiment
from grid.design import System
from mmt.data.names import multi30k_name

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
NO_SPLIT = "model"


def corpus_of(experiment: Experiment, pair: str) -> str | None:
    """Which of the papers' corpora this is, if it is all of one."""
    if pair in MULTI30K_TRAIN and experiment.digests[pair].get("train") == MULTI30K_TRAIN[pair]:
        return "multi30k"
    sizes = experiment.sizes[pair]
    return next((name for name, own in SENTENCES.items() if "train" in own and own == sizes), None)


@cache
def lines() -> list[dict[str, str]]:
    text = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def figures(experiment: Experiment, system: System) -> dict[tuple[str, str], tuple[str, str]]:
    """By figure and split, the paper and its text. Empty unless corpus and recipe are its own."""
    pair, found = system.settings["pair"], {}
    corpus = corpus_of(experiment, pair)
    for line in lines():
        is_its_recipe = system.departures.get(line["settings"]) == {}
        if not is_its_recipe or (line["corpus"], line["pair"]) != (corpus, pair):
            continue
        columns = {NO_SPLIT: NO_SPLIT} | {
            split: multi30k_name(split)
            for split, size in experiment.sizes[pair].items()
            if size == SENTENCES[line["corpus"]].get(multi30k_name(split))
        }
        for split, column in columns.items():
            if line.get(column):
                found[line["figure"], split] = line["paper"], line[column]
    return found


def published_bleu(experiment: Experiment, system: System) -> dict[str, str]:
    """By split, the paper's name and the bare number."""
    return {
        split: f"{paper}: {re.split('[ †*]', text)[0]}"
        for (figure, split), (paper, text) in figures(experiment, system).items()
        if figure == "bleu"
    }
