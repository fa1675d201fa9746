"""Scores of translations, each with a signature that says how it was computed."""

import re
from collections.abc import Callable, Sequence
from importlib import metadata
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER

from mmt.data.references import References
from mmt.data.tokenizing import detokenize, looks_tokenized, split_characters
from mmt.errors import InputError

UNSPACED = {"zh": "zh", "ja": "char"}  # sacreBLEU's tokeniser, where spaces do not split words
NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])  # in WordNet's place, for characters


class Score(NamedTuple):
    value: float
    signature: str


def with_steps(signature: str, side: str, steps: Sequence[str]) -> str:
    """Says what was done to the user's `hyp` or `ref` before anything that it says already."""
    if not steps:
        return signature
    later = re.search(rf"\|{side}:([^|]*)", signature)
    rest = signature.replace(later[0], "") if later else signature
    return f"{rest}|{side}:{'.'.join([*steps, *(later.groups() if later else ())])}"


def _tokenizer(references: list[str], language: str, usual: str) -> str:
    references = References.of(references)
    usual = "char" if references.by_characters else "13a" if references.raw else usual
    return UNSPACED.get(language, usual)


def _are_lower_case(hypotheses: list[str], references: list[str]) -> bool:
    """Then the score holds against the cased references only if case is ignored."""
    columns = [hypotheses, *References.of(references).columns]
    return "".join(line for lines in columns for line in lines).islower()


def _paper_bleu(references: list[str], language: str, **options: Any) -> BLEU:
    tokenizer = _tokenizer(references, language, "none")
    return BLEU(tokenize=tokenizer, smooth_method="none", force=True, **options)


def bleu_counts(hypotheses: list[str], references: list[str], language: str = "") -> np.ndarray:
    """(sentences, 10): matches and totals of the four orders, then both lengths."""
    metric = _paper_bleu(references, language, effective_order=True)
    return _ngram_counts(metric, hypotheses, references)


def _ngram_counts(metric: BLEU, hypotheses: list[str], references: list[str]) -> np.ndarray:
    pairs = zip(hypotheses, References.of(references).by_sentence, strict=True)
    scores = (metric.sentence_score(hypothesis, wanted) for hypothesis, wanted in pairs)
    return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores])


def bleu_of(sums: np.ndarray) -> np.ndarray:
    """Corpus BLEU from (..., 10) summed counts."""
    precisions = sums[..., :4] / np.maximum(sums[..., 4:8], 1)
    brevity = np.exp(np.minimum(0, 1 - sums[..., 9] / np.maximum(sums[..., 8], 1)))
    return 100 * brevity * precisions.prod(-1) ** 0.25


def mean_of(sums: np.ndarray) -> np.ndarray:
    """From (..., 2) summed values and summed weights, such as NLL and tokens."""
    return sums[..., 0] / sums[..., 1]


def perplexity(nll: float) -> float:
    return float(np.exp(min(nll, 700)))  # a larger power overflows


def _through(metric: Any, hypotheses: list[str], references: list[str]) -> Score:
    references = References.of(references)
    value = metric.corpus_score(hypotheses, references.columns).score
    return Score(value, with_steps(str(metric.get_signature()), "ref", references.steps))


def bleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """The papers': unsmoothed, on the tokens as they are. A cased corpus's are those of 13a."""
    metric = _paper_bleu(references, language, lowercase=_are_lower_case(hypotheses, references))
    return _through(metric, hypotheses, references)


def _detokenized(
    hypotheses: list[str], references: list[str], language: str
) -> tuple[list[str], References]:
    def plain(lines: list[str]) -> list[str]:
        is_tokenized = looks_tokenized(lines)
        return [detokenize(line, language or "en") for line in lines] if is_tokenized else lines

    return plain(hypotheses), References.of(references).changed(plain, "detok")


def _standard_bleu(references: list[str], language: str, **options: Any) -> BLEU:
    return BLEU(tokenize=_tokenizer(references, language, "13a"), force=True, **options)


def sacrebleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Standard sacreBLEU. Either side is first detokenised if it is tokenised."""
    sides = _detokenized(hypotheses, references, language)
    metric = _standard_bleu(references, language, lowercase=_are_lower_case(*sides))
    value, signature = _through(metric, *sides)
    return Score(value, with_steps(signature, "hyp", ["detok"] * (sides[0] != hypotheses)))


def sacrebleu_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    metric = _standard_bleu(references, language, effective_order=True)
    return _ngram_counts(metric, *_detokenized(hypotheses, references, language))


def chrf(hypotheses: list[str], references: list[str], language: str) -> Score:
    metric = CHRF(lowercase=_are_lower_case(hypotheses, references))
    return _through(metric, hypotheses, references)


def _ter(language: str) -> TER:
    return TER(normalized=language in UNSPACED, asian_support=language in UNSPACED)


def _for_ter(
    hypotheses: list[str], references: list[str], language: str
) -> tuple[list[str], References]:
    """TER itself splits only Chinese and Japanese."""

    def split(lines: list[str]) -> list[str]:
        return list(map(split_characters, lines))

    references = References.of(references)
    if references.by_characters and language not in UNSPACED:
        return split(hypotheses), references.changed(split, "char")
    return hypotheses, references


def ter(hypotheses: list[str], references: list[str], language: str) -> Score:
    sides = _for_ter(hypotheses, references, language)
    value, signature = _through(_ter(language), *sides)
    return Score(value, with_steps(signature, "hyp", ["char"] * (sides[0] != hypotheses)))


def ter_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    """(sentences, 2): a hundred times the edits, and the references' mean length."""
    hypotheses, references = _for_ter(hypotheses, references, language)
    metric, pairs = _ter(language), zip(hypotheses, references.by_sentence, strict=True)
    scores: Any = (metric.sentence_score(text, wanted) for text, wanted in pairs)
    return np.array([[100 * score.num_edits, score.ref_length] for score in scores])


def _is_unspaced(references: References, language: str) -> bool:
    return language in UNSPACED or references.by_characters


def _characters(text: str) -> list[str]:
    return split_characters(text).split()


def meteor_scores(hypotheses: list[str], references: list[str], language: str) -> list[float]:
    import nltk
    from nltk.translate.meteor_score import meteor_score

    references = References.of(references)
    if _is_unspaced(references, language):
        return [
            100 * meteor_score(map(_characters, wanted), _characters(text), wordnet=NO_SYNONYMS)
            for text, wanted in zip(hypotheses, references.by_sentence, strict=True)
        ]
    try:
        nltk.corpus.wordnet.ensure_loaded()
    except LookupError:
        raise InputError("METEOR needs WordNet: run `python -m nltk.downloader wordnet`.") from None
    pairs = zip(hypotheses, references.by_sentence, strict=True)
    return [100 * meteor_score(map(str.split, wanted), text.split()) for text, wanted in pairs]


def meteor(hypotheses: list[str], references: list[str], language: str) -> Score:
    """NLTK's, as a mean of sentence scores. It does not compare with Java Meteor."""
    scores, wanted = meteor_scores(hypotheses, references, language), References.of(references)
    units = "tok:char" if _is_unspaced(wanted, language) else "stem:porter-en|synonyms:wordnet-en"
    variant = f"mean of sentences|{units}|nrefs:{len(wanted.columns)}"
    signature = with_steps(f"nltk:{metadata.version('nltk')}|{variant}", "ref", wanted.steps)
    return Score(float(np.mean(scores)), signature)


METRICS: dict[str, Callable[[list[str], list[str], str], Score]] = {
    metric.__name__: metric for metric in (bleu, sacrebleu, chrf, ter, meteor)
}
