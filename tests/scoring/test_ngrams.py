"""Our counts of n-grams, against sacreBLEU's own."""

import random

import pytest
import sacrebleu

from mmt.data.references import References
from mmt.scoring import metrics

WORDS = ["a", "Ab,", "犬🙂", "."]


def random_lines(seed):
    """Few words, so that n-grams repeat. Some lines are empty, and there are several batches."""
    draws = random.Random(seed)
    return [" ".join(draws.choices(WORDS, k=draws.randrange(9))) for _ in range(300)]


@pytest.mark.parametrize("reference_count", [1, 3])
@pytest.mark.parametrize("tokenizer", ["none", "13a"])
def test_bleu_and_chrf_are_sacrebleus(reference_count, tokenizer):
    output, *columns = map(random_lines, range(1 + reference_count))
    references = References(columns[0], columns[1:], raw=tokenizer == "13a")
    bleu = sacrebleu.BLEU(tokenize=tokenizer, smooth_method="none", force=True)
    chrf = sacrebleu.CHRF()

    bleu_counts = metrics.bleu_counts(output, references)
    sentence_chrf = metrics.chrf_of(metrics.chrf_counts(output, references))
    for row, wanted in enumerate(references.by_sentence):
        theirs = bleu.corpus_score([output[row]], [[line] for line in wanted])
        expected = [*theirs.counts, *theirs.totals, theirs.sys_len, theirs.ref_len]
        assert bleu_counts[row].tolist() == expected
        assert sentence_chrf[row] == pytest.approx(chrf.sentence_score(output[row], wanted).score)

    for ours, theirs in [(metrics.bleu, bleu), (metrics.chrf, chrf)]:
        value, signature = ours(output, references, "de")
        assert value == pytest.approx(theirs.corpus_score(output, columns).score, rel=1e-12)
        assert value > 0 and signature == str(theirs.get_signature())
