"""Calibration of the verdicts. `benchmarks/calibration.py` gives the full table."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import shares
from mmt.evaluation.audit import awareness_p
from mmt.scoring.significance import DRAWS, Resampled, compare, holm

REPEATS = 200
AT_MOST = stats.binom.ppf(0.99, REPEATS, 0.05) / REPEATS  # what a true 5% rarely passes


@pytest.mark.parametrize("seeds", [3, 5])
def test_false_verdicts_are_rare(seeds):
    equal = shares("comparison", seeds, 0, REPEATS)
    assert equal["better"] + equal["worse"] <= AT_MOST
    assert shares("comparison", seeds, 0.5, REPEATS)["equivalent"] <= AT_MOST


def test_a_gain_of_one_bleu_is_found():
    assert shares("comparison", 5, 1, REPEATS)["better"] >= 0.8


def test_the_audit_credits_only_a_model_that_sees():
    assert shares("audit", 3, 0, REPEATS)["better"] <= AT_MOST
    assert shares("audit", 3, 0.05, 20)["better"] == 1


def runs(scores, sampling=0.0, seed=0):
    shifts = np.random.default_rng(seed).normal(0, sampling, DRAWS)
    return Resampled(np.array(scores), np.array(scores)[:, None] + shifts, 1000)


def test_without_sampling_error_it_is_welchs_test():
    a, b = [41.2, 40.7, 41.5, 41.0], [40.1, 40.9, 40.3]
    found, welch = compare(runs(a), runs(b), 0.5), stats.ttest_ind(a, b, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )


def test_an_inconclusive_result_says_what_would_settle_it():
    a, b = [41.0, 40.6, 41.4], [40.6, 40.2, 41.0]
    found = compare(runs(a), runs(b), 0.5)
    enough = next(n for n in range(3, 99) if stats.t.ppf(0.975, 2 * n - 2) * (2 / n) ** 0.5 < 1)
    assert found.verdict == "inconclusive" and f"About {enough} seeds" in found.note
    assert "too small for any number" in compare(runs(a, sampling=0.4), runs(b), 0.5).note


def test_holm():
    found = [compare(runs([1, 2, 3]), runs([b, b + 1, b + 2]), 0) for b in (2, 6, 4, 2.1)]
    p = [each.p for each in found]
    expected = [2 * p[3], 4 * p[1], 3 * p[2], 2 * p[3]]
    assert [each.p for each in holm(found)] == pytest.approx(expected)


def test_a_model_that_no_image_moves_is_not_aware():
    nll = np.random.default_rng(0).gamma(4, 5, 100)
    assert awareness_p(nll, np.stack([nll, nll + 1e-6])) == pytest.approx(1)
