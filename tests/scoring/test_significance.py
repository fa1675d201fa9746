"""Calibration of the verdicts. `benchmarks/calibration.py` gives the full table."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import WORLDS, audit_shares, shares
from mmt.evaluation.audit import awareness_p
from mmt.scoring.looks import look_levels
from mmt.scoring.metrics import mean_of
from mmt.scoring.significance import DRAWS, Levels, Resampled, compare, holm, resample

REPEATS = 200
AT_MOST = stats.binom.ppf(0.99, REPEATS, 0.05) / REPEATS  # what a true 5% rarely passes


@pytest.mark.parametrize("world", WORLDS)
def test_false_calls_are_neither_common_nor_absent(world):
    equal = shares("comparison", 5, 0, 2 * REPEATS, world)
    assert 0.02 < equal["p < 0.05"] <= AT_MOST
    assert shares("comparison", 5, 0.5, REPEATS, world)["equivalent"] <= AT_MOST


def test_a_gain_of_one_bleu_is_found():
    assert shares("comparison", 5, 1, REPEATS)["better"] >= 0.8


def test_advice_on_seeds_comes_true():
    followed = shares("advice", 5, 0.5, REPEATS, "one test set")
    assert followed["of"] > 30 and followed["inconclusive"] < 0.2


def test_the_whole_audit_finds_a_gain_of_half_a_point_and_no_other():
    """At 40 repeats, these bounds are the required rates less what chance allows."""
    none, some = (audit_shares("pooled", gain, True, 40) for gain in (0, 0.5))
    assert none["gains"] <= 0.1 and none["no_gain"] >= 0.8
    assert some["gains"] >= 0.7 and some["trials"] <= 100
    fixed = audit_shares("pooled", 0.5, False, 40)
    assert fixed["gains"] >= 0.8 and fixed["trials"] <= 35


@pytest.mark.parametrize("looks", [(4, 7, 10), (2, 3, 4, 5, 20), (5,)])
def test_all_the_looks_together_have_the_error_of_one(looks):
    steps = np.random.default_rng(0).standard_normal((400_000, looks[-1]))
    z = steps.cumsum(1)[:, np.array(looks) - 1] / np.sqrt(looks)
    crossed = (z > stats.norm.isf(look_levels(looks, 0.025))).any(1)
    assert crossed.mean() == pytest.approx(0.025, abs=0.001)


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


def test_paired_seeds_give_the_paired_t_test():
    a, b = [33.84, 35.42, 34.70], [31.96, 34.52, 33.41]
    assert compare(runs(a), runs(b), 0.5, paired=True).p == pytest.approx(
        stats.ttest_rel(a, b).pvalue
    )


def test_runs_disagreement_on_sentences_is_counted_once():
    """With nothing else in play, the interval is Welch's on the runs' scores."""
    scores = np.random.default_rng(0).normal(0, 10, (2, 8, 1000))
    a, b = (resample(np.stack([x, np.ones_like(x)], 2), mean_of) for x in scores)
    found, welch = compare(a, b, 0), stats.ttest_ind(*scores.mean(2), equal_var=False)
    assert (found.low, found.high) == pytest.approx(welch.confidence_interval(), abs=0.02)


def test_sentences_of_one_image_count_as_one():
    scores = np.random.default_rng(0).normal(0, 10, (1, 200, 1))
    counts = np.concatenate([scores, np.ones_like(scores)], 2)
    images = np.repeat([f"{n:03}.jpg" for n in range(200)], 5).tolist()
    once, grouped = resample(counts, mean_of), resample(counts.repeat(5, 1), mean_of, images)
    np.testing.assert_allclose(grouped.draws, once.draws)


def test_an_inconclusive_result_says_what_would_settle_it():
    a, b = [41.0, 40.6, 41.4], [40.6, 40.2, 41.0]
    found = compare(runs(a), runs(b), 0.5)
    assert found.verdict == "inconclusive" and f"About {found.seeds_needed} seeds" in found.note
    again = (runs(np.resize(side, found.seeds_needed)) for side in (a, b))
    assert compare(*again, 0.5).verdict == "better" and "all new" in found.note
    assert "too small for any number" in compare(runs(a, sampling=0.4), runs(b), 0.5).note


def test_holm():
    found = [compare(runs([1, 2, 3]), runs([b, b + 1, b + 2]), 0) for b in (2, 6, 4, 2.1)]
    p = [each.p for each in found]
    expected = [2 * p[3], 4 * p[1], 3 * p[2], 2 * p[3]]
    assert [each.p for each in holm(found)] == pytest.approx(expected)


def test_an_interval_its_p_and_its_verdict_always_agree():
    random, corrected = np.random.default_rng(0), 0
    for _ in range(100):
        sides = [runs(random.normal(random.normal(0, 0.6), 0.4, 4)) for _ in range(5)]
        higher, levels = bool(random.integers(2)), Levels(*random.uniform(0.001, 0.025, 2))
        plain = [compare(sides[0], each, 0, higher) for each in sides[1:]]
        corrected += [c.verdict for c in plain] != [c.verdict for c in holm(plain)]
        for found in [*holm(plain), *(each.at(levels) for each in plain)]:
            excludes_zero = found.low > 0 or found.high < 0
            assert (found.p < 0.05) == excludes_zero == (found.verdict != "inconclusive")
            assert (found.verdict == "better") == (found.low > 0 if higher else found.high < 0)
    assert corrected > 5


def test_a_model_that_no_image_moves_is_not_aware():
    nll = np.random.default_rng(0).gamma(4, 5, 100)
    assert awareness_p(nll, np.stack([nll, nll + 1e-6]), list(range(100))) == pytest.approx(1)


def test_a_blind_model_is_seldom_called_aware_and_a_seeing_one_is():
    """Each image moves the NLL at random, and alike for its two sentences."""
    random, images = np.random.default_rng(0), np.repeat(np.arange(50), 2)

    def share_aware(gain):
        moves = random.gamma(2, 1, (2 * REPEATS, 4, 50))[..., images]
        return np.mean([awareness_p(nll[0] - gain, nll[1:], images) < 0.05 for nll in moves])

    assert 0.01 < share_aware(0) <= AT_MOST and share_aware(1) > 0.9
