"""The statistics on real runs: false calls among seeds of one system, and where variance lies.

It reads the trials of `mmt-grid --space audit-quick --set seed=1,2,...,12`, with the same --data
and --out. Text-only needs all twelve seeds; the other arms count with those that they have.
"""

import argparse
import sys
from itertools import combinations
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np

from grid.analysis.seed_groups import SeedGroup, gather
from grid.plan import Plan
from grid.report.formats import Table
from grid.space import read_space
from mmt.scoring.significance import MARGINS, Resampled, compare
from mmt.trial.data_folder import DataFolder
from mmt.trial.results_folder import Store

SEEDS = 12


def false_calls(runs: Resampled, metric: str) -> dict[str, Any]:
    """Over every split into two halves, whose true difference is none."""
    halves = [[0, *rest] for rest in combinations(range(1, SEEDS), SEEDS // 2 - 1)]
    calls = []
    for half in halves:
        sides = (half, np.delete(np.arange(SEEDS), half))
        a, b = (Resampled(runs.scores[side], runs.draws[side], runs.sentences) for side in sides)
        calls.append(compare(a, b, MARGINS[metric]).p < 0.05)
    return {"splits": len(calls), "called different": float(np.mean(calls))}


def disagreement(runs: Resampled) -> float:
    return float((runs.draws - runs.draws.mean(1, keepdims=True)).var(0, ddof=1).mean())


def by_seed(groups: list[SeedGroup], arms: list[Resampled]) -> list[Resampled]:
    """With only the seeds that every arm has."""
    seeds = [[cell.config.system.seed for cell in group.done] for group in groups]
    shared = sorted(set.intersection(*map(set, seeds)))
    rows = ([own.index(seed) for seed in shared] for own in seeds)
    return [
        Resampled(a.scores[r], a.draws[r], a.sentences) for a, r in zip(arms, rows, strict=True)
    ]


def deviations(runs: Resampled) -> dict[str, float]:
    """As in `calibration.World`."""
    between, own = runs.scores.var(ddof=1), disagreement(runs)
    variances = {"seeds": between, "shift": max(0, between - own), "run x sentence": own}
    return {name: float(value**0.5) for name, value in variances.items()}


def between_arms(arms: list[Resampled]) -> dict[str, float]:
    """Means over pairs of arms. The correlation is that of two arms' scores at one seed."""
    pairs = list(combinations(arms, 2))
    floors = [compare(a, b, 0, paired=True).uncertainty.sentences for a, b in pairs]
    return {
        "system x sentence": float(np.mean(floors) / 2) ** 0.5,
        "shared seeds": len(arms[0].scores),
        "correlation": float(np.mean([np.corrcoef(a.scores, b.scores)[0, 1] for a, b in pairs])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    given, seeds = parser.parse_args(), {"seed": [str(seed) for seed in range(1, SEEDS + 1)]}
    plan = Plan(read_space("audit-quick"), seeds, DataFolder(given.data), Store(given.out))
    groups = [group for group in gather(plan).values() if len(group.done) > 2]
    groups.sort(key=lambda group: group.cell.config.images is not None)
    if not groups or groups[0].cell.config.images or len(groups[0].done) < SEEDS:
        parser.error(f"{given.out} lacks some of text-only's {SEEDS} seeds.")
    records, splits = [], groups[0].splits
    for metric in MARGINS:
        for pooled in (("val",), tuple(splits[1:]), tuple(splits)):
            arms = [group.resampled(metric, pooled, False) for group in groups]
            record = {"metric": metric, "on": " + ".join(pooled)}
            record |= false_calls(arms[0], metric) | deviations(arms[0])
            records.append(record | (between_arms(by_seed(groups, arms)) if groups[1:] else {}))
    print(Table.of(records).text())


if __name__ == "__main__":
    main()
