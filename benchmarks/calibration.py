"""How often each verdict is given, in simulations where the truth is known.

Seeds move a system by 0.3 BLEU. The 1,000 sentences are drawn afresh in each repeat, and their
sampling gives the difference a standard error of 0.2.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np

from grid.report.formats import Table
from mmt.scoring.metrics import mean_of
from mmt.scoring.significance import MARGINS, Resampled, compare, resample
from mmt.support.console import track

SENTENCES, SEED_DEVIATION, SAMPLING_ERROR, SHUFFLES = 1000, 0.3, 0.2, 3
VERDICTS = ("better", "worse", "equivalent", "inconclusive")


def _resampled(scores: np.ndarray) -> Resampled:
    return resample(np.stack([scores, np.ones_like(scores)], axis=2), mean_of)


def comparison(random: np.random.Generator, seeds: int, gain: float) -> str:
    difficulty = random.normal(40, 20, SENTENCES)
    a, b = (
        difficulty
        + random.normal(0, SAMPLING_ERROR * (SENTENCES / 2) ** 0.5, SENTENCES)
        + random.normal(mean, SEED_DEVIATION, (seeds, 1))
        for mean in (gain, 0)
    )
    return compare(_resampled(a), _resampled(b), MARGINS["bleu"]).verdict


def audit(random: np.random.Generator, seeds: int, gain: float) -> str:
    """Any image disturbs a sentence's NLL, and the right one is better by `gain` on average.

    Half of what the right image does is common to all seeds, which no number of seeds removes.
    """
    difficulty = random.gamma(4, 0.5, (seeds, 1, SENTENCES))
    images = random.normal(0, 0.2, (seeds, 1 + SHUFFLES, SENTENCES))
    images[:, 0] = (images[:, 0] + random.normal(0, 0.2, SENTENCES)) / 2**0.5 - gain
    nll = difficulty + images
    wrong = _resampled(nll[:, 1:].reshape(-1, SENTENCES)).grouped(seeds)
    return compare(_resampled(nll[:, 0]), wrong, MARGINS["nll"], False, paired=True).verdict


def shares(simulation: str, seeds: int, gain: float, repeats: int) -> dict[str, float]:
    simulate, random = (
        {"comparison": comparison, "audit": audit}[simulation],
        np.random.default_rng(0),
    )
    verdicts = Counter(simulate(random, seeds, gain) for _ in range(repeats))
    return {verdict: verdicts[verdict] / repeats for verdict in VERDICTS}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats = parser.parse_args().repeats
    cases = [("comparison", seeds, gain) for seeds in (3, 5) for gain in (0, 0.25, 0.5, 0.75, 1)]
    cases += [("audit", seeds, 0) for seeds in (1, 3, 5)]
    rows = [[*case, *shares(*case, repeats).values()] for case in track(cases, "Simulations")]
    print(Table(["simulation", "seeds", "true gain", *VERDICTS], rows).text())
