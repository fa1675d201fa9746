"""Gather a fixed system's scores from its stored runs, and judge it, for `findings.py`.

A *fixed* system is one that `mmt audit` questioned, or whose output files it was given without
those of retrained copies. Its *verdict* says whether it does better with its image than its
*rivals*: itself with other images or none, and any text-only model. It is judged on all its splits
together.

A `Measure` is a metric. Its *counts* are its numbers for each sentence, whose sums give the score,
and a `CountsByImage` holds them for the right images and for every rival. An output is
*doubtful* if it may be no translation, as a refusal is.
"""

from typing import NamedTuple

import numpy as np

from grid.analysis.experiment import SeedGroup
from grid.analysis.fixed_systems.false_gains import judge_translations
from grid.analysis.fixed_systems.rule import CountsByImage, Judgement, judge
from grid.analysis.matchups import Matchup
from mmt.errors import InputError
from mmt.scoring.split_scores import RIGHT, images_of_kind
from mmt.scoring.verdict import BLANK, LEAST_BLEU, NOISE, NONE, TEXT_ONLY, WRONG, Gap, Verdict
from mmt.store.sentence_counts import Measure

# The rival that each kind of image stands for.
RIVALS = {"none": NONE, "wrong": WRONG, "blank": BLANK, "noise": NOISE}


class FixedSystemVerdict(NamedTuple):
    """The verdict on a fixed system, and its comparisons in the form that the report reads."""

    verdict: Verdict
    matchups: dict[str, Matchup]  # by rival


def audit_of(group: SeedGroup, text_only: SeedGroup | None) -> FixedSystemVerdict:
    """Judge a finished system in the experiment's primary metric, or else in the first it has.

    `text_only` is a model without images that the user has supplied as a further rival. If no
    metric can be read, the stored run is damaged, and an InputError says how.
    """
    experiment = group.experiment
    measures = list(dict.fromkeys([experiment.primary, *experiment.measures.values()]))
    # Contrastive accuracy has a test set of its own, on which `findings.py` judges the system.
    measures = [measure for measure in measures if not measure.own_set]
    reader = _SentenceReader(group, text_only)

    metrics = []
    for measure in measures:
        if metric := reader.counts_in(measure):
            metrics.append(metric)
    if not metrics:
        raise InputError(" ".join(group.folders[0].damage()))

    if bleu := reader.counts_in(experiment.measures["bleu"]):
        judgement = judge_translations(metrics, bleu, reader.doubtful())
    else:  # The user gave only a score for each sentence, so there is no text to check.
        judgement = judge(metrics)

    _note_trained_sentences(judgement.verdict, reader.is_unseen)
    primary_scale = measures[0].scale
    deciding_scale = metrics[0].scale
    if deciding_scale != primary_scale:
        caveat = f"it has no {primary_scale.label}, so {deciding_scale.label} decides"
        judgement.verdict.caveats.append(caveat)
    _withhold_if_untranslated(judgement, group, metrics[0])
    return FixedSystemVerdict(judgement.verdict, _matchups(judgement, group, text_only, measures))


class _SentenceReader:
    """Reads a fixed system's counts and doubtful outputs, on the sentences that a verdict may use.

    A system may have been trained on the corpus's training set, so the sentences that are in it
    too are left out. If that would leave none, all are kept, and there is no verdict anyway.
    """

    def __init__(self, group: SeedGroup, text_only: SeedGroup | None) -> None:
        self._group = group
        self._text_only = text_only
        self._splits = tuple(group.splits)
        self.is_unseen = group.experiment.counts.unseen(group.folders[0].id, self._splits)
        self._is_kept = self.is_unseen if self.is_unseen.any() else np.ones_like(self.is_unseen)

    def counts_in(self, measure: Measure) -> CountsByImage | None:
        """Return one metric's counts with the right images, and for each rival that has them.

        Return None if the system lacks this metric with the right images or with wrong ones, since
        every verdict needs both.
        """
        right = self._group.runs(measure, self._splits, RIGHT)
        if right is None:
            return None
        others = {}
        if self._text_only and (runs := self._text_only.runs(measure, self._splits)):
            others[TEXT_ONLY] = runs.on(self._is_kept)
        for kind, rival in RIVALS.items():
            if runs := self._group.runs(measure, self._splits, kind):
                others[rival] = runs.on(self._is_kept)
        if WRONG not in others:
            return None
        return CountsByImage(measure.scale, right.on(self._is_kept), others)

    def doubtful(self) -> dict[str, np.ndarray]:
        """Mark, by rival, each sentence that has a doubtful output on either side.

        The verdict is drawn again without these sentences, to see whether it rests on them.
        """
        with_right_image = self._doubtful_with(self._group, RIGHT)
        marks = {}
        for kind, rival in RIVALS.items():
            marks[rival] = with_right_image | self._doubtful_with(self._group, kind)
        if self._text_only:
            marks[TEXT_ONLY] = with_right_image | self._doubtful_with(self._text_only, RIGHT)
        return marks

    def _doubtful_with(self, group: SeedGroup, kind: str) -> np.ndarray:
        """Mark each sentence for which any run has a doubtful output with this kind of image."""
        stored_counts = group.experiment.counts.figures(group.folders[0].id)
        by_split = []
        for split in self._splits:
            is_doubtful = np.zeros(len(stored_counts[split]), bool)
            for result in group.results:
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


def _withhold_if_untranslated(
    judgement: Judgement, group: SeedGroup, primary: CountsByImage
) -> None:
    """Give no verdict on a system that hardly translates, since any image may move its score."""
    bleu_scores = []
    for split in group.splits:
        bleu_scores += group.values(split, "bleu")
    scores_zero = primary.scale.higher_is_better and not primary.right.scores.any()
    if bleu_scores and max(bleu_scores) < LEAST_BLEU:
        judgement.withhold(f"it scores under {LEAST_BLEU} BLEU, so it hardly translates at all")
    elif scores_zero and not judgement.verdict.gaps:
        judgement.withhold(f"its {primary.scale.label} is 0, so it does not translate at all")


def _matchups(
    judgement: Judgement, group: SeedGroup, text_only: SeedGroup | None, measures: list[Measure]
) -> dict[str, Matchup]:
    """Put each rival's comparisons under the names of their metrics and splits.

    That is the form in which a trained model's comparisons come, so the report can show both alike.
    """
    metric_names = {measure.scale: measure.name for measure in measures}
    splits = tuple(group.splits)
    matchups = {}
    for rival, comparisons in judgement.comparisons.items():
        other_systems = [text_only] if text_only and rival == TEXT_ONLY else []
        outcomes = {
            (metric_names[comparison.scale], splits): comparison for comparison in comparisons
        }
        matchups[rival] = Matchup(rival, group, other_systems, outcomes)
    return matchups
