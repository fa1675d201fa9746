"""The sentence that counts several verdicts."""

from grid.report.answers import overall
from mmt.scoring.verdict import Gain


def test_the_commonest_answer_comes_first():
    sentence = overall([Gain.LOSES, Gain.INCONCLUSIVE, Gain.INCONCLUSIVE])
    assert sentence.endswith("is not settled for 2 and no (worse than with no image) for 1.")
