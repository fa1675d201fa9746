"""The verdict on a stored audit."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mmt.data.corpus import Split
from mmt.scoring import audit
from mmt.scoring.gain import LEAST_BLEU
from mmt.scoring.records import Result
from mmt.scoring.sentence_metrics import Metric, applies, label_of
from mmt.trial.results_folder import TrialFolder

RIVALS = {"none": audit.NONE, "wrong": audit.WRONG, "blank": audit.BLANK, "noise": audit.NOISE}
# For a metric that trials do not record: from its name, a split and the name of the images.
Counting = Callable[[str, str, str], np.ndarray | None]


def verdict_on(
    folder: TrialFolder,
    splits: Mapping[str, Split],
    margins: Sequence[tuple[Metric, float]],
    counting: Counting = lambda *_: None,
) -> audit.Verdict:
    """On all its splits together. The first metric that it has is the primary one."""
    result = folder.result()
    assert result is not None
    verdict = _judged(folder, result, splits, margins, counting, {})
    if doubts := result.get("doubts"):
        sure = _judged(folder, result, splits, margins, counting, doubts)
        if not verdict.gaps and _gist(sure) != _gist(verdict):
            count = sum(len(rows) for by_images in doubts.values() for rows in by_images.values())
            verdict.withhold(
                f"it turns on {count:,} replies that may be no translations, which result.json "
                "lists as `doubts`"
            )
    return verdict


def _gist(verdict: audit.Verdict) -> tuple[str, bool]:
    return verdict.gain, verdict.dependence_words == audit.DEPENDS


def _judged(
    folder: TrialFolder,
    result: Result,
    splits: Mapping[str, Split],
    margins: Sequence[tuple[Metric, float]],
    counting: Counting,
    left_out: Mapping[str, Mapping[str, list[int]]],
) -> audit.Verdict:
    """`left_out` has the rows of translations to count as failed, by split and images."""
    figures = folder.figures()

    def named(kind: str, split: str) -> list[str]:
        return [n for n in result["failures"][split] if f"{n.partition('-')[0]}_" == kind]

    def kept_counts(metric: str, kind: str, split: str) -> np.ndarray | None:
        found = counts(metric, kind, split)
        if found is not None and metric != "nll" and split in left_out:
            found = found.copy()
            runs = found if kind else found[None]
            for run, images in zip(runs, named(kind, split) or ["right"], strict=True):
                run[left_out[split][images]] = 0
        return found

    def counts(metric: str, kind: str, split: str) -> np.ndarray | None:
        recorded = figures[split].arrays()
        if metric in ("bleu", "nll") or f"{kind}bleu" not in recorded:
            return recorded.get(kind + metric)
        found = [counting(metric, split, name) for name in named(kind, split) or [""]]
        whole = [each for each in found if each is not None]
        return None if len(whole) < len(found) else np.array(whole) if kind else whole[0]

    def joined(metric: str, kind: str) -> np.ndarray | None:
        parts = [
            each for split in figures if (each := kept_counts(metric, kind, split)) is not None
        ]
        return np.concatenate(parts, axis=-2)[None] if len(parts) == len(figures) else None

    measured = {}
    for metric, margin in margins:
        others = {rival: joined(metric.name, f"{kind}_") for kind, rival in RIVALS.items()}
        known = {rival: each for rival, each in others.items() if each is not None}
        right = joined(metric.name, "")
        if right is not None and audit.WRONG in known and applies(metric, right):
            kind = metric.kind
            facts = kind.of, kind.higher_is_better, margin, kind.digits
            measured[metric.name] = audit.Measured(label_of(metric), *facts, right, known)
    primary, nll = next(iter(measured.values())), measured.get("nll")
    further = [each for each in measured.values() if each is not primary and each is not nll]
    named_splits = (split for split in figures if split in splits)
    images = [name for s in named_splits for name in splits[s].groups[: len(figures[s].bleu)]]
    is_named = len(images) == primary.right.shape[1]
    verdict = audit.judge(primary, nll, further, images if is_named else None)
    if margins[0][0].name not in measured:
        verdict.caveats.append(f"it has no {label_of(margins[0][0])}, so {primary.name} decides")
    if max(scores["bleu"] for scores in result["scores"].values()) < LEAST_BLEU:
        verdict.withhold(f"it scores under {LEAST_BLEU} BLEU, so it hardly translates at all")
    return verdict
