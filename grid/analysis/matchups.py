"""One system against another, in each metric and on each test set.

A `Comparison` is one interval: two systems, in one metric, on one set of sentences. A `Matchup`
holds all the comparisons of the same two systems. This module chooses the runs and the sentences
for each, and `mmt/scoring/significance.py` does the statistics.

A `SeedGroup` holds one system's runs, one for each seed. A *rival* is the system that it is
compared with. A *verdict* says from several matchups whether a model gains from its image, and the
*primary* metric decides it. The *space*, the YAML file of an experiment, may name further matchups.
A `Measure` is a metric, and its *counts* are its numbers for each sentence.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from grid.analysis.experiment import SeedGroup
from grid.analysis.judged_sets import judged_sets
from mmt.scoring.bootstrap import Runs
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

FEWEST_TO_POOL = 3  # Two systems' pooled variance would only be that of their own comparison.
OutcomeKey = tuple[str, Splits]  # a metric's name, and the sets that are taken together


@dataclass(eq=False)
class Matchup:
    """The comparisons of the system `a` with one rival, or with the mean of several."""

    label: str  # the rival's, as in a verdict, or that of a comparison which the space names
    a: SeedGroup
    rivals: list[SeedGroup]  # With none, the rival is `a` itself, given other images.
    # In each metric the single test sets come first, and the last is what a verdict rests on.
    outcomes: dict[OutcomeKey, Comparison] = field(default_factory=dict)
    primary: str | None = None  # the metric in which it is a planned test, and so not corrected

    @property
    def b(self) -> SeedGroup | None:
        """The rival, if there is just one."""
        return self.rivals[0] if len(self.rivals) == 1 else None

    def headline(self, metric: str) -> tuple[Splits, Comparison] | None:
        """Return the main comparison in a metric, as the sets that it is on and the comparison.

        It is the comparison on all the judged sets together, which a verdict rests on and tables
        show. Return None if the matchup has no comparison in this metric.
        """
        for (name, splits), comparison in reversed(self.outcomes.items()):
            if name == metric:
                return splits, comparison
        return None

    def reversed(self) -> "Matchup":
        """Return the same comparisons, for its one rival against `a`."""
        outcomes = {key: comparison.reversed() for key, comparison in self.outcomes.items()}
        return replace(self, a=self.rivals[0], rivals=[self.a], outcomes=outcomes)


def match(
    label: str,
    a: SeedGroup,
    rivals: list[SeedGroup],
    levels: Levels,
    verdict_sides: Sequence[SeedGroup] = (),
    primary_only: bool = False,
    peers: Sequence[SeedGroup] = (),
) -> Matchup:
    """Compare `a` with its rivals, or with itself given wrong images if there are none.

    `verdict_sides` are all the systems of the verdict that this is a part of, if any. They share
    what they tell of the variance between seeds. The last outcome in each metric is on the sets
    that they, and any `peers` that are shown beside it, can all be judged on. With `primary_only`
    just that outcome is worked out, and just in the verdict's metric.

    A metric or a set for which some side has no counts is skipped. Systems of different language
    pairs get a matchup with no outcomes.
    """
    matchup = Matchup(label, a, rivals)
    if any(rival.settings["pair"] != a.settings["pair"] for rival in rivals):
        return matchup  # They translate other sentences.

    if rivals:
        groups, paired = _with_partners([a, *rivals])
        sides = [(group, RIGHT) for group in groups]
        measures = list(a.experiment.measures.values())
    else:
        paired = True  # Each run meets itself.
        sides = [(a, RIGHT), (a, "wrong")]
        measures = _measures_for_wrong_images(a)
    if primary_only:
        measures = [a.experiment.primary]
    corpus_sets = _sets_to_compare_on(a, [*rivals, *verdict_sides, *peers])

    for measure in measures:
        sets = [(measure.own_set,)] if measure.own_set else corpus_sets
        if primary_only:
            sets = sets[-1:]
        for splits in sets:
            runs = _runs_of(sides, measure, splits)
            if not runs:
                continue
            pool = _pool(verdict_sides, measure, splits, paired)
            if comparison := compare_runs(runs[0], runs[1:], measure.scale, paired, levels, pool):
                comparison = replace(comparison, in_verdict=bool(verdict_sides))
                matchup.outcomes[measure.name, splits] = comparison
    return matchup


def _measures_for_wrong_images(model: SeedGroup) -> list[Measure]:
    """Return the metrics in which to compare a model with itself given wrong images.

    They are those that its trials stored. The verdict's own is added only if there is no NLL to
    judge its dependence on, since it may be slow to compute.
    """
    experiment = model.experiment
    nll = experiment.measures["nll"]
    names = set(RECORDED)
    if not any(model.runs(nll, (split,), "wrong") for split in model.splits):
        names.add(experiment.design.primary)
    return [measure for measure in experiment.measures.values() if measure.name in names]


def _sets_to_compare_on(a: SeedGroup, others: list[SeedGroup]) -> list[Splits]:
    """Return each of a system's test sets alone, and last all that are judged together."""
    judged = judged_sets([a, *others]).splits
    sets: list[Splits] = [(split,) for split in a.splits if split != "val" and (split,) != judged]
    if judged:
        sets.append(judged)
    return sets


def _runs_of(sides: list[tuple[SeedGroup, str]], measure: Measure, splits: Splits) -> list[Runs]:
    """Return the counts of each system with its kind of images, or [] if any are unknown."""
    all_runs = []
    for group, images in sides:
        runs = group.unseen_runs(measure, splits, images)
        if not runs:
            return []
        all_runs.append(runs)
    return all_runs


def _with_partners(groups: Sequence[SeedGroup]) -> tuple[list[SeedGroup], bool]:
    """Return the systems with only the runs to compare, and whether those are paired.

    Runs are partners if they share their seed or their first stage of training. Comparing partners
    takes the luck of training out of the difference.
    """
    by_seed = groups[0].experiment.space.pair_seeds
    kept_cells, paired = pair_runs([group.done_cells for group in groups], by_seed)
    kept = []
    for group, cells in zip(groups, kept_cells, strict=True):
        kept.append(group if cells == group.done_cells else group.only(cells))
    return kept, paired


def _pool(
    groups: Sequence[SeedGroup], measure: Measure, splits: Splits, paired: bool
) -> Variance | None:
    """Estimate the variance between seeds from all of a verdict's systems.

    A few seeds of two systems give an unsteady estimate, which the other systems improve. Return
    None if there are too few systems or runs, or if the comparison at hand is `paired` and the
    systems are not all paired, or the other way round.
    """
    if len(groups) < FEWEST_TO_POOL:
        return None
    groups, all_are_paired = _with_partners(groups)
    if all_are_paired != paired:
        return None
    scores = []
    for group in groups:
        if runs := group.unseen_runs(measure, splits):
            scores.append(runs.scores)
    return pooled_variance(scores, paired) if scores else None


def correct_together(matchups: Sequence[Matchup]) -> None:
    """Widen these matchups' intervals in place, by Holm's correction for their number.

    Among many comparisons some would be significant by luck. Those in the same metric and on the
    same sentences are corrected together. A test that the space planned as `primary` is left as it
    is.
    """
    corrected_together: dict[OutcomeKey, list[Matchup]] = defaultdict(list)
    for matchup in matchups:
        planned_test = _planned_test(matchup)
        for key in matchup.outcomes:
            if key != planned_test:
                corrected_together[key].append(matchup)

    for key, members in corrected_together.items():
        corrected = holm([matchup.outcomes[key] for matchup in members])
        for matchup, comparison in zip(members, corrected, strict=True):
            matchup.outcomes[key] = comparison


def _planned_test(matchup: Matchup) -> OutcomeKey | None:
    """Return the key of the outcome that the space named as `primary`, or None if there is none."""
    if matchup.primary is None:
        return None
    headline = matchup.headline(matchup.primary)
    return (matchup.primary, headline[0]) if headline else None
