"""Scoring what a system gave on one split, with the right images and with others."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from mmt.data.references import References
from mmt.scoring import metrics
from mmt.scoring.bootstrap import Statistic

RIGHT = "right"
TRIAL_METRICS = ("bleu", "chrf")  # the grid and `mmt score` get the slower ones from the hypotheses
OTHER_IMAGES = {  # each kind, with the start of its scores' names
    "wrong": "wrong_image",
    "mean": "mean_image",
    "blank": "blank_image",
    "noise": "noise",
    "none": "no_image",
}


def wrong_images(shuffle: int) -> str:
    """The name of a derangement of the images. `shuffle` counts from 0."""
    return f"wrong-{shuffle + 1}"


def images_of_kind(kind: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if name.partition("-")[0] == kind]


@dataclass
class SplitOutputs:
    """Each dict is by the name of the images: right, wrong-1 and so on, or another kind."""

    sources: list[str]  # as the system saw them
    translations: dict[str, list[str]] = field(default_factory=dict)  # in the references' form
    nll: dict[str, np.ndarray] = field(default_factory=dict)  # (sentences, 2): nats, and tokens
    failures: dict[str, list[int]] = field(default_factory=dict)  # rows, which count in no score
    wrong_rows: list[np.ndarray] = field(default_factory=list)  # whose image each shuffle gave
    steps: tuple[str, ...] = ()  # that brought the translations into the references' form
    as_written: list[str] = field(default_factory=list)  # before those, by a model of raw text

    def answered(self, *names: str) -> list[int]:
        failed = {row for name in names for row in self.failures.get(name, [])}
        return [row for row in range(len(self.sources)) if row not in failed]


@dataclass
class SplitScores:
    outputs: SplitOutputs
    scores: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    counts: dict[str, np.ndarray] = field(default_factory=dict)  # of each sentence


def score_outputs(outputs: SplitOutputs, references: References, language: str) -> SplitScores:
    found, answered = SplitScores(outputs), outputs.answered(RIGHT)
    hypotheses = [outputs.translations[RIGHT][row] for row in answered]
    wanted = references.changed(lambda lines: [lines[row] for row in answered])
    for metric in TRIAL_METRICS:
        found.scores[metric], signature = metrics.METRICS[metric](hypotheses, wanted, language)
        found.signatures[metric] = metrics.with_steps(signature, "hyp", outputs.steps)

    bleu = {}
    for images, lines in outputs.translations.items():
        bleu[images] = metrics.bleu_counts(lines, references, language)
        bleu[images][outputs.failures.get(images, [])] = 0
    found.counts["bleu"] = bleu[RIGHT]
    if outputs.nll:
        found.counts["nll"] = outputs.nll[RIGHT]
        found.scores["nll"] = float(metrics.mean_of(outputs.nll[RIGHT].sum(0)))
        found.scores["perplexity"] = metrics.perplexity(found.scores["nll"])
    _add_other_images(found, "bleu", bleu, metrics.bleu_of)
    _add_other_images(found, "nll", outputs.nll, metrics.mean_of)

    changed = [
        outputs.translations[images][row] != outputs.translations[RIGHT][row]
        for images in images_of_kind("wrong", outputs.translations)
        for row in outputs.answered(RIGHT, images)
    ]
    if changed:
        found.scores["changed_share"] = float(np.mean(changed))
    return found


def _add_other_images(
    found: SplitScores, metric: str, counts: dict[str, np.ndarray], statistic: Statistic
) -> None:
    for kind, prefix in OTHER_IMAGES.items():
        if names := images_of_kind(kind, counts):
            shuffles = found.counts[f"{kind}_{metric}"] = np.array([counts[n] for n in names])
            found.scores[f"{prefix}_{metric}"] = float(statistic(shuffles.sum(1)).mean())
