"""Comparisons outside the verdicts: those that a space names, and each system's with text-only.

Two systems are compared only once, so that they have one interval wherever it is shown. If a
verdict has compared them, that interval serves.

A *verdict* says whether a model gains from its image, and a *look* is a verdict at one number of
seeds. The *space* is the YAML file of the experiment, and an *arm* is a system as it is listed
there. A *matchup* holds all the comparisons, or *outcomes*, of two systems. `findings.py` is the
caller.
"""

from collections.abc import Iterable
from dataclasses import replace

from grid.analysis.experiment import SeedGroup
from grid.analysis.matchups import Matchup, correct_together, match
from grid.analysis.results import Results
from mmt.scoring.looks import Look, level_at, with_look
from mmt.scoring.significance import ALPHA, Levels
from mmt.scoring.verdict import TEXT_ONLY

SystemIds = tuple[str, str]  # of the first system and the second


class OtherComparisons:
    """Works out further matchups, and remembers every one so far."""

    def __init__(self, results: Results, of_verdicts: list[Matchup]) -> None:
        self._results = results
        self._finished = {arm: group for arm, group in results.by_arm.items() if group.done_cells}
        self._known: dict[SystemIds, Matchup] = {}  # each either way round
        self.every: list[Matchup] = []  # with each pair of systems once
        self._remember(of_verdicts)

    def named(self) -> list[Matchup]:
        """Return the space's own `comparisons`, wherever both sides have a finished seed."""
        requests = []
        for comparison in self._results.experiment.design.comparisons:
            for arm_a, arm_b in comparison.pairs:
                a = self._finished.get(arm_a)
                b = self._finished.get(arm_b)
                if a and b:
                    requests.append(Matchup(comparison.label, a, [b], primary=comparison.primary))
        return self._with_outcomes(requests)

    def against_text_only(self) -> list[Matchup]:
        """Compare each system that is given any image with text-only at the same settings."""
        arms = self._results.experiment.design.arms
        requests = []
        for arm, group in self._finished.items():
            text_only = arms[arm].text_only
            if text_only in self._finished:
                requests.append(Matchup(TEXT_ONLY, group, [self._finished[text_only]]))
        return self._with_outcomes(requests)

    def _with_outcomes(self, requests: list[Matchup]) -> list[Matchup]:
        """Return these empty matchups with their outcomes filled in.

        Two systems that were compared before keep those outcomes. The new comparisons are corrected
        together for their number, since some of many would be significant by luck.
        """
        new = {}
        for request in requests:
            if _system_ids(request) in self._known:
                continue
            level = _planned_level(request.a)
            peers = self._results.peers(request.a)
            levels = Levels(level, level)
            matchup = match(request.label, request.a, request.rivals, levels, peers=peers)
            new[_system_ids(request)] = replace(matchup, primary=request.primary)
        correct_together(list(new.values()))
        self._remember(new.values())

        filled = []
        for request in requests:
            filled.append(replace(request, outcomes=self._known[_system_ids(request)].outcomes))
        return filled

    def _remember(self, matchups: Iterable[Matchup]) -> None:
        """Keep these matchups, but none of two systems that have been compared already."""
        for matchup in matchups:
            if matchup.b is None:  # It is against a mean of rivals, or against other images.
                self.every.append(matchup)
                continue
            first, second = _system_ids(matchup)
            if (first, second) not in self._known:
                self.every.append(matchup)
                self._known[first, second] = matchup
                self._known[second, first] = matchup.reversed()


def _system_ids(matchup: Matchup) -> SystemIds:
    """Return the ids of a matchup's two systems, by which an earlier comparison is found."""
    return matchup.a.system.id, matchup.rivals[0].system.id


def _planned_level(group: SeedGroup) -> float:
    """Return the one-sided error for a comparison of this system outside a verdict.

    It is the usual 2.5%, unless the space plans several looks. Seeds are then added until a verdict
    is settled, so their number depends on the results, and the comparison must be as strict as that
    verdict's latest look.
    """
    seed_counts = group.experiment.design.looks
    if len(seed_counts) < 2:
        return ALPHA / 2
    earlier: list[Look] = []
    for count in seed_counts:
        if count < group.planned:
            earlier = with_look(earlier, range(count), seed_counts[-1])
    return level_at(earlier, range(group.planned), seed_counts[-1])
