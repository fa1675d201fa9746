"""The verdict on a stored audit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mmt.errors import InputError
from mmt.scoring.audit import Audit, Measured, judge_audit
from mmt.scoring.bootstrap import Runs
from mmt.scoring.split_scores import RIGHT
from mmt.scoring.verdict import BLANK, LEAST_BLEU, NOISE, NONE, WRONG, Dependence, Gain
from mmt.store.sentence_counts import Measure, SentenceCounts, image_names_of

RIVALS = {"none": NONE, "wrong": WRONG, "blank": BLANK, "noise": NOISE}  # by the kind of images
Rows = Mapping[str, Mapping[str, list[int]]]  # by split, and by the name of the images


def audit_of(trial: str, counts: SentenceCounts, measures: Sequence[Measure]) -> Audit:
    """Judge it on all its splits together, in the first of the metrics that it has."""
    result = counts.result(trial)
    audit = _judged(trial, counts, measures, {})
    if (doubts := result.get("doubts")) and not audit.verdict.gaps:
        sure = _judged(trial, counts, measures, doubts)
        if _gist(sure) != _gist(audit):
            count = sum(len(rows) for by_images in doubts.values() for rows in by_images.values())
            audit.withhold(
                f"it turns on {count:,} replies that may be no translations, which result.json "
                "lists as `doubts`"
            )
    return audit


def _gist(audit: Audit) -> tuple[Gain, bool]:
    return audit.verdict.gain, audit.verdict.dependence == Dependence.DEPENDS


def _judged(
    trial: str, counts: SentenceCounts, measures: Sequence[Measure], left_out: Rows
) -> Audit:
    """`left_out` has the translations to count as failed."""
    scores, figures = counts.result(trial)["scores"], counts.figures(trial)

    def runs(measure: Measure, kind: str) -> Runs | None:
        found = counts.runs((trial,), measure, tuple(scores), kind)
        if found is None or not left_out or measure.scale.is_per_token:
            return found
        kept, start = found.counts.copy(), 0
        for split in scores:
            for shuffle, images in enumerate(image_names_of(figures[split], kind)):
                rows = left_out.get(split, {}).get(images, [])
                kept[0, shuffle, [start + row for row in rows]] = 0
            start += len(figures[split].bleu)
        return replace(found, counts=kept)

    metrics = []
    for measure in measures:
        others = {rival: found for kind, rival in RIVALS.items() if (found := runs(measure, kind))}
        if WRONG in others and (right := runs(measure, RIGHT)):
            metrics.append(Measured(measure.scale, right, others))
    if not metrics:
        raise InputError(" ".join(counts.store.trial(trial).damage()))
    audit, wanted, used = judge_audit(metrics), measures[0].scale, metrics[0].scale
    if used != wanted:
        audit.verdict.caveats.append(f"it has no {wanted.label}, so {used.label} decides")
    if max(split_scores["bleu"] for split_scores in scores.values()) < LEAST_BLEU:
        audit.withhold(f"it scores under {LEAST_BLEU} BLEU, so it hardly translates at all")
    return audit
