"""Gather a fixed system's figures from its stored trials, and judge it.

A fixed system is one that `mmt audit` questioned, or whose output files it was given without those
of retrained controls. It is judged on all its splits together.
"""

from typing import NamedTuple

import numpy as np

from grid.analysis.experiment import SeedGroup
from grid.analysis.fixed_systems.false_gains import judge_translations
from grid.analysis.fixed_systems.rule import Judgement, Measured, judge
from grid.analysis.matchups import Matchup
from mmt.errors import InputError
from mmt.scoring.split_scores import RIGHT, images_of_kind
from mmt.scoring.verdict import BLANK, LEAST_BLEU, NOISE, NONE, TEXT_ONLY, WRONG, Gap, Verdict
from mmt.store.sentence_counts import Measure

# The rival that each kind of image stands for.
RIVALS = {"none": NONE, "wrong": WRONG, "blank": BLANK, "noise": NOISE}


class Audit(NamedTuple):
    """The verdict on a fixed system, and its comparisons in the form that the report reads."""

    verdict: Verdict
    matchups: dict[str, Matchup]  # by rival


def audit_of(system: SeedGroup, text_only: SeedGroup | None) -> Audit:
    """Judge a finished system in the space's metric, or else in the first one that it has.

    `text_only` is a model without images that the user has supplied as a further rival.
    """
    experiment = system.experiment
    measures = list(dict.fromkeys([experiment.primary, *experiment.measures.values()]))
    measures = [measure for measure in measures if not measure.own_set]
    figures = _Figures(system, text_only)

    metrics = []
    for measure in measures:
        if measured := figures.measured(measure):
            metrics.append(measured)
    if not metrics:
        raise InputError(" ".join(system.folders[0].damage()))

    if bleu := figures.measured(experiment.measures["bleu"]):
        judgement = judge_translations(metrics, bleu, figures.doubtful())
    else:  # The user gave only a score for each sentence, so there is no text to check.
        judgement = judge(metrics)

    _note_trained_sentences(judgement.verdict, figures.is_unseen)
    wanted, used = measures[0].scale, metrics[0].scale
    if used != wanted:
        judgement.verdict.caveats.append(f"it has no {wanted.label}, so {used.label} decides")
    _withhold_if_untranslated(judgement, system, metrics[0])
    return Audit(judgement.verdict, _matchups(judgement, system, text_only, measures))


class _Figures:
    """Reads a fixed system's figures for each sentence, on the sentences that a verdict may use.

    A system may have been trained on the corpus's training set, so the sentences that are in it
    too are left out. If that would leave none, all are kept, and there is no verdict anyway.
    """

    def __init__(self, system: SeedGroup, text_only: SeedGroup | None) -> None:
        self._system = system
        self._text_only = text_only
        self._splits = tuple(system.splits)
        self.is_unseen = system.experiment.counts.unseen(system.folders[0].id, self._splits)
        self._is_kept = self.is_unseen if self.is_unseen.any() else ~self.is_unseen

    def measured(self, measure: Measure) -> Measured | None:
        """Return the counts in one metric for every rival, or None if the system lacks it."""
        right = self._system.runs(measure, self._splits, RIGHT)
        if right is None:
            return None
        others = {}
        if self._text_only and (runs := self._text_only.runs(measure, self._splits)):
            others[TEXT_ONLY] = runs.on(self._is_kept)
        for kind, rival in RIVALS.items():
            if runs := self._system.runs(measure, self._splits, kind):
                others[rival] = runs.on(self._is_kept)
        if WRONG not in others:
            return None
        return Measured(measure.scale, right.on(self._is_kept), others)

    def doubtful(self) -> dict[str, np.ndarray]:
        """Mark, by rival, each sentence that has a doubtful output on either side."""
        with_right_image = self._doubtful_with(self._system, RIGHT)
        marks = {}
        for kind, rival in RIVALS.items():
            marks[rival] = with_right_image | self._doubtful_with(self._system, kind)
        if self._text_only:
            marks[TEXT_ONLY] = with_right_image | self._doubtful_with(self._text_only, RIGHT)
        return marks

    def _doubtful_with(self, system: SeedGroup, kind: str) -> np.ndarray:
        """Mark each sentence for which any run has a doubtful output with this kind of image."""
        figures = system.experiment.counts.figures(system.folders[0].id)
        by_split = []
        for split in self._splits:
            is_doubtful = np.zeros(len(figures[split]), bool)
            for result in system.results:
                rows_by_images = result.get("doubts", {}).get(split, {})
                for images in images_of_kind(kind, rows_by_images):
                    is_doubtful[rows_by_images[images]] = True
            by_split.append(is_doubtful)
        return np.concatenate(by_split)[self._is_kept]


def _note_trained_sentences(verdict: Verdict, is_unseen: np.ndarray) -> None:
    """Say how many sentences are in the training set too. With no others there is no verdict."""
    if not is_unseen.any():
        cause = "every sentence is also in the corpus's training set"
        verdict.gaps.append(Gap(cause, "Audit it on other sentences"))
    elif not is_unseen.all():
        share = f"{(~is_unseen).sum():,} of {len(is_unseen):,} sentences"
        verdict.caveats.append(f"it leaves out the {share} that are also in training")


def _withhold_if_untranslated(judgement: Judgement, system: SeedGroup, primary: Measured) -> None:
    """Give no verdict on a system that hardly translates, since any image may move its score."""
    bleu_scores = []
    for split in system.splits:
        bleu_scores += system.values(split, "bleu")
    scores_zero = primary.scale.higher_is_better and not primary.right.scores.any()
    if bleu_scores and max(bleu_scores) < LEAST_BLEU:
        judgement.withhold(f"it scores under {LEAST_BLEU} BLEU, so it hardly translates at all")
    elif scores_zero and not judgement.verdict.gaps:
        judgement.withhold(f"its {primary.scale.label} is 0, so it does not translate at all")


def _matchups(
    judgement: Judgement, system: SeedGroup, text_only: SeedGroup | None, measures: list[Measure]
) -> dict[str, Matchup]:
    """Put each rival's comparisons under the names of their metrics and splits."""
    metric_names = {measure.scale: measure.name for measure in measures}
    splits = tuple(system.splits)
    matchups = {}
    for rival, rows in judgement.comparisons.items():
        other_systems = [text_only] if text_only and rival == TEXT_ONLY else []
        outcomes = {(metric_names[row.scale], splits): row for row in rows}
        matchups[rival] = Matchup(rival, system, other_systems, outcomes)
    return matchups
