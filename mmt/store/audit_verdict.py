"""The verdict on a stored audit."""

from collections.abc import Sequence

import numpy as np

from mmt.errors import InputError
from mmt.scoring.audit import Audit, Measured
from mmt.scoring.false_gains import judge_translations
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.split_scores import RIGHT, images_of_kind
from mmt.scoring.verdict import BLANK, LEAST_BLEU, NOISE, NONE, WRONG, Gap
from mmt.store.sentence_counts import Measure, SentenceCounts

RIVALS = {"none": NONE, "wrong": WRONG, "blank": BLANK, "noise": NOISE}  # by the kind of images


def audit_of(trial: str, counts: SentenceCounts, measures: Sequence[Measure]) -> Audit:
    """Judge it on all its splits together, in the first of the metrics that it has."""
    metrics = [found for measure in measures if (found := _measured(trial, counts, measure))]
    bleu = _measured(trial, counts, Measure.of(find_metric("bleu")))
    if not (metrics and bleu):
        raise InputError(" ".join(counts.store.trial(trial).damage()))
    doubtful = {rival: _doubtful(trial, counts, kind) for kind, rival in RIVALS.items()}
    unseen = counts.unseen(trial, tuple(counts.result(trial)["scores"]))
    if unseen.any():  # a system may have been trained on the corpus's training set
        metrics = [_on(metric, unseen) for metric in metrics]
        bleu = _on(bleu, unseen)
        doubtful = {rival: marked[unseen] for rival, marked in doubtful.items()}
    audit = judge_translations(metrics, bleu, doubtful)
    _tell_of_seen(audit, unseen)

    wanted, used = measures[0].scale, metrics[0].scale
    if used != wanted:
        audit.verdict.caveats.append(f"it has no {wanted.label}, so {used.label} decides")
    scores = counts.result(trial)["scores"]
    if max(split_scores["bleu"] for split_scores in scores.values()) < LEAST_BLEU:
        audit.withhold(f"it scores under {LEAST_BLEU} BLEU, so it hardly translates at all")
    return audit


def _measured(trial: str, counts: SentenceCounts, measure: Measure) -> Measured | None:
    """Gather its counts in one metric, with each kind of image. None if it lacks the metric."""
    splits = tuple(counts.result(trial)["scores"])
    others = {}
    for kind, rival in RIVALS.items():
        if runs := counts.runs((trial,), measure, splits, kind):
            others[rival] = runs
    right = counts.runs((trial,), measure, splits, RIGHT)
    return Measured(measure.scale, right, others) if right and WRONG in others else None


def _on(measured: Measured, kept: np.ndarray) -> Measured:
    """Keep only the sentences where `kept` is true."""
    others = {rival: runs.on(kept) for rival, runs in measured.others.items()}
    return Measured(measured.scale, measured.right.on(kept), others)


def _tell_of_seen(audit: Audit, unseen: np.ndarray) -> None:
    """Say how many sentences are in the training set too. With no others there is no verdict."""
    if not unseen.any():
        cause = "every sentence is also in the corpus's training set"
        audit.verdict.gaps.append(Gap(cause, "Audit it on other sentences"))
    elif not unseen.all():
        share = f"{(~unseen).sum():,} of {len(unseen):,} sentences"
        audit.verdict.caveats.append(f"it leaves out the {share} that are also in training")


def _doubtful(trial: str, counts: SentenceCounts, kind: str) -> np.ndarray:
    """Mark each sentence that has a doubtful reply with the right image, or with this kind."""
    result, marked = counts.result(trial), []
    for split in result["scores"]:
        rows_by_images = result.get("doubts", {}).get(split, {})
        marked.append(np.zeros(len(counts.figures(trial)[split].bleu), bool))
        for images in [RIGHT, *images_of_kind(kind, rows_by_images)]:
            marked[-1][rows_by_images.get(images, [])] = True
    return np.concatenate(marked)
