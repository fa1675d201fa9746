"""Weighing a model against its rivals, and whether more seeds could settle the result."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from scipy.special import ndtri, stdtrit

from grid.analysis.advice import advice_for
from grid.analysis.candidates import Candidate
from grid.analysis.experiment import SeedGroup
from grid.analysis.judged_sets import JudgedSets, judged_sets
from grid.analysis.matchups import Matchup, match
from mmt.scoring.looks import level_at
from mmt.scoring.significance import ALPHA, Comparison, Levels, likely_seeds
from mmt.scoring.verdict import (
    BASELINES,
    LEAST_BLEU,
    TOGETHER,
    TUNED,
    WRONG,
    Gain,
    Gap,
    Rows,
    Verdict,
    gain_of,
    levels_against,
)
from mmt.store.sentence_counts import Splits

LEAST_SHARE = 0.2  # below this share of a blind rival's BLEU, a run never learned
QUESTIONS = {"noise": "noise", "regularised text-only": TUNED}  # each with the rival that answers
TRAIN_LONGER = "Train for longer, or at another learning rate, before judging it"
NOT_SCORED = Gap(
    "some trials have no scores on the contrastive set",
    "Run the space again. A warning names any trial that cannot be scored",
)


@dataclass
class Evidence:
    candidate: Candidate
    verdict: Verdict
    sets: JudgedSets
    matchups: dict[str, Matchup] = field(default_factory=dict)  # by rival
    rivals: int = 0  # how many distinct ones count
    has_learned: bool = True

    def levels(self, rival: str, level: float) -> Levels:
        return levels_against(rival, self.rivals, level, is_pooled=self.rivals > 1)

    def is_open(self, rows: Rows) -> bool:
        """Whether these comparisons leave any question of the space unanswered."""
        if self.verdict.has_one_seed or gain_of(rows) == Gain.INCONCLUSIVE:
            return True
        asks = self.candidate.system.experiment.space.answer_regularization
        asked = [rows[rival] for rival in QUESTIONS.values() if asks and rival in rows]
        return not all(row.shows_gain or row.bounds_gain for row in asked)

    @property
    def is_hopeless(self) -> bool:
        """Whether endless seeds would give no verdict, wherever these allow the gains to lie."""
        could_beat, could_bound = [], []
        for rival, row in self.verdict.rows.items():
            play = -stdtrit(row.by_seeds.freedom, ALPHA / 2) * row.by_seeds.value**0.5
            reach = -ndtri(ALPHA / 2) * row.by_sentences.value**0.5
            could_beat.append(rival == TOGETHER or row.gains[0] + play - reach > 0)
            could_bound.append(row.gains[0] - play + reach < row.scale.margin)
        return not (all(could_beat) or any(could_bound))

    def seeds_with(self, count: int) -> list[int]:
        """The present seeds, and new ones up to this many."""
        present = [cell.seed for cell in self.candidate.system.cells]
        first = max(present) + 1
        return [*present, *range(first, first + count - len(present))]

    def likely_seeds(self) -> int | None:
        """How many in all would settle it, if the estimates stayed as they are."""
        candidate, rows = self.candidate, self.verdict.rows

        def grown(rival: str, row: Comparison, count: int) -> Comparison:
            level = level_at(candidate.looks, self.seeds_with(count), count)
            return row.with_seeds(count, self.levels(rival, level))

        def is_settled_by(count: int) -> bool:
            return not self.is_open(
                {rival: grown(rival, row, count) for rival, row in rows.items()}
            )

        return likely_seeds(candidate.system.planned, is_settled_by)


def wants_more_seeds(candidate: Candidate) -> bool:
    evidence = weigh(candidate, primary_only=True)
    verdict = evidence.verdict
    if verdict.gaps:
        return False
    return verdict.has_one_seed or (evidence.is_open(verdict.rows) and not evidence.is_hopeless)


def weigh(candidate: Candidate, primary_only: bool = False) -> Evidence:
    """Compare a model with each of its rivals, or note what prevents that."""
    system = candidate.system
    own_systems = [own for own, _ in candidate.matches.values()]
    sets = JudgedSets() if candidate.obstacle else judged_sets([*candidate.sides, *own_systems])
    sets = sets.in_metric(system.experiment.primary)
    verdict = Verdict(gaps=list(candidate.gaps), caveats=candidate.caveats + sets.caveats)
    evidence = Evidence(candidate, verdict, sets)
    advice = advice_for(system.experiment)
    if candidate.obstacle or not system.done:
        verdict.gaps.append(Gap(candidate.obstacle or f"the model {_why_none(system)}"))
    elif obstacles := dict.fromkeys(cause for side in candidate.sides for cause in side.obstacles):
        verdict.gaps += [Gap(cause, advice.remove_obstacle) for cause in obstacles]
    elif not sets.splits:
        verdict.gaps.append(Gap("it shares no scored set with its rivals", advice.add_test_set))
    elif sets.seen and sets.sentences - sets.seen < 2:
        remedy = advice.remove_seen_sentences
        verdict.gaps.append(Gap("too few test sentences are absent from training", remedy))
    elif sets.has_only_validation:
        cause = f"only validation is there to judge on, and that {sets.validation_choice}"
        verdict.gaps.append(Gap(cause, advice.add_test_set))
    else:
        _compare(evidence, _rivals_that_count(evidence), primary_only)
        verdict.gaps = verdict.gaps or _lacks(evidence)
    return evidence


def _rivals_that_count(evidence: Evidence) -> dict[str, tuple[SeedGroup, SeedGroup]]:
    """Return the matches without the rivals' runs that never learned, which are easy to beat."""
    matches = evidence.candidate.matches
    model = evidence.candidate.system
    verdict = evidence.verdict
    splits = evidence.sets.shared
    of_rivals = [_bleu_of_runs(rival, splits) for _, rival in matches.values() if rival.done]
    floor = max(LEAST_BLEU, LEAST_SHARE * max(map(fmean, of_rivals), default=0))
    evidence.has_learned = max(_bleu_of_runs(model, splits)) >= floor
    if not evidence.has_learned and of_rivals and max(map(max, of_rivals)) < floor:
        verdict.gaps.append(Gap(f"it and all its rivals are below {floor:g} BLEU", TRAIN_LONGER))
        return {}
    for system in [ours for ours, _ in matches.values()] or [model]:
        verdict.caveats += _seed_caveats("the model", system, floor, splits)

    counted, noted = {}, set()
    for label, (system, rival) in matches.items():
        if not rival.done:
            verdict.gaps.append(Gap(f"{label} {_why_none(rival)}"))
            continue
        runs = zip(rival.done, _bleu_of_runs(rival, splits), strict=True)
        if learned := [cell for cell, bleu in runs if bleu >= floor]:
            counted[label] = system, rival.only(learned)
        if rival.system not in noted:
            verdict.caveats += _seed_caveats(label, rival, floor, splits)
        noted.add(rival.system)
    return counted


def _compare(
    evidence: Evidence, counted: dict[str, tuple[SeedGroup, SeedGroup]], primary_only: bool
) -> None:
    model, level = evidence.candidate.system, evidence.candidate.level
    rivals = list({rival.system: rival for _, rival in counted.values()}.values())
    own = list(dict.fromkeys(system for system, _ in counted.values()))
    sides = {label: (system, [rival]) for label, (system, rival) in counted.items()}
    if len(own) == 1 and len(rivals) > 1 and all(len(side.done) > 1 for side in own + rivals):
        sides[TOGETHER] = own[0], rivals
    evidence.rivals = len(rivals)
    peers = evidence.candidate.sides + own
    for label, (system, others) in sides.items():
        levels = evidence.levels(label, level)
        matchup = match(label, system, others, levels, own + rivals, primary_only, peers)
        evidence.matchups[label] = matchup
        if headline := matchup.headline(model.experiment.design.primary):
            evidence.verdict.rows[label] = headline[1]
    evidence.verdict.has_one_seed = any(1 in row.runs for row in evidence.verdict.rows.values())
    if not primary_only:
        evidence.matchups[WRONG] = match(WRONG, model, [], Levels(level, level), peers=peers)


def _lacks(evidence: Evidence) -> list[Gap]:
    planned, gaps = evidence.candidate.matches.keys(), []
    kinds = {"text-only baseline": planned & BASELINES, "control": planned - set(BASELINES)}
    for kind, labels in kinds.items():
        if not labels:
            gaps.append(
                Gap(
                    f"the space has no {kind} for it",
                    advice_for(evidence.candidate.system.experiment).add_controls,
                )
            )
        elif not labels & evidence.matchups.keys():
            gaps.append(Gap(f"no {kind} has learned", TRAIN_LONGER))
    for label in sorted((planned & evidence.matchups.keys()) - evidence.verdict.rows.keys()):
        if evidence.candidate.system.experiment.primary.own_set:
            return [*gaps, NOT_SCORED]
        gaps.append(
            Gap(f"the primary metric cannot be compared with {label}", "Choose another `--metric`")
        )
    return gaps


def _bleu_of_runs(system: SeedGroup, splits: Splits) -> list[float]:
    """Return each finished run's mean BLEU over these splits.

    A run that came as scores alone has no BLEU to doubt it by, and counts as perfect.
    """
    return [
        fmean(result["scores"][name].get("bleu", 100) for name in splits)
        for result in system.results
    ]


def _why_none(system: SeedGroup) -> str:
    if system.diverged:
        return f"has no finished seed ({system.diverged} of {system.planned} diverged)"
    return "waits for its features" if system.cells[0].missing_features else "has no finished seed"


def _seed_caveats(label: str, system: SeedGroup, floor: float, splits: Splits) -> list[str]:
    collapsed = sum(bleu < floor for bleu in _bleu_of_runs(system, splits))
    counts = Counter({"diverged": system.diverged})
    counts["are missing"] = system.planned - len(system.done) - system.diverged
    whole = collapsed == len(system.done)
    counts["never learned"] = 0 if whole else collapsed
    caveats = [
        f"{n} of {system.planned} seeds of {label} {what}" for what, n in counts.items() if n
    ]
    return [*caveats, f"{label} never learned"] if whole else caveats
