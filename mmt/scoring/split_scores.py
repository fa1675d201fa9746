"""Scoring what a system gave on one split, with the right images and with others.

Every kind of *trial*, one run of a trained or an audited system, ends here, so that all results
have the same names and meanings. A split may be translated several times, each time with other
*images*: `right`, `wrong-1`, `wrong-2` and so on for shuffles of the images, or a stand-in such as
`blank`. A *kind* of images is such a name without its number. A metric's *counts* are its numbers
for each sentence, which are stored so that systems can be compared later by resampling.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from mmt.data.references import References
from mmt.scoring import metrics
from mmt.scoring.bootstrap import Statistic

RIGHT = "right"
# The grid and `mmt score` compute the slower metrics later, from the stored translations.
TRIAL_METRICS = ("bleu", "chrf")
# Each other kind of images, with the start of its scores' names, as in `wrong_image_bleu`.
OTHER_IMAGES = {
    "wrong": "wrong_image",
    "mean": "mean_image",
    "blank": "blank_image",
    "noise": "noise",
    "none": "no_image",
}


def wrong_images(shuffle: int) -> str:
    """Return the name under which one shuffle's outputs are stored: `wrong-1` for shuffle 0."""
    return f"wrong-{shuffle + 1}"


def images_of_kind(kind: str, names: Iterable[str]) -> list[str]:
    """Return those of the names that are of one kind, as `wrong-2` is of the kind `wrong`."""
    return [name for name in names if name.partition("-")[0] == kind]


@dataclass
class SplitOutputs:
    """All that a system gave on one split. Each dict is by the name of the images."""

    sources: list[str]  # as the system saw them
    translations: dict[str, list[str]] = field(default_factory=dict)  # in the references' form
    nll: dict[str, np.ndarray] = field(default_factory=dict)  # (sentences, 2): nats, and tokens
    failures: dict[str, list[int]] = field(default_factory=dict)  # rows, which count in no score
    wrong_rows: list[np.ndarray] = field(default_factory=list)  # whose image each shuffle gave
    steps: tuple[str, ...] = ()  # that brought the translations into the references' form
    as_written: list[str] = field(default_factory=list)  # before those, by a model of raw text

    def answered(self, *names: str) -> list[int]:
        """Return the rows that the system translated with every one of these images."""
        failed: set[int] = set()
        for name in names:
            failed.update(self.failures.get(name, []))
        return [row for row in range(len(self.sources)) if row not in failed]


@dataclass
class SplitScores:
    """A split's outputs with their scores, under the names that a trial stores them by."""

    outputs: SplitOutputs
    scores: dict[str, float] = field(default_factory=dict)  # of the whole split
    signatures: dict[str, str] = field(default_factory=dict)  # how each metric was computed
    counts: dict[str, np.ndarray] = field(default_factory=dict)  # of each sentence, to resample


def score_outputs(outputs: SplitOutputs, references: References, language: str) -> SplitScores:
    """Score a split's translations and any likelihoods, with each kind of images that it has."""
    scored = SplitScores(outputs)
    _add_corpus_scores(scored, references, language)

    bleu_counts = {}
    for images, lines in outputs.translations.items():
        counts = metrics.bleu_counts(lines, references, language)
        counts[outputs.failures.get(images, [])] = 0  # which leaves them out of every sum
        bleu_counts[images] = counts
    scored.counts["bleu"] = bleu_counts[RIGHT]

    if outputs.nll:
        nll = float(metrics.mean_of(outputs.nll[RIGHT].sum(0)))
        scored.counts["nll"] = outputs.nll[RIGHT]
        scored.scores["nll"] = nll
        scored.scores["perplexity"] = metrics.perplexity(nll)

    _add_other_images(scored, "bleu", bleu_counts, metrics.bleu_of)
    _add_other_images(scored, "nll", outputs.nll, metrics.mean_of)
    _add_changed_share(scored)
    return scored


def _add_corpus_scores(scored: SplitScores, references: References, language: str) -> None:
    """Add BLEU and chrF with the right images, on the sentences that the system translated."""
    outputs = scored.outputs
    answered = outputs.answered(RIGHT)

    def answered_only(lines: list[str]) -> list[str]:
        return [lines[row] for row in answered]

    hypotheses = answered_only(outputs.translations[RIGHT])
    references = references.changed(answered_only)
    for name in TRIAL_METRICS:
        score = metrics.METRICS[name](hypotheses, references, language)
        scored.scores[name] = score.value
        scored.signatures[name] = metrics.with_steps(score.signature, "hyp", outputs.steps)


def _add_other_images(
    scored: SplitScores, metric: str, counts: dict[str, np.ndarray], statistic: Statistic
) -> None:
    """Add a metric's counts with each other kind of images, and its mean score over shuffles."""
    for kind, prefix in OTHER_IMAGES.items():
        names = images_of_kind(kind, counts)
        if not names:
            continue
        by_shuffle = np.array([counts[name] for name in names])  # (shuffles, sentences, counts)
        scored.counts[f"{kind}_{metric}"] = by_shuffle
        scored.scores[f"{prefix}_{metric}"] = float(statistic(by_shuffle.sum(1)).mean())


def _add_changed_share(scored: SplitScores) -> None:
    """Add the share of translations that a wrong image changes, if wrong images were tried."""
    outputs = scored.outputs
    is_changed = []
    for images in images_of_kind("wrong", outputs.translations):
        for row in outputs.answered(RIGHT, images):
            is_changed.append(outputs.translations[images][row] != outputs.translations[RIGHT][row])
    if is_changed:
        scored.scores["changed_share"] = float(np.mean(is_changed))
