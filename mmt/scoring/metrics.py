"""BLEU, chrF, TER and METEOR, each with a signature that says how it was computed.

A metric comes in up to three forms. `bleu` scores a whole corpus, as trials and `mmt score` report
it. `bleu_counts` gives a few counts for each sentence, and `bleu_of` turns their sum into that same
score. The last two let the bootstrap resample a test set without scoring its text again.

A list of references may be a `References`, which also holds any further references, and says
whether the text is *raw*, which means untokenised. A *trial* is one run of a system with one seed,
and "the papers" are those that this project reproduces.
"""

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

# sacreBLEU's tokeniser for each language in which spaces do not split words.
UNSPACED = {"zh": "zh", "ja": "char"}
NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])  # stands in for WordNet, for characters
LARGEST_EXPONENT = 700  # A larger power of e overflows.

BLEU_ORDERS = 4
# The columns of BLEU's counts.
MATCHES = slice(0, 4)
TOTALS = slice(4, 8)
OUTPUT_LENGTH = 8
REFERENCE_LENGTH = 9

CHRF_ORDERS = 6
CHRF_BETA = 2  # Recall counts this many times as much as precision.


class Score(NamedTuple):
    """A corpus score, with a signature in sacreBLEU's style that lets a reader repeat it."""

    value: float
    signature: str


# Signatures


def with_steps(signature: str, side: str, steps: Sequence[str]) -> str:
    """Add to a signature what was done to the user's text, as in `|hyp:debpe.detok`.

    `side` is `hyp` or `ref`. These steps came before any that the signature names already.
    """
    if not steps:
        return signature
    all_steps = list(steps)
    if named_already := re.search(rf"\|{side}:([^|]*)", signature):
        all_steps.append(named_already[1])
        signature = signature.replace(named_already[0], "")
    return f"{signature}|{side}:{'.'.join(all_steps)}"


def _signature(metric: BLEU | CHRF | TER, references: list[str]) -> str:
    """Return the signature of one of sacreBLEU's metrics, with what was done to the references."""
    references = References.of(references)
    metric.num_refs = len(references.columns)  # It would know that only once it had scored.
    return with_steps(str(metric.get_signature()), "ref", references.steps)


def _score_with(metric: BLEU | TER, hypotheses: list[str], references: list[str]) -> Score:
    """Score a corpus with one of sacreBLEU's metrics."""
    value = metric.corpus_score(hypotheses, References.of(references).columns).score
    return Score(value, _signature(metric, references))


def _are_lower_case(hypotheses: list[str], references: list[str]) -> bool:
    """Return whether all the text is lower-cased.

    The signature must then say that case is ignored. Otherwise a reader would compare the score
    with scores on cased text, which are lower.
    """
    lines = list(hypotheses)
    for column in References.of(references).columns:
        lines += column
    return "".join(lines).islower()


# BLEU


def bleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Score a corpus in BLEU as the papers do: unsmoothed, and on the tokens as they are.

    A cased corpus has no tokens of its own, and gets those of sacreBLEU's tokeniser `13a`.
    """
    sums = bleu_counts(hypotheses, references, language).sum(0).tolist()
    computed = BLEU.compute_bleu(
        sums[MATCHES],
        sums[TOTALS],
        sums[OUTPUT_LENGTH],
        sums[REFERENCE_LENGTH],
        smooth_method="none",
    )
    equivalent_metric = BLEU(
        tokenize=_tokenizer_name(references, language, "none"),
        smooth_method="none",
        lowercase=_are_lower_case(hypotheses, references),
    )
    return Score(computed.score, _signature(equivalent_metric, references))


def bleu_counts(hypotheses: list[str], references: list[str], language: str = "") -> np.ndarray:
    """Return (sentences, 10) counts: the matches and totals of four orders, then both lengths."""
    return _ngram_counts(_tokenizer_name(references, language, "none"), hypotheses, references)


def bleu_of(sums: np.ndarray) -> np.ndarray:
    """Return corpus BLEU from (..., 10) summed counts, for many resamples at once."""
    precisions = sums[..., MATCHES] / np.maximum(sums[..., TOTALS], 1)
    shortness = sums[..., REFERENCE_LENGTH] / np.maximum(sums[..., OUTPUT_LENGTH], 1)
    brevity_penalty = np.exp(np.minimum(0, 1 - shortness))
    return 100 * brevity_penalty * precisions.prod(-1) ** (1 / BLEU_ORDERS)


def sacrebleu(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Score a corpus in standard sacreBLEU. Either side is first detokenised if it needs that."""
    raw_hypotheses, raw_references = _detokenized(hypotheses, references, language)
    metric = BLEU(
        tokenize=_tokenizer_name(references, language, "13a"),
        force=True,  # which silences its warning about text that looks tokenised
        lowercase=_are_lower_case(raw_hypotheses, raw_references),
    )
    value, signature = _score_with(metric, raw_hypotheses, raw_references)
    if raw_hypotheses != hypotheses:
        signature = with_steps(signature, "hyp", ["detok"])
    return Score(value, signature)


def sacrebleu_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    """Return counts like those of `bleu_counts`, but on sacreBLEU's standard tokens."""
    raw_hypotheses, raw_references = _detokenized(hypotheses, references, language)
    tokenizer_name = _tokenizer_name(references, language, "13a")
    return _ngram_counts(tokenizer_name, raw_hypotheses, raw_references)


def _detokenized(
    hypotheses: list[str], references: list[str], language: str
) -> tuple[list[str], References]:
    """Return both sides as raw text, which is what sacreBLEU expects."""

    def as_raw(lines: list[str]) -> list[str]:
        if not looks_tokenized(lines):
            return lines
        return [detokenize(line, language or "en") for line in lines]

    return as_raw(hypotheses), References.of(references).changed(as_raw, "detok")


def _tokenizer_name(references: list[str], language: str, usual: str) -> str:
    """Choose sacreBLEU's tokeniser. `usual` serves for tokenised text with spaces between words."""
    references = References.of(references)
    if language in UNSPACED:
        return UNSPACED[language]
    if references.by_characters:
        return "char"
    return "13a" if references.raw else usual


@cache
def _tokenizer(name: str) -> Callable[[str], str]:
    """Return the one instance of a sacreBLEU tokeniser, since each remembers the lines it split."""
    return BLEU(tokenize=name).tokenizer


def _ngram_counts(tokenizer_name: str, hypotheses: list[str], references: list[str]) -> np.ndarray:
    """Return BLEU's (sentences, 10) counts, after splitting both sides with this tokeniser."""
    tokenize = _tokenizer(tokenizer_name)

    def as_words(lines: list[str]) -> list[list[str]]:
        return [tokenize(line.rstrip()).split() for line in lines]

    output_words = as_words(hypotheses)
    reference_words = [as_words(column) for column in References.of(references).columns]
    matches = ngrams.word_matches(output_words, reference_words, BLEU_ORDERS)
    totals = ngrams.totals(output_words, BLEU_ORDERS)
    output_lengths = totals[:, 0]

    # Of several references, the one of the nearest length counts, and of two such the shorter.
    lengths_by_reference = [ngrams.totals(column, 1)[:, 0] for column in reference_words]
    shortest_first = np.sort(lengths_by_reference, axis=0)  # (references, sentences)
    nearest = abs(shortest_first - output_lengths).argmin(0)
    reference_lengths = shortest_first[nearest, range(len(output_lengths))]
    return np.column_stack([matches, totals, output_lengths, reference_lengths])


# chrF


def chrf(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Score a corpus in chrF, as sacreBLEU does. It is the same for every language."""
    value = float(chrf_of(chrf_counts(hypotheses, references).sum(0)))
    equivalent_metric = CHRF(lowercase=_are_lower_case(hypotheses, references))
    return Score(value, _signature(equivalent_metric, references))


def chrf_counts(hypotheses: list[str], references: list[str]) -> np.ndarray:
    """Return (sentences, 18) counts: each order's n-grams in the output, the reference and both.

    Of several references, the one that gives the sentence its best score counts.
    """
    outputs = _without_spaces(hypotheses)
    by_reference = []
    for column in References.of(references).columns:
        reference = _without_spaces(column)
        reference_totals = ngrams.totals(reference, CHRF_ORDERS)
        # As in sacreBLEU, an order that the reference is too short for is not held against it.
        output_totals = ngrams.totals(outputs, CHRF_ORDERS) * (reference_totals > 0)
        matches = ngrams.character_matches(outputs, reference, CHRF_ORDERS)
        by_order = np.stack([output_totals, reference_totals, matches], axis=-1)
        by_reference.append(by_order.reshape(len(outputs), 3 * CHRF_ORDERS))
    counts = np.array(by_reference)  # (references, sentences, 18)
    best_reference = chrf_of(counts).argmax(0)
    return counts[best_reference, np.arange(len(outputs))]


def chrf_of(sums: np.ndarray) -> np.ndarray:
    """Return chrF from (..., 18) summed counts. An order that either side lacks is skipped."""
    # Each order has three neighbouring counts.
    output_totals = sums[..., 0::3]
    reference_totals = sums[..., 1::3]
    matches = sums[..., 2::3]
    is_counted = (output_totals > 0) & (reference_totals > 0)
    orders = np.maximum(is_counted.sum(-1), 1)
    precision = (is_counted * matches / np.maximum(output_totals, 1)).sum(-1) / orders
    recall = (is_counted * matches / np.maximum(reference_totals, 1)).sum(-1) / orders
    denominator = np.maximum(CHRF_BETA**2 * precision + recall, 1e-300)  # never zero
    return 100 * (1 + CHRF_BETA**2) * precision * recall / denominator


def _without_spaces(lines: list[str]) -> list[str]:
    """Remove all white space from each line, since chrF ignores it."""
    return ["".join(line.split()) for line in lines]


# TER


def ter(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Score a corpus in sacreBLEU's translation edit rate. Lower is better."""
    split_hypotheses, split_references = _split_for_ter(hypotheses, references, language)
    value, signature = _score_with(_ter_metric(language), split_hypotheses, split_references)
    if split_hypotheses != hypotheses:
        signature = with_steps(signature, "hyp", ["char"])
    return Score(value, signature)


def ter_counts(hypotheses: list[str], references: list[str], language: str) -> np.ndarray:
    """Return (sentences, 2) counts: a hundred times the edits, and the references' mean length.

    The ratio of their sums is the corpus's TER.
    """
    hypotheses, references = _split_for_ter(hypotheses, references, language)
    metric = _ter_metric(language)
    counts = []
    for hypothesis, its_references in zip(hypotheses, references.by_sentence, strict=True):
        score: Any = metric.sentence_score(hypothesis, its_references)
        counts.append([100 * score.num_edits, score.ref_length])
    return np.array(counts)


def _ter_metric(language: str) -> TER:
    """Return sacreBLEU's TER, set to split Chinese and Japanese into characters."""
    is_unspaced = language in UNSPACED
    return TER(normalized=is_unspaced, asian_support=is_unspaced)


def _split_for_ter(
    hypotheses: list[str], references: list[str], language: str
) -> tuple[list[str], References]:
    """Split text that has no spaces into characters, unless TER does that for its language."""

    def as_characters(lines: list[str]) -> list[str]:
        return [split_characters(line) for line in lines]

    references = References.of(references)
    if references.by_characters and language not in UNSPACED:
        return as_characters(hypotheses), references.changed(as_characters, "char")
    return hypotheses, references


# METEOR


def meteor(hypotheses: list[str], references: list[str], language: str) -> Score:
    """Score a corpus in the mean of NLTK's METEOR. That does not compare with Java Meteor."""
    scores = meteor_scores(hypotheses, references, language)
    references = References.of(references)
    matching = "stem:porter-en|synonyms:wordnet-en"
    if _is_unspaced(references, language):
        matching = "tok:char"
    version = metadata.version("nltk")
    signature = f"nltk:{version}|mean of sentences|{matching}|nrefs:{len(references.columns)}"
    return Score(float(np.mean(scores)), with_steps(signature, "ref", references.steps))


def meteor_scores(hypotheses: list[str], references: list[str], language: str) -> list[float]:
    """Return each sentence's METEOR, from 0 to 100. Text without spaces is matched by character."""
    import nltk  # here, since it is slow to import
    from nltk.translate.meteor_score import meteor_score

    references = References.of(references)
    split: Callable[[str], list[str]]
    if _is_unspaced(references, language):
        split = _characters
        wordnet = NO_SYNONYMS
    else:
        split = str.split
        wordnet = nltk.corpus.wordnet
        try:
            nltk.corpus.wordnet.ensure_loaded()
        except LookupError:
            raise InputError(
                "METEOR needs WordNet: run `python -m nltk.downloader wordnet`."
            ) from None

    scores = []
    for hypothesis, its_references in zip(hypotheses, references.by_sentence, strict=True):
        reference_tokens = [split(reference) for reference in its_references]
        scores.append(100 * meteor_score(reference_tokens, split(hypothesis), wordnet=wordnet))
    return scores


def _is_unspaced(references: References, language: str) -> bool:
    """Return whether the text has no spaces between its words, as Japanese or Thai."""
    return language in UNSPACED or references.by_characters


def _characters(text: str) -> list[str]:
    """Split a text into the tokens that METEOR matches where there are no spaces between words."""
    return split_characters(text).split()


# Means, such as NLL


def mean_of(sums: np.ndarray) -> np.ndarray:
    """Return a mean from (..., 2) summed values and summed weights, such as nats and tokens."""
    return sums[..., 0] / sums[..., 1]


def perplexity(nll: float) -> float:
    """Return the perplexity for a mean NLL in nats. It stays finite, even for a diverged model."""
    return float(np.exp(min(nll, LARGEST_EXPONENT)))


# Each takes the hypotheses, the references and the target language.
METRICS: dict[str, Callable[[list[str], list[str], str], Score]] = {
    "bleu": bleu,
    "sacrebleu": sacrebleu,
    "chrf": chrf,
    "ter": ter,
    "meteor": meteor,
}
