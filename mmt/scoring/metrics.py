"""Scores of translations, each with a signature that says how it was computed."""

from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER

from mmt.data.tokenizing import detokenize, looks_tokenized
from mmt.errors import InputError

UNSPACED = {"zh": "zh", "ja": "char"}  # sacreBLEU's tokeniser, where spaces do not split words


class Score(NamedTuple):
    value: float
    signature: str


def _paper_bleu(language: str, **options: Any) -> BLEU:
    return BLEU(
        tokenize=UNSPACED.get(language, "none"), smooth_method="none", force=True, **options
    )


def bleu_counts(hypotheses: list[str], references: list[str], language: str = "") -> np.ndarray:
    """(sentences, 10): matches and totals of the four orders, then both lengths."""
    return _ngram_counts(_paper_bleu(language, effective_order=True), hypotheses, references)


def _ngram_counts(metric: BLEU, hypotheses: list[str], references: list[str]) -> np.ndarray:
    pairs = zip(hypotheses, references, strict=True)
    scores = (metric.sentence_score(hypothesis, [reference]) for hypothesis, reference in pairs)
    return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores])


def bleu_of(sums: np.ndarray) -> np.ndarray:
    """Corpus BLEU from (..., 10) summed counts."""
    precisions = sums[..., :4] / np.maximum(sums[..., 4:8], 1)
    brevity = np.exp(np.minimum(0, 1 - sums[..., 9] / np.maximum(sums[..., 8], 1)))
    return 100 * brevity * precisions.prod(-1) ** 0.25


def mean_of(sums: np.ndarray) -> np.ndarray:
    """From (..., 2) summed values and summed weights, such as NLL and tokens."""
    return sums[..., 0] / sums[..., 1]


def _through(metric: Any, hypotheses: list[str], references: list[str]) -> Score:
    return Score(metric.corpus_score(hypotheses, [references]).score, str(metric.get_signature()))


def bleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """The papers': unsmoothed, on the tokens as they are."""
    return _through(_paper_bleu(language), hypotheses, references)


def _detokenized(lines: list[str], language: str) -> list[str]:
    is_tokenized = looks_tokenized(lines)
    return [detokenize(line, language or "en") for line in lines] if is_tokenized else lines


def _standard_bleu(language: str, **options: Any) -> BLEU:
    return BLEU(tokenize=UNSPACED.get(language, "13a"), force=True, **options)


def sacrebleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Standard sacreBLEU. Either side is first detokenised if it is tokenised."""
    sides = (_detokenized(side, language) for side in (hypotheses, references))
    return _through(_standard_bleu(language), *sides)


def sacrebleu_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    sides = (_detokenized(side, language) for side in (hypotheses, references))
    return _ngram_counts(_standard_bleu(language, effective_order=True), *sides)


def chrf(hypotheses: list[str], references: list[str], language: str) -> Score:
    return _through(CHRF(), hypotheses, references)


def _ter(language: str) -> TER:
    return TER(normalized=language in UNSPACED, asian_support=language in UNSPACED)


def ter(hypotheses: list[str], references: list[str], language: str) -> Score:
    return _through(_ter(language), hypotheses, references)


def ter_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    """(sentences, 2): a hundred times the edits, and the reference's length."""
    metric, pairs = _ter(language), zip(hypotheses, references, strict=True)
    scores: Any = (metric.sentence_score(text, [wanted]) for text, wanted in pairs)
    return np.array([[100 * each.num_edits, each.ref_length] for each in scores])


def meteor_scores(hypotheses: list[str], references: list[str], language: str) -> list[float]:
    import nltk
    from nltk.translate.meteor_score import single_meteor_score

    if language in UNSPACED:
        raise InputError(f"METEOR needs words split by spaces, which '{language}' lacks.")
    try:
        nltk.corpus.wordnet.ensure_loaded()
    except LookupError:
        raise InputError("METEOR needs WordNet: run `python -m nltk.downloader wordnet`.") from None
    pairs = zip(hypotheses, references, strict=True)
    return [100 * single_meteor_score(wanted.split(), text.split()) for text, wanted in pairs]


def meteor(hypotheses: list[str], references: list[str], language: str) -> Score:
    """NLTK's, as a mean of sentence scores. It does not compare with Java Meteor."""
    scores = meteor_scores(hypotheses, references, language)
    variant = "mean of sentences|stem:porter-en|synonyms:wordnet-en"
    return Score(float(np.mean(scores)), f"nltk:{metadata.version('nltk')}|{variant}")


METRICS: dict[str, Callable[[list[str], list[str], str], Score]] = {
    metric.__name__: metric for metric in (bleu, sacrebleu, chrf, ter, meteor)
}
