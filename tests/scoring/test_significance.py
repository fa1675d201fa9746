"""Calibration of the verdicts. `benchmarks/calibration.py` gives the full table."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import (
    CASES,
    HALF,
    TIE,
    WHOLE,
    advice,
    comparison,
    comparison_shares,
    verdict_shares,
    wrong_images,
)
from mmt.scoring.bootstrap import DRAWS, Resampled, resample
from mmt.scoring.contrastive import accuracy_interval
from mmt.scoring.looks import level_at, with_look
from mmt.scoring.metrics import mean_of
from mmt.scoring.significance import Levels, Scale, compare, holm, pooled_variance
from mmt.translation.evaluate import awareness_p

REPEATS = 200
AT_MOST = stats.binom.ppf(0.99, REPEATS, 0.05) / REPEATS  # what a true 5% rarely passes


def at_most(share, repeats):
    """What a true share of this size rarely passes."""
    return stats.binom.ppf(0.99, repeats, share) / repeats


def test_false_calls_are_neither_common_nor_absent():
    equal = comparison_shares(comparison, 5, 0, 2 * REPEATS)
    assert 0.02 < equal["p < 0.05"] <= AT_MOST
    assert comparison_shares(comparison, 5, 0.5, REPEATS)["equivalent"] <= AT_MOST


def test_a_gain_of_one_bleu_is_found():
    assert comparison_shares(comparison, 5, 1, REPEATS)["better"] >= 0.8


def test_advice_on_seeds_comes_true_about_half_the_time_or_more():
    followed = comparison_shares(advice, 5, 0.5, REPEATS)
    assert followed["of"] > 30 and followed["inconclusive"] < 0.6


def test_a_whole_space_shows_a_tie_and_finds_a_gain():
    tie, half, whole = (verdict_shares(case, 60) for case in (TIE, HALF, WHOLE))
    assert 1 - tie["no_gain"] <= at_most(0.1, 60) and 1 - whole["gains"] <= at_most(0.01, 60)
    assert 1 - half["gains"] <= at_most(0.4, 60) and half["trials"] <= 40


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("the same", "0.5"))])
def test_false_gains_and_bounds_stay_rare_with_unequal_arms_and_grown_spaces(name):
    found = verdict_shares(CASES[name], 100)
    wrong, share = ("no_gain", 0.05) if name.startswith("0.5") else ("gains", 0.025)
    assert found[wrong] <= at_most(share, 100)


@pytest.mark.parametrize(
    ("counts", "planned", "spent"),
    [((4, 7, 10), 10, 0.8), ((5,), 5, 0.8), ((5, 10, 20, 40), 5, 0.975), (range(2, 21), 2, 0.95)],
)
def test_all_the_looks_together_have_at_most_the_error_of_one(counts, planned, spent):
    looks = []
    for count in counts:
        looks = with_look(looks, range(count), planned)
    steps = np.random.default_rng(0).standard_normal((200_000, counts[-1]))
    z = steps.cumsum(1)[:, np.array(counts) - 1] / np.sqrt(counts)
    crossed = (z > stats.norm.isf([look.level for look in looks])).any(1)
    assert crossed.mean() == pytest.approx(0.025 * spent, abs=0.001)


def test_other_seeds_or_fewer_never_ease_the_test():
    looks = with_look([], range(10), 10)
    assert level_at(looks, range(10), 10) == looks[0].level >= level_at(looks, range(3, 9), 6)
    assert level_at(looks, range(10, 20), 10) == pytest.approx(0.025 * 0.1)


def test_the_pooled_variance_is_the_residual_of_a_two_way_analysis():
    scores = np.random.default_rng(0).normal(0, 1, (4, 6))
    arms, seeds = np.eye(4).repeat(6, 0), np.tile(np.eye(6), (4, 1))
    design = np.hstack([arms, seeds[:, 1:]])
    squares = np.linalg.lstsq(design, scores.ravel())[1][0]
    assert pooled_variance(list(scores), paired=True) == pytest.approx((squares / 15, 15))


def test_wrong_images_credit_only_a_model_that_sees():
    assert comparison_shares(wrong_images, 3, 0, REPEATS)["better"] <= AT_MOST
    assert comparison_shares(wrong_images, 3, 0.05, 20)["better"] == 1


def compared(a, b, margin, higher=True, **more):
    return compare(a, [b], Scale("BLEU", margin, higher), **more)


def runs(scores, sampling=0.0, seed=0):
    shifts = np.random.default_rng(seed).normal(0, sampling, DRAWS)
    return Resampled(np.array(scores), np.array(scores)[:, None] + shifts, 1000)


def test_without_sampling_error_it_is_welchs_test():
    a, b = [41.2, 40.7, 41.5, 41.0], [40.1, 40.9, 40.3]
    found, welch = compared(runs(a), runs(b), 0.5), stats.ttest_ind(a, b, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )


def test_paired_seeds_give_the_paired_t_test():
    a, b = [33.84, 35.42, 34.70], [31.96, 34.52, 33.41]
    assert compared(runs(a), runs(b), 0.5, paired=True).p == pytest.approx(
        stats.ttest_rel(a, b).pvalue
    )


def test_runs_disagreement_on_sentences_is_counted_once():
    """With nothing else in play, the interval is Welch's on the runs' scores."""
    scores = np.random.default_rng(0).normal(0, 10, (2, 8, 1000))
    a, b = (resample(np.stack([x, np.ones_like(x)], 2), mean_of) for x in scores)
    found, welch = compared(a, b, 0), stats.ttest_ind(*scores.mean(2), equal_var=False)
    assert (found.low, found.high) == pytest.approx(welch.confidence_interval(), abs=0.02)


def test_sentences_of_one_image_count_as_one():
    scores = np.random.default_rng(0).normal(0, 10, (1, 200, 1))
    counts = np.concatenate([scores, np.ones_like(scores)], 2)
    images = np.repeat([f"{n:03}.jpg" for n in range(200)], 5).tolist()
    once, grouped = resample(counts, mean_of), resample(counts.repeat(5, 1), mean_of, images)
    np.testing.assert_allclose(grouped.draws, once.draws)


def test_an_inconclusive_result_says_what_would_settle_it():
    a, b = [41.0, 40.6, 41.4], [40.6, 40.2, 41.0]
    found = compared(runs(a), runs(b), 0.5)
    assert found.verdict == "inconclusive" and f"about {found.seeds_needed} seeds" in found.note
    # The same means and deviations, from more seeds.
    spread = 0.4 * stats.zscore(np.arange(found.seeds_needed), ddof=1)
    again = (runs(np.mean(side) + spread) for side in (a, b))
    assert compared(*again, 0.5).verdict == "better" and "A new run" in found.note
    assert "More test sentences" in compared(runs(a, sampling=0.4), runs(b), 0.5).note


def test_holm():
    found = [compared(runs([1, 2, 3]), runs([b, b + 1, b + 2]), 0) for b in (2, 6, 4, 2.1)]
    p = [each.p for each in found]
    expected = [2 * p[3], 4 * p[1], 3 * p[2], 2 * p[3]]
    assert [each.p for each in holm(found)] == pytest.approx(expected)


def test_an_interval_its_p_and_its_verdict_always_agree():
    random, corrected = np.random.default_rng(0), 0
    for _ in range(100):
        sides = [runs(random.normal(random.normal(0, 0.6), 0.4, 4)) for _ in range(5)]
        higher, levels = bool(random.integers(2)), Levels(*random.uniform(0.001, 0.025, 2))
        plain = [compared(sides[0], each, 0, higher) for each in sides[1:]]
        corrected += [c.verdict for c in plain] != [c.verdict for c in holm(plain)]
        for found in [*holm(plain), *(replace(each, levels=levels) for each in plain)]:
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


def test_seeds_that_tie_by_chance_keep_the_variance_of_the_sentences():
    random = np.random.default_rng(0)
    hits = np.array([random.permutation(np.arange(400) < 195) for _ in range(3)], float)
    accuracy, low, high = accuracy_interval(hits, list(map(str, range(400))))
    textbook = 1.96 * 100 * hits.mean(0).std(ddof=1) / 400**0.5
    assert accuracy == 48.75 and low < 50 < high
    assert (high - low) / 2 == pytest.approx(textbook, rel=0.05)
