"""Scores of translations, each with a signature that says how it was computed."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER

from mmt.data.references import References
from mmt.data.tokenizing import detokenize, looks_tokenized, split_characters
from mmt.errors import InputError
from mmt.scoring import ngrams

UNSPACED = {"zh": "zh", "ja": "char"}  # sacreBLEU's tokeniser, where spaces do not split words
NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])  # in WordNet's place, for characters
BLEU_ORDERS, CHRF_ORDERS, CHRF_BETA = 4, 6, 2
# The columns of BLEU's counts.
MATCHES, TOTALS, OUTPUT_LENGTH, REFERENCE_LENGTH = slice(0, 4), slice(4, 8), 8, 9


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


def bleu_counts(hypotheses: list[str], references: list[str], language: str = "") -> np.ndarray:
    """(sentences, 10): matches and totals of the four orders, then both lengths."""
    return _ngram_counts(_tokenizer(references, language, "none"), hypotheses, references)


@cache
def _sacrebleus_tokenizer(name: str) -> Callable[[str], str]:
    """Return the one instance of it, since each remembers the lines that it has split."""
    return BLEU(tokenize=name).tokenizer


def _ngram_counts(tokenizer: str, hypotheses: list[str], references: list[str]) -> np.ndarray:
    tokenize = _sacrebleus_tokenizer(tokenizer)

    def words(lines: list[str]) -> list[list[str]]:
        return [tokenize(line.rstrip()).split() for line in lines]

    written = words(hypotheses)
    wanted = [words(column) for column in References.of(references).columns]
    matches = ngrams.word_matches(written, wanted, BLEU_ORDERS)
    totals = ngrams.totals(written, BLEU_ORDERS)

    # Of several references, the one of the nearest length counts, and of two such the shorter.
    length = totals[:, 0]
    their_lengths = np.sort([ngrams.totals(column, 1)[:, 0] for column in wanted], axis=0)
    nearest = abs(their_lengths - length).argmin(0)
    return np.column_stack([matches, totals, length, their_lengths[nearest, range(len(length))]])


def bleu_of(sums: np.ndarray) -> np.ndarray:
    """Corpus BLEU from (..., 10) summed counts."""
    precisions = sums[..., MATCHES] / np.maximum(sums[..., TOTALS], 1)
    shortness = sums[..., REFERENCE_LENGTH] / np.maximum(sums[..., OUTPUT_LENGTH], 1)
    brevity = np.exp(np.minimum(0, 1 - shortness))
    return 100 * brevity * precisions.prod(-1) ** 0.25


def chrf_counts(hypotheses: list[str], references: list[str]) -> np.ndarray:
    """(sentences, 18): for each order, the n-grams written, those wanted and those that match.

    Of several references, the one that gives the sentence its best score counts.
    """
    written = _without_spaces(hypotheses)
    by_reference = []
    for column in References.of(references).columns:
        wanted = _without_spaces(column)
        wanted_totals = ngrams.totals(wanted, CHRF_ORDERS)
        written_totals = ngrams.totals(written, CHRF_ORDERS) * (wanted_totals > 0)
        matches = ngrams.character_matches(written, wanted, CHRF_ORDERS)
        by_order = np.stack([written_totals, wanted_totals, matches], axis=-1)
        by_reference.append(by_order.reshape(len(written), 3 * CHRF_ORDERS))
    counts = np.array(by_reference)
    return counts[chrf_of(counts).argmax(0), np.arange(len(written))]


def _without_spaces(lines: list[str]) -> list[str]:
    return ["".join(line.split()) for line in lines]


def chrf_of(sums: np.ndarray) -> np.ndarray:
    """chrF from (..., 18) summed counts. An order that either side is too short for is skipped."""
    written, wanted, matches = (sums[..., part::3] for part in range(3))
    counted = (written > 0) & (wanted > 0)
    orders = np.maximum(counted.sum(-1), 1)
    precision = (counted * matches / np.maximum(written, 1)).sum(-1) / orders
    recall = (counted * matches / np.maximum(wanted, 1)).sum(-1) / orders
    weighted = np.maximum(CHRF_BETA**2 * precision + recall, 1e-300)
    return 100 * (1 + CHRF_BETA**2) * precision * recall / weighted


def mean_of(sums: np.ndarray) -> np.ndarray:
    """From (..., 2) summed values and summed weights, such as NLL and tokens."""
    return sums[..., 0] / sums[..., 1]


def perplexity(nll: float) -> float:
    return float(np.exp(min(nll, 700)))  # a larger power overflows


def _through(metric: Any, hypotheses: list[str], references: list[str]) -> Score:
    value = metric.corpus_score(hypotheses, References.of(references).columns).score
    return Score(value, _signature(metric, references))


def _signature(metric: Any, references: list[str]) -> str:
    references = References.of(references)
    metric.num_refs = len(references.columns)  # which it knows only once it has scored
    return with_steps(str(metric.get_signature()), "ref", references.steps)


def bleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """The papers': unsmoothed, on the tokens as they are. A cased corpus's are those of 13a."""
    metric = BLEU(
        tokenize=_tokenizer(references, language, "none"),
        smooth_method="none",
        lowercase=_are_lower_case(hypotheses, references),
    )
    sums = bleu_counts(hypotheses, references, language).sum(0).tolist()
    lengths = sums[OUTPUT_LENGTH], sums[REFERENCE_LENGTH]
    found = BLEU.compute_bleu(sums[MATCHES], sums[TOTALS], *lengths, smooth_method="none")
    return Score(found.score, _signature(metric, references))


def _detokenized(
    hypotheses: list[str], references: list[str], language: str
) -> tuple[list[str], References]:
    def plain(lines: list[str]) -> list[str]:
        is_tokenized = looks_tokenized(lines)
        return [detokenize(line, language or "en") for line in lines] if is_tokenized else lines

    return plain(hypotheses), References.of(references).changed(plain, "detok")


def sacrebleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Standard sacreBLEU. Either side is first detokenised if it is tokenised."""
    sides = _detokenized(hypotheses, references, language)
    tokenizer = _tokenizer(references, language, "13a")
    metric = BLEU(tokenize=tokenizer, force=True, lowercase=_are_lower_case(*sides))
    value, signature = _through(metric, *sides)
    return Score(value, with_steps(signature, "hyp", ["detok"] * (sides[0] != hypotheses)))


def sacrebleu_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    tokenizer = _tokenizer(references, language, "13a")
    return _ngram_counts(tokenizer, *_detokenized(hypotheses, references, language))


def chrf(hypotheses: list[str], references: list[str], language: str) -> Score:
    metric = CHRF(lowercase=_are_lower_case(hypotheses, references))
    value = float(chrf_of(chrf_counts(hypotheses, references).sum(0)))
    return Score(value, _signature(metric, references))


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
