"""A trained model on one split: translations, scores, and the sentence figures behind them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmt.data.corpus import Split
from mmt.evaluation.audit import awareness_p, can_audit, wrong_images
from mmt.evaluation.likelihood import measure, perplexity
from mmt.scoring import metrics
from mmt.scoring.colors import color_accuracy
from mmt.scoring.rewards import Reward
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

TRIAL_METRICS = ("bleu", "chrf")  # `mmt score` gives the slower ones from the hypotheses
EXAMPLES = 5


@dataclass
class Evaluation:
    hypotheses: list[str]
    scores: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    sentences: dict[str, np.ndarray] = field(default_factory=dict)  # what comparisons resample
    most_changed: list[dict[str, Any]] = field(default_factory=list)


def evaluate(
    translator: Translator, split: Split, images: Bank | None, audit_translations: bool
) -> Evaluation:
    examples = translator.examples(split.source, split.target, images)
    result = Evaluation(translator.best(examples))
    if split.target is None:
        return result
    config, language = translator.config, translator.config.system.pair.split("-")[1]
    for name in TRIAL_METRICS:
        score = metrics.METRICS[name](result.hypotheses, split.target, language)
        result.scores[name], result.signatures[name] = score
    likelihoods = measure(translator, examples)
    reward = Reward(config.reinforcement.reward if config.reinforcement else "bleu")
    result.scores |= {
        "nll": likelihoods.mean,
        "perplexity": perplexity(likelihoods.mean),
        "reward": reward.mean(result.hypotheses, split.target),
        **color_accuracy(split.source, result.hypotheses, split.target, translator.mask, language),
        **likelihoods.figures,
    }
    result.sentences = {
        "bleu": metrics.bleu_counts(result.hypotheses, split.target, language),
        "nll": np.stack([likelihoods.nll, likelihoods.tokens], axis=1),
    }
    if can_audit(translator, split):
        _audit(result, translator, split, images, audit_translations)
    return result


def _audit(
    result: Evaluation, translator: Translator, split: Split, images: Bank | None, translate: bool
) -> None:
    assert split.target is not None
    nll, translations = [], []
    for shuffle in [*range(translator.config.decoding.audit_shuffles), None]:
        with wrong_images(translator, split, images, shuffle) as examples:
            likelihoods = measure(translator, examples)
            nll.append(np.stack([likelihoods.nll, likelihoods.tokens], axis=1))
            if translate:
                translations.append(translator.best(examples))
    wrong, right = np.array(nll[:-1]), result.sentences["nll"][:, 0]
    result.sentences["wrong_nll"] = wrong
    result.scores |= {
        "wrong_image_nll": float(metrics.mean_of(wrong.sum(1)).mean()),
        "mean_image_nll": float(metrics.mean_of(nll[-1].sum(0))),
        "awareness_p": awareness_p(right, wrong[..., 0]),
    }
    if not translate:
        return
    language = translator.config.system.pair.split("-")[1]
    counts = np.array([metrics.bleu_counts(each, split.target, language) for each in translations])
    changed = np.array(translations[:-1], object) != np.array(result.hypotheses, object)
    result.sentences["wrong_bleu"] = counts[:-1]
    result.scores |= {
        "wrong_image_bleu": float(metrics.bleu_of(counts[:-1].sum(1)).mean()),
        "mean_image_bleu": float(metrics.bleu_of(counts[-1].sum(0))),
        "changed_share": float(changed.mean()),
    }
    costs = wrong[0, :, 0] - right
    result.most_changed = [
        {
            "line": row + 1,
            "cost": float(costs[row]),
            "source": translator.mask.apply(split.source[row]),
            "reference": split.target[row],
            "right": result.hypotheses[row],
            "wrong": translations[0][row],
        }
        for row in [row for row in np.argsort(-costs).tolist() if changed[0, row]][:EXAMPLES]
    ]
