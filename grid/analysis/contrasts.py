"""One system against another, in each metric and on each test set, corrected for their number."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from grid.analysis.seed_groups import SeedGroup
from grid.space import Space
from mmt.scoring.significance import Comparison, compare, holm

METRICS = ("bleu", "nll")
Splits = tuple[str, ...]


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


def measure(contrasts: list[Contrast], space: Space) -> None:
    """Fill in the outcomes. Holm's correction runs within each metric and set of sentences."""
    margins = {"bleu": space.bleu_margin, "nll": space.nll_margin}
    families = defaultdict(list)
    for contrast in contrasts:
        a, b = contrast.a, contrast.b or contrast.a
        shared = [split for split in a.splits if split in b.splits]
        for metric in METRICS:
            for splits in pools(shared, space.pool_validation) if _comparable(a, b, metric) else []:
                sides = a.resampled(metric, splits, False), b.resampled(metric, splits, b is a)
                if sides[0] and sides[1]:
                    outcome = compare(sides[0], sides[1], margins[metric], metric == "bleu", b is a)
                    contrast.outcomes[metric, splits] = outcome
        primary = contrast.primary and contrast.headline(contrast.primary)
        for key in contrast.outcomes:
            if not (primary and key == (contrast.primary, primary[0])):
                families[key].append(contrast)
    for key, family in families.items():
        corrected = holm([contrast.outcomes[key] for contrast in family])
        for contrast, outcome in zip(family, corrected, strict=True):
            contrast.outcomes[key] = outcome


def _comparable(a: SeedGroup, b: SeedGroup, metric: str) -> bool:
    """NLL per token means the same only where the tokens are the same."""
    first, second = a.counts("nll", ("val",)), b.counts("nll", ("val",))
    if first is None or second is None or a.settings["pair"] != b.settings["pair"]:
        return False
    return metric == "bleu" or np.array_equal(first[0, :, 1], second[0, :, 1])
