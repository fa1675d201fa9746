"""One system against another, in each metric and on each test set."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from grid.analysis.measurements import Splits
from grid.analysis.seed_groups import SeedGroup
from grid.space import Space
from mmt.scoring.significance import ALPHA, Comparison, Levels, compare, holm


@dataclass(eq=False)
class Contrast:
    label: str
    a: SeedGroup
    b: SeedGroup | None  # None: `a` itself, given wrong images
    primary: str | None = None  # the metric
    outcomes: dict[tuple[str, Splits], Comparison] = field(default_factory=dict)

    def headline(self, metric: str) -> tuple[Splits, Comparison] | None:
        """The outcome on the most sentences."""
        found = [(splits, each) for (name, splits), each in self.outcomes.items() if name == metric]
        return found[-1] if found else None

    def verdict(self, metric: str) -> str | None:
        headline = self.headline(metric)
        return headline and headline[1].verdict


def pools(splits: list[str], with_validation: bool) -> list[Splits]:
    """Each test set, and last all of them together."""
    tests = tuple(split for split in splits if split != "val")
    pooled = tuple(splits) if with_validation or not tests else tests
    return list(dict.fromkeys([*((split,) for split in tests), pooled]))


def fill(
    contrast: Contrast, levels: Levels, in_verdict: bool = False, primary_only: bool = False
) -> None:
    """Work out its outcomes."""
    a, b = _paired(contrast.a, contrast.b) if contrast.b else (contrast.a, contrast.a)
    plan, wrong = a.measurements.plan, contrast.b is None
    paired = wrong or _kin(a) == _kin(b)
    sets = pools([split for split in a.splits if split in b.splits], plan.space.pool_validation)
    for metric in [plan.primary] if primary_only else plan.metrics:
        higher = plan.metrics[metric].kind.higher_is_better
        for splits in sets[-1 if primary_only else 0 :] if _comparable(a, b, metric) else []:
            first, second = a.resampled(metric, splits, False), b.resampled(metric, splits, wrong)
            if first and second:
                outcome = compare(
                    first, second, plan.margin(metric), higher, paired, levels, in_verdict
                )
                contrast.outcomes[metric, splits] = outcome


def measure(contrasts: list[Contrast], space: Space, level: float = ALPHA / 2) -> None:
    """Fill in the outcomes. Holm's correction runs within each metric and set of sentences."""
    families = defaultdict(list)
    for contrast in contrasts:
        fill(contrast, Levels(level, level))
        primary = contrast.primary and contrast.headline(contrast.primary)
        for key in contrast.outcomes:
            if not (primary and key == (contrast.primary, primary[0])):
                families[key].append(contrast)
    for key, family in families.items():
        corrected = holm([contrast.outcomes[key] for contrast in family], level)
        for contrast, outcome in zip(family, corrected, strict=True):
            contrast.outcomes[key] = outcome


def _kin(system: SeedGroup) -> list[object]:
    """For each finished run, what another must share to be paired with it."""
    by_seed = system.measurements.plan.space.pair_seeds
    return [cell.config.system.seed if by_seed else cell.mle_stage for cell in system.done]


def _paired(a: SeedGroup, b: SeedGroup) -> tuple[SeedGroup, SeedGroup]:
    """Only the runs that have a partner, in one order, if at least two do."""
    ours, theirs = (dict(zip(_kin(side), side.done, strict=True)) for side in (a, b))
    shared = [kin for kin in ours if kin in theirs]
    if len(shared) < 2:
        return a, b
    return a.only(ours[kin] for kin in shared), b.only(theirs[kin] for kin in shared)


def _comparable(a: SeedGroup, b: SeedGroup, metric: str) -> bool:
    """NLL per token means the same only where the tokens are the same."""
    if a.settings["pair"] != b.settings["pair"]:
        return False
    if metric != "nll":
        return True
    first, second = a.counts("nll", ("val",)), b.counts("nll", ("val",))
    if first is None or second is None:
        return False
    return np.array_equal(first[0, :, 1], second[0, :, 1])
