"""The statistics on real runs: where their variance lies, and false gains among equal systems.

It reads the trials of `audit-quick` with up to 16 seeds, from the same --data and --out. Any that
are missing are left out. Dealing needs at least eight of text-only.
"""

import argparse
import sys
from itertools import combinations
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np

from benchmarks.calibration import BLEU
from grid.analysis.experiment import SeedGroup
from grid.analysis.judged_sets import judged_sets
from grid.plan.plan import Plan
from grid.space_files import read_space
from mmt.scoring.bootstrap import Resampled
from mmt.scoring.looks import level_at
from mmt.scoring.significance import compare, pooled_variance
from mmt.scoring.verdict import TEXT_ONLY, TOGETHER, Gain, gain_of, levels_against
from mmt.store.folders import Store
from mmt.support.command_line import parse_settings
from mmt.support.randomness import stream
from mmt.support.table import Table
from mmt.trial.data_folder import DataFolder

SEEDS, ARMS, DEALS = 16, 4, 2000


def resampled(group: SeedGroup) -> Resampled:
    return group.runs(group.experiment.primary, judged_sets([group]).splits).resampled


def dealt_verdicts(runs: Resampled) -> dict[str, Any]:
    """The runs of one system, dealt at random into four arms, as one look at all their seeds."""
    seeds, random, found = len(runs) // ARMS, stream(0, "deals"), []
    level = level_at([], range(seeds), seeds)
    for _ in range(DEALS):
        hands = random.permutation(len(runs))[: ARMS * seeds].reshape(ARMS, seeds)
        model, *rivals = arms = [runs.only(hand) for hand in hands]
        pool = pooled_variance([arm.scores for arm in arms], paired=True)
        sides = {TEXT_ONLY: rivals[:1], "noise": rivals[1:2], "shuffled": rivals[2:]}
        rows = {
            name: compare(
                model, side, BLEU, True, levels_against(name, ARMS - 1, level, True), pool
            )
            for name, side in (sides | {TOGETHER: rivals}).items()
        }
        found.append(gain_of(rows))
    return {"seeds an arm": seeds} | {str(gain): found.count(gain) / DEALS for gain in Gain}


def deviations(groups: list[SeedGroup]) -> dict[str, float]:
    """As in `calibration.World`, from the seeds that every arm has."""
    shared = set.intersection(*({cell.seed for cell in group.done_cells} for group in groups))
    arms = [
        resampled(group.only(cell for cell in group.done_cells if cell.seed in shared))
        for group in groups
    ]
    pairs = list(combinations(arms, 2))
    differences = [Resampled(a.scores - b.scores, a.draws - b.draws, 0) for a, b in pairs]
    own_run = pooled_variance([arm.scores for arm in arms], paired=True).value
    by_sentence = np.mean([difference.disagreement for difference in differences]) / 2
    floors = [compare(a, [b], BLEU, paired=True).by_sentences.value for a, b in pairs]
    variances = {
        "difference": 2 * own_run,
        "run": own_run - by_sentence,
        "sentence": by_sentence,
        "system": np.mean(floors) / 2,
        "seed": np.mean([arm.scores.var(ddof=1) for arm in arms]) - own_run,
    }
    return {"seeds": len(shared)} | {
        name: max(0, variance) ** 0.5 for name, variance in variances.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    given = parser.parse_args()
    overrides = {key: [value] for key, value in parse_settings(given.set).items()}
    overrides["seed"] = [str(seed + 1) for seed in range(SEEDS)]
    plan = Plan(read_space("audit-quick"), overrides, DataFolder(given.data), Store(given.out))
    groups = [group for group in plan.results().systems if len(group.done_cells) > 2]
    if len(groups) > 1:
        print(Table.of([deviations(groups)]).text())
    for group in groups:
        if "features" not in group.settings and len(group.done_cells) >= 2 * ARMS:
            print(Table.of([dealt_verdicts(resampled(group))]).text())


if __name__ == "__main__":
    main()
