"""Puts what a system gave on each split into the result and the folder of its run, or *trial*.

Every kind of trial ends with `add_scores` and `write_outputs`, so that comparisons and reports read
all kinds alike. Neither needs torch. A sentence's *counts* are the numbers, such as matching
n-grams, whose sums give a metric's score. They are stored so that the sentences can be resampled.
"""

import numpy as np

from mmt.data.names import first_rows
from mmt.data.split import Split
from mmt.scoring.split_scores import SplitOutputs, SplitScores
from mmt.store.folders import TrialFolder
from mmt.store.records import Result, SentenceFigures, joined_signatures


def add_scores(result: Result, scored: dict[str, SplitScores]) -> None:
    """Set a result's `scores`, by split, and its `signatures`, by metric, replacing any it had.

    A signature says how a metric was computed, as sacreBLEU's do.
    """
    result["scores"] = {}
    signatures = {}
    for name, split_scores in scored.items():
        if split_scores.scores:  # a test set without references is only translated
            result["scores"][name] = split_scores.scores
        signatures[name] = split_scores.signatures
    result["signatures"] = joined_signatures(signatures)


def write_outputs(folder: TrialFolder, scored: dict[str, SplitScores], splits: list[Split]) -> None:
    """Store each split's translations, and the figures of its sentences for later comparisons."""
    figures = {}
    for split in splits:
        if split.name not in scored:
            continue
        split_scores = scored[split.name]
        _write_translations(folder, split.name, split_scores.outputs)
        if split_scores.counts:
            figures[split.name] = _sentence_figures(split, split_scores)
    folder.write_figures(figures)


def _write_translations(folder: TrialFolder, split: str, outputs: SplitOutputs) -> None:
    """Store a split's translations with each kind of image, and any untokenised form of them."""
    for images, lines in outputs.translations.items():
        folder.write_hypotheses(split, lines, images)
    if len(outputs.translations) > 1:  # the report quotes the sentences that other images changed
        folder.write_sources(split, outputs.sources)
    if outputs.as_written:
        folder.write_hypotheses(f"raw/{split}", outputs.as_written)


def _sentence_figures(split: Split, split_scores: SplitScores) -> SentenceFigures:
    """Join each sentence's counts with what resampling must know of the sentences.

    That is which lines are resampled together, whose image each line got as its wrong one, and
    which lines the model has met in training.
    """
    wrong_rows = split_scores.outputs.wrong_rows
    return SentenceFigures(
        groups=np.array(first_rows(split.groups)),
        wrong_rows=np.array(wrong_rows) if wrong_rows else None,
        seen_rows=np.array(split.seen_rows) if split.seen_rows else None,
        **split_scores.counts,
    )
