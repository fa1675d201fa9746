"""A system on one split: translations, scores, and the sentence figures behind them."""

from dataclasses import dataclass, field

import numpy as np

from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.data.text_forms import Changed, Form, lowered
from mmt.data.tokenizing import split_characters
from mmt.evaluation.audit import awareness_p, spoiled_images
from mmt.evaluation.likelihood import Likelihoods, perplexity
from mmt.evaluation.system import TranslationSystem, as_system
from mmt.scoring import metrics
from mmt.scoring.records import ChangedSentence, SentenceFigures
from mmt.scoring.word_accuracy import color_accuracy
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

TRIAL_METRICS = ("bleu", "chrf")  # `mmt score` gives the slower ones from the hypotheses
EXAMPLES = 5


@dataclass
class Evaluation:
    hypotheses: list[str]
    scores: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    sentences: dict[str, np.ndarray] = field(default_factory=dict)  # the fields of `figures`
    most_changed: list[ChangedSentence] = field(default_factory=list)
    with_other_images: dict[str, list[str]] = field(default_factory=dict)  # wrong-1, ... and mean
    as_written: list[str] = field(default_factory=list)  # by a model of raw text

    @property
    def figures(self) -> SentenceFigures:
        return SentenceFigures(**self.sentences)


def evaluate(
    translator: TranslationSystem | Translator,
    split: Split,
    images: Bank | None,
    audit_translations: bool,
) -> Evaluation:
    system = as_system(translator)
    tokenized = system.translate(split.source, images)
    result, target = Evaluation(system.written(tokenized)), split.target
    if target is None:
        return result
    language, mask = system.protocol.language, system.protocol.mask
    corpus, references = split.scored_as or split, split.references
    steps: tuple[str, ...] = ()
    if split.scored_as:
        result.as_written = result.hypotheses
        result.hypotheses, steps = _as_scored(result.as_written, split, language)
        tokenized = Form.of(corpus.target or []).convert(result.as_written, language)[0]
    hypotheses = result.hypotheses
    for name in TRIAL_METRICS:
        value, signature = metrics.METRICS[name](hypotheses, references, language)
        result.scores[name] = value
        result.signatures[name] = metrics.with_steps(signature, "hyp", steps)
    if split.scored_as:
        score = metrics.sacrebleu(result.as_written, target, language)
        result.scores["raw_bleu"], result.signatures["raw_bleu"] = score
    result.sentences["bleu"] = metrics.bleu_counts(hypotheses, references, language)
    if likelihoods := system.likelihoods(split.source, target, images):
        result.scores |= {"nll": likelihoods.mean, "perplexity": perplexity(likelihoods.mean)}
        result.sentences["nll"] = _nll_counts(likelihoods)
    result.scores["reward"] = system.protocol.reward.mean(tokenized, corpus.target or [])
    texts = [corpus.source, tokenized, corpus.target or []]
    sources, written, wanted = map(lowered, texts) if references.raw else texts
    result.scores |= color_accuracy(sources, written, wanted, mask, language)
    result.scores |= likelihoods.figures if likelihoods else {}

    nll, translations = [], []  # under each shuffle, and last with the mean image
    for spoiled in spoiled_images(system, split, images):
        with system.seeing_instead(spoiled) as own:
            if likelihoods := system.likelihoods(split.source, target, own):
                nll.append(_nll_counts(likelihoods))
            if audit_translations:
                found = system.written(system.translate(split.source, own))
                translations.append(_as_scored(found, split, language)[0])
    if nll:
        _add_wrong_nll(result, np.array(nll), split.image_names)
    if translations:
        _add_wrong_bleu(result, translations, references, language)
        names = [*(f"wrong-{number}" for number in range(1, len(translations))), "mean"]
        result.with_other_images = dict(zip(names, translations, strict=True))
    if nll and translations:
        result.most_changed = _most_changed(result, translations[0], split, mask)
    return result


def _as_scored(lines: list[str], split: Split, language: str) -> Changed:
    """Raw text is brought into the corpus's form, so that any two systems' scores compare."""
    if split.scored_as is None or split.references.raw:
        return lines, ()
    if "char" in split.steps:
        return list(map(split_characters, lines)), ("char",)
    return Form.of(split.references).convert(lines, language)


def _nll_counts(likelihoods: Likelihoods) -> np.ndarray:
    return np.stack([likelihoods.nll, likelihoods.tokens], axis=1)


def _add_wrong_nll(result: Evaluation, counts: np.ndarray, images: list[str]) -> None:
    wrong = result.sentences["wrong_nll"] = counts[:-1]
    result.scores |= {
        "wrong_image_nll": float(metrics.mean_of(wrong.sum(1)).mean()),
        "mean_image_nll": float(metrics.mean_of(counts[-1].sum(0))),
        "awareness_p": awareness_p(result.sentences["nll"][:, 0], wrong[..., 0], images),
    }


def _add_wrong_bleu(
    result: Evaluation, translations: list[list[str]], target: list[str], language: str
) -> None:
    counts = np.array([metrics.bleu_counts(each, target, language) for each in translations])
    changed = np.array(translations[:-1], object) != np.array(result.hypotheses, object)
    result.sentences["wrong_bleu"] = counts[:-1]
    result.scores |= {
        "wrong_image_bleu": float(metrics.bleu_of(counts[:-1].sum(1)).mean()),
        "mean_image_bleu": float(metrics.bleu_of(counts[-1].sum(0))),
        "changed_share": float(changed.mean()),
    }


def _most_changed(
    result: Evaluation, wrong: list[str], split: Split, mask: Mask
) -> list[ChangedSentence]:
    costs = result.sentences["wrong_nll"][0, :, 0] - result.sentences["nll"][:, 0]
    references = split.references
    changed = [row for row in np.argsort(-costs).tolist() if wrong[row] != result.hypotheses[row]]
    return [
        {
            "line": row + 1,
            "cost": float(costs[row]),
            "source": mask.apply(split.source[row]),
            "reference": references[row],
            "right": result.hypotheses[row],
            "wrong": wrong[row],
        }
        for row in changed[:EXAMPLES]
    ]
