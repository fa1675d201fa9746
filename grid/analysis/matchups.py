"""One system against another, in each metric and on each test set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from grid.analysis.experiment import SeedGroup
from grid.analysis.judged_sets import judged_sets
from mmt.scoring.pairing import pair_runs
from mmt.scoring.significance import (
    Comparison,
    Levels,
    Variance,
    compare_runs,
    holm,
    pooled_variance,
)
from mmt.scoring.split_scores import RIGHT
from mmt.store.sentence_counts import RECORDED, Measure, Splits


@dataclass(eq=False)
class Matchup:
    label: str
    a: SeedGroup
    rivals: list[SeedGroup]  # `a` is compared with their mean. With none, it is given other images
    outcomes: dict[tuple[str, Splits], Comparison] = field(default_factory=dict)
    primary: str | None = None  # the metric in which it is a named test of its own

    @property
    def b(self) -> SeedGroup | None:
        return self.rivals[0] if len(self.rivals) == 1 else None

    def headline(self, metric: str) -> tuple[Splits, Comparison] | None:
        """The outcome on the most sentences."""
        found = [(splits, row) for (name, splits), row in self.outcomes.items() if name == metric]
        return found[-1] if found else None

    def reversed(self) -> "Matchup":
        outcomes = {key: row.reversed() for key, row in self.outcomes.items()}
        return replace(self, a=self.rivals[0], rivals=[self.a], outcomes=outcomes)


def match(
    label: str,
    a: SeedGroup,
    rivals: list[SeedGroup],
    levels: Levels,
    arms: Sequence[SeedGroup] = (),
    primary_only: bool = False,
    peers: Sequence[SeedGroup] = (),
) -> Matchup:
    """Compare `a` with its rivals, or with itself given wrong images if there are none.

    `arms` are all the systems of the verdict that this is a part of, if any. They share what they
    tell of the variance between seeds. The last outcome in each metric is on the sets that they,
    and any `peers` that are shown beside it, can all be judged on.
    """
    experiment, matchup = a.experiment, Matchup(label, a, rivals)
    if any(rival.settings["pair"] != a.settings["pair"] for rival in rivals):
        return matchup
    sides, paired = _with_partners([a, *rivals])
    images, measures = [RIGHT] * len(sides), list(experiment.measures.values())
    if not rivals:
        sides, paired, images = [a, a], True, [RIGHT, "wrong"]
        names = set(RECORDED)
        if not any(a.runs(experiment.measures["nll"], (split,), "wrong") for split in a.splits):
            names.add(experiment.design.primary)
        measures = [measure for measure in measures if measure.name in names]
    judged = judged_sets([a, *rivals, *arms, *peers]).splits
    single = [(split,) for split in a.splits if split != "val" and (split,) != judged]
    sets = [*single, judged] if judged else single
    for measure in [experiment.primary] if primary_only else measures:
        its_sets = [(measure.own_set,)] if measure.own_set else sets
        for splits in its_sets[-1:] if primary_only else its_sets:
            runs = [
                side.unseen_runs(measure, splits, given)
                for side, given in zip(sides, images, strict=True)
            ]
            if not all(runs):
                continue
            first, *others = filter(None, runs)
            pool = _pool(arms, measure, splits, paired)
            if row := compare_runs(first, others, measure.scale, paired, levels, pool):
                matchup.outcomes[measure.name, splits] = replace(row, in_verdict=bool(arms))
    return matchup


def correct_together(matchups: Sequence[Matchup]) -> None:
    """Apply Holm's correction within each metric and set of sentences, but to no primary test."""
    families = defaultdict(list)
    for matchup in matchups:
        primary = matchup.primary and matchup.headline(matchup.primary)
        for key in matchup.outcomes:
            if not (primary and key == (matchup.primary, primary[0])):
                families[key].append(matchup)
    for key, family in families.items():
        corrected = holm([matchup.outcomes[key] for matchup in family])
        for matchup, outcome in zip(family, corrected, strict=True):
            matchup.outcomes[key] = outcome


def _with_partners(sides: Sequence[SeedGroup]) -> tuple[list[SeedGroup], bool]:
    """Return the sides with only the runs to compare, and whether those are paired."""
    by_seed = sides[0].experiment.space.pair_seeds
    kept, paired = pair_runs([side.done for side in sides], by_seed)
    groups = [
        side if cells == side.done else side.only(cells)
        for side, cells in zip(sides, kept, strict=True)
    ]
    return groups, paired


def _pool(
    arms: Sequence[SeedGroup], measure: Measure, splits: Splits, paired: bool
) -> Variance | None:
    if len(arms) < 3:
        return None
    sides, all_paired = _with_partners(arms)
    scores = [runs.scores for side in sides if (runs := side.unseen_runs(measure, splits))]
    return pooled_variance(scores, paired) if scores and all_paired == paired else None
