"""Weighing a model against its rivals, and the rule that gives the verdict."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import mean

import numpy as np
from scipy.special import ndtri, stdtrit

from grid.analysis.contrasts import Contrast, fill
from grid.analysis.ideas import BASELINES, TEXT_ONLY, TUNED, WRONG, Idea
from grid.analysis.seed_groups import SeedGroup
from mmt.scoring import gain
from mmt.scoring.advice import seeds_to_settle
from mmt.scoring.records import Result
from mmt.scoring.significance import ALPHA, Comparison, Levels

LEAST_SHARE = 0.2  # below this share of a blind rival's BLEU, a run never learned
Rows = Mapping[str, Comparison]  # by rival


def gain_of(rows: Rows) -> str:
    return gain.gain_of(rows, BASELINES)


@dataclass
class Evidence:
    """An idea's comparisons, and whatever stands in their way."""

    idea: Idea
    contrasts: dict[str, Contrast] = field(default_factory=dict)  # with the rivals that count
    audit: Contrast | None = None
    gaps: list[str] = field(default_factory=list)  # each makes the verdict `incomplete`
    caveats: list[str] = field(default_factory=list)
    learned: bool = True
    levels: Levels = field(default_factory=Levels)

    @property
    def rows(self) -> Rows:
        """On the primary metric and the most sentences."""
        primary = self.idea.system.measurements.plan.primary
        found = {label: each.headline(primary) for label, each in self.contrasts.items()}
        return {label: headline[1] for label, headline in found.items() if headline}

    @property
    def gain(self) -> str:
        return "incomplete" if self.gaps else gain_of(self.rows)

    @property
    def is_hopeless(self) -> bool:
        """Whether endless seeds would give no verdict, wherever these allow the gains to lie."""
        could_beat, could_bound = [], []
        for row in self.rows.values():
            assert row.uncertainty is not None
            lead, each = row.gains[0], row.uncertainty
            play = -stdtrit(each.seed_freedom, ALPHA / 2) * each.seeds**0.5
            reach = -ndtri(ALPHA / 2) * each.sentences**0.5
            could_beat.append(lead + play - reach > 0)
            could_bound.append(lead - play + reach < row.margin)
        return not (all(could_beat) or any(could_bound))

    def seeds_needed(self) -> int | None:
        """For a new run with one look."""
        rows = list(self.rows.values())
        levels = Levels(ALPHA / 2, ALPHA / 2 * self.levels.bound / self.levels.gain)

        def settled(least: np.ndarray, most: np.ndarray) -> np.ndarray:
            return np.asarray((least > 0).all(0) | (most < rows[0].margin).any(0))

        uncertainties = [row.uncertainty for row in rows if row.uncertainty]
        return seeds_to_settle([row.gains[0] for row in rows], uncertainties, levels, settled)


def weigh(idea: Idea, primary_only: bool = False) -> Evidence:
    evidence = Evidence(idea, gaps=list(idea.gaps), caveats=list(idea.caveats))
    if idea.obstacle or not idea.system.done:
        evidence.gaps.append(idea.obstacle or f"the model {_why_none(idea.system)}")
        return evidence
    sides = [idea.system, *(rival for _, rival in idea.matches.values())]
    if obstacles := [cause for side in sides for cause in side.obstacles]:
        evidence.gaps += dict.fromkeys(obstacles)
        return evidence
    blind = [mean(map(_bleu, rival.results)) for _, rival in idea.matches.values() if rival.done]
    floor = max(gain.LEAST_BLEU, LEAST_SHARE * max(blind, default=0))
    own = {system: None for system, _ in idea.matches.values()} or {idea.system: None}
    for system in own:
        evidence.caveats += _seed_caveats("the model", system, floor)
    evidence.learned = any(_bleu(result) >= floor for result in idea.system.results)

    for label, (system, rival) in idea.matches.items():
        if not rival.done:
            evidence.gaps.append(f"{label} {_why_none(rival)}")
            continue
        # A rival that collapsed is easy to beat, and proves nothing.
        runs = zip(rival.done, rival.results, strict=True)
        learned = [cell for cell, result in runs if _bleu(result) >= floor]
        if learned:
            counted = rival if len(learned) == len(rival.done) else rival.only(learned)
            evidence.contrasts[label] = Contrast(label, system, counted)
        if not (label == TUNED and rival is idea.matches.get(TEXT_ONLY, (None, None))[1]):
            evidence.caveats += _seed_caveats(label, rival, floor)
    rivals = {contrast.b and contrast.b.cell for contrast in evidence.contrasts.values()}
    evidence.levels = Levels(idea.level, idea.level / max(1, len(rivals)))
    for contrast in evidence.contrasts.values():
        fill(contrast, evidence.levels, in_verdict=True, primary_only=primary_only)
    if not primary_only:
        evidence.audit = Contrast(WRONG, idea.system, None)
        fill(evidence.audit, Levels(idea.level, idea.level))
    evidence.gaps = evidence.gaps or _lacks(evidence)
    return evidence


def _lacks(evidence: Evidence) -> list[str]:
    planned, gaps = evidence.idea.matches.keys(), []
    for kind, labels in {
        "text-only baseline": planned & BASELINES,
        "control": planned - {*BASELINES},
    }.items():
        if not labels:
            gaps.append(f"the space has no {kind} for it")
        elif not labels & evidence.contrasts.keys():
            gaps.append(f"no {kind} has learned")
    unmeasured = evidence.contrasts.keys() - evidence.rows.keys()
    return gaps + [
        f"the primary metric cannot be compared with {each}" for each in sorted(unmeasured)
    ]


def _bleu(result: Result) -> float:
    return mean(scores["bleu"] for scores in result["scores"].values())


def _why_none(system: SeedGroup) -> str:
    if system.diverged:
        return f"has no finished seed ({system.diverged} of {system.planned} diverged)"
    return "waits for its features" if system.cell.lack else "has no finished seed"


def _seed_caveats(label: str, system: SeedGroup, floor: float) -> list[str]:
    collapsed = sum(_bleu(result) < floor for result in system.results)
    counts = Counter({"diverged": system.diverged})
    counts["are missing"] = system.planned - len(system.done) - system.diverged
    whole = collapsed == len(system.done)
    counts["never learned"] = 0 if whole else collapsed
    caveats = [
        f"{n} of {system.planned} seeds of {label} {what}" for what, n in counts.items() if n
    ]
    return caveats + [f"{label} never learned"] * whole
