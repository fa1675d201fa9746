"""The numbers that the two reproduced papers print, and when one may stand beside ours.

A *figure* here is such a number, as a BLEU score or a count of parameters. The report shows it only
if our system has the paper's corpus and the paper's *recipe*, its settings of training, with no
*departure*: no setting that differs. Otherwise a reader would compare unlike things.

A line of `published.csv` is one figure of one system, as printed: by split, or under `model` if it
has no split. Qian et al. name no split, and their figures are entered under validation. Wu et al.'s
‡ is entered as ††.
"""

import csv
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from grid.analysis.experiment import Experiment
from grid.design import System
from mmt.data.names import multi30k_name

MULTI30K_TRAIN = {  # the hash of the whole training text, for each pair that a paper uses
    "en-de": "80fb7e890def4838",
    "en-fr": "17084e86cb8869bc",
    "en-cs": "e66f3e9042a3ada0",
    "fr-en": "4d571cc080baf772",
}
SENTENCES = {  # in each split of the papers' corpora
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
NO_SPLIT = "model"  # the column of a figure that belongs to no split, such as a count of parameters


class PublishedFigure(NamedTuple):
    """A published figure."""

    paper: str
    text: str  # as printed, with any marks of significance or difference in brackets


def corpus_of(experiment: Experiment, pair: str) -> str | None:
    """Return which of the papers' corpora an experiment has the whole of, or None.

    Multi30K is known by the hash of its training text, and the others by the sizes of their splits.
    """
    training_digest = experiment.digests[pair].get("train")
    if pair in MULTI30K_TRAIN and training_digest == MULTI30K_TRAIN[pair]:
        return "multi30k"
    for corpus, sizes in SENTENCES.items():
        is_told_by_size = "train" in sizes
        if is_told_by_size and sizes == experiment.sizes[pair]:
            return corpus
    return None


@cache
def lines() -> list[dict[str, str]]:
    """Read `published.csv`, once, as a dict for each line."""
    text = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def figures(experiment: Experiment, system: System) -> dict[tuple[str, str], PublishedFigure]:
    """Return the published figures that apply to a system, by the figure's name and our split's.

    A figure applies if the system has its corpus, language pair and recipe, and the split has as
    many sentences as the paper's.
    """
    pair = system.settings["pair"]
    corpus = corpus_of(experiment, pair)
    if corpus is None:
        return {}
    columns = _columns_of_splits(experiment.sizes[pair], corpus)

    applicable = {}
    for line in lines():
        # A recipe of another kind of system has no entry, and one that is met has an empty entry.
        has_its_recipe = system.departures.get(line["settings"]) == {}
        if not has_its_recipe or line["corpus"] != corpus or line["pair"] != pair:
            continue
        for split, column in columns.items():
            if line.get(column):
                applicable[line["figure"], split] = PublishedFigure(line["paper"], line[column])
    return applicable


def _columns_of_splits(sizes: dict[str, int], corpus: str) -> dict[str, str]:
    """Return the column of `published.csv` for each of our splits that has the paper's size."""
    columns = {NO_SPLIT: NO_SPLIT}
    for split, size in sizes.items():
        column = multi30k_name(split)
        if size == SENTENCES[corpus].get(column):
            columns[split] = column
    return columns


def published_bleu(experiment: Experiment, system: System) -> dict[str, str]:
    """Return a system's published BLEU on each split, as the paper's name and the bare number.

    The report's table of scores shows these beside ours. Marks of significance are dropped.
    """
    by_split = {}
    for (figure, split), printed in figures(experiment, system).items():
        if figure == "bleu":
            number = re.split("[ †*]", printed.text)[0]
            by_split[split] = f"{printed.paper}: {number}"
    return by_split
