"""An audited system's figures on one split. A sentence that failed counts in none of them."""

from dataclasses import dataclass

import numpy as np

from mmt.auditing.questions import RIGHT
from mmt.auditing.subject import Nll
from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.data.text_forms import lowered
from mmt.evaluation.evaluate import EXAMPLES, TRIAL_METRICS, Evaluation
from mmt.evaluation.likelihood import perplexity
from mmt.scoring import metrics
from mmt.scoring.records import ChangedSentence
from mmt.scoring.sentence_metrics import Chrf
from mmt.scoring.word_accuracy import color_accuracy

PREFIXES = {"wrong": "wrong_image", "blank": "blank_image", "noise": "noise", "none": "no_image"}


@dataclass(frozen=True)
class Replies:
    """Each by the name of the images: right, wrong-1 and so on, blank, noise and none."""

    sources: list[str]
    translations: dict[str, list[str]]
    failures: dict[str, list[int]]  # rows
    nll: dict[str, list[Nll]]  # empty if it gives no probabilities
    steps: tuple[str, ...]  # that brought the translations into the references' form

    def named(self, kind: str) -> list[str]:
        return [name for name in self.translations if name.partition("-")[0] == kind]

    def answered(self, *names: str) -> list[int]:
        failed = {row for name in names for row in self.failures[name]}
        return [row for row in range(len(self.sources)) if row not in failed]


def score_split(replies: Replies, split: Split, language: str, mask: Mask) -> Evaluation:
    result, kept = Evaluation(replies.translations[RIGHT]), replies.answered(RIGHT)

    def taken(lines: list[str]) -> list[str]:
        return [lines[row] for row in kept]

    def bleu_counts(name: str) -> np.ndarray:
        counts = metrics.bleu_counts(replies.translations[name], split.references, language)
        counts[replies.failures[name]] = 0
        return counts

    hypotheses, references = taken(result.hypotheses), split.references.changed(taken)
    for name in TRIAL_METRICS:
        value, signature = metrics.METRICS[name](hypotheses, references, language)
        result.scores[name] = value
        result.signatures[name] = metrics.with_steps(signature, "hyp", replies.steps)
    texts = map(lowered, (taken(split.source), hypotheses, references))
    result.scores |= color_accuracy(*texts, mask, language)  # type: ignore[call-arg,arg-type]
    result.sentences["bleu"] = bleu_counts(RIGHT)
    if replies.nll:
        result.sentences["nll"] = np.array(replies.nll[RIGHT])
        nll = float(metrics.mean_of(result.sentences["nll"].sum(0)))
        result.scores |= {"nll": nll, "perplexity": perplexity(nll)}
    for kind, prefix in PREFIXES.items():
        if names := replies.named(kind):
            bleu = result.sentences[f"{kind}_bleu"] = np.array(list(map(bleu_counts, names)))
            result.scores[f"{prefix}_bleu"] = float(metrics.bleu_of(bleu.sum(1)).mean())
        if names and replies.nll:
            nats = result.sentences[f"{kind}_nll"] = np.array([replies.nll[n] for n in names])
            result.scores[f"{prefix}_nll"] = float(metrics.mean_of(nats.sum(1)).mean())
    changed = [
        replies.translations[name][row] != result.hypotheses[row]
        for name in replies.named("wrong")
        for row in replies.answered(RIGHT, name)
    ]
    result.scores |= {"changed_share": float(np.mean(changed))} if changed else {}
    result.scores["failed_calls"] = sum(map(len, replies.failures.values()))
    result.most_changed = _most_changed(replies, split)
    return result


def _most_changed(replies: Replies, split: Split) -> list[ChangedSentence]:
    """By the rise in NLL. Without probabilities it is by the fall in chrF, and has no `cost`."""
    right, wrong = (replies.translations[name] for name in (RIGHT, "wrong-1"))
    references, chrf = split.references, Chrf(("", ""))
    if replies.nll:
        costs = np.array(replies.nll["wrong-1"])[:, 0] - np.array(replies.nll[RIGHT])[:, 0]
    else:
        costs = np.subtract(
            *(chrf.of(chrf.counts([], each, references)) for each in (right, wrong))
        )
    changed = [row for row in replies.answered(RIGHT, "wrong-1") if right[row] != wrong[row]]
    return [
        {
            "line": row + 1,
            "cost": float(costs[row]) if replies.nll else None,
            "source": replies.sources[row],
            "reference": references[row],
            "right": right[row],
            "wrong": wrong[row],
        }
        for row in sorted(changed, key=lambda row: -costs[row])[:EXAMPLES]
    ]
