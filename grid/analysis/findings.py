"""A space's findings: a verdict for each model that is given real images, and other comparisons."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from grid.analysis import wording
from grid.analysis.advice import advice_for, how_to_add
from grid.analysis.candidates import Candidate
from grid.analysis.commands import launch_command
from grid.analysis.contrastive import CONTRASTIVE_SET
from grid.analysis.evidence import NOT_SCORED, Evidence, weigh
from grid.analysis.experiment import SeedGroup, trial_warnings
from grid.analysis.fixed_systems.stored import audit_of
from grid.analysis.judged_sets import JudgedSets, judged_sets
from grid.analysis.looks import other_metric_warnings
from grid.analysis.matchups import Matchup, correct_together, match
from grid.analysis.results import Results
from mmt.config import Decoding
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.scoring.looks import FEWEST_PLANNED, Look, level_at, with_look
from mmt.scoring.significance import ALPHA, Levels, compare_runs
from mmt.scoring.verdict import CHANCE, FIXED_SYSTEM_LIMITS, TEXT_ONLY, TUNED, Gap, Verdict

FORMAT = 1  # of verdicts.json
ADAPTING = "Adapted, with no image, against the model as it comes"
SAME_TASK = ("pair", "backbone", "mask", "task_prefix", "language_codes", *Decoding.model_fields)
USUAL_CONTROLS = {
    "text_only": "the same translator without images",
    "noise": "a copy trained on random numbers",
    "shuffled": "a copy trained on other sentences' images",
}


@dataclass
class Finding:
    name: str
    system: SeedGroup  # at its best setting
    verdict: Verdict
    matchups: dict[str, Matchup] = field(default_factory=dict)  # by rival
    warnings: list[str] = field(default_factory=list)
    limits: str = ""  # what a verdict of its kind cannot show
    sets: JudgedSets = field(default_factory=JudgedSets)
    candidate: Candidate | None = None  # if its rivals are other systems
    regularization: str = ""  # whether noise or tuning do what the image does
    adaptation: Matchup | None = None  # its text-only rival against the model as it comes
    continuation: str = ""  # the command that adds seeds, while a question is open

    def to_json(self) -> dict[str, Any]:
        """`comparisons` decide the verdict. The other metrics and test sets are listed apart."""
        experiment, verdict = self.system.experiment, self.verdict
        deciding, others = list[Any](), list[Any]()
        for label, matchup in self.matchups.items():
            for (metric, splits), outcome in matchup.outcomes.items():
                row = {
                    "against": label,
                    "metric": experiment.measures[metric].column,
                    "splits": splits,
                    "system": matchup.a.name,
                    "rival": matchup.b and matchup.b.name,
                }
                rows = deciding if outcome is verdict.rows.get(label) else others
                rows.append(row | outcome.to_json())
        adapted = self.adaptation and self.adaptation.headline(experiment.design.primary)
        return {
            "format": FORMAT,
            "system": self.name,
            "gain": verdict.gain,
            "dependence": verdict.dependence,
            "sentence": verdict.sentence,
            "metric": experiment.primary.column,
            "margin": experiment.primary.scale.margin,
            "splits": self.sets.splits,
            "left_out": self.sets.left_out,
            "matched_by": [name for name, sure in self.matched_by.items() if sure],
            "regularization": self.regularization,
            "adaptation": adapted[1].to_json() if adapted else None,
            "config": self.system.settings,
            "trials": [folder.id for folder in self.system.folders],
            "warnings": self.warnings,
            "continue": self.continuation,
            "comparisons": deciding,
            "other_comparisons": others,
        }

    @property
    def matched_by(self) -> dict[str, bool]:
        return wording.matched_by(self.verdict)


@dataclass(frozen=True)
class Findings:
    verdicts: list[Finding]
    named: list[Matchup]
    against_text_only: dict[str, Matchup]  # by the id of each system that is given any image
    every: list[Matchup]  # each pair of systems once


def find(results: Results) -> Findings:
    """Two systems are compared once, so they have one interval wherever it is shown."""
    verdicts = [_against_rivals(candidate, results) for candidate in results.candidates]
    for arm, system in results.by_arm.items():
        if system.is_its_own_rival:
            text_only = results.by_arm.get(results.experiment.design.arms[arm].text_only or "")
            verdicts.append(_against_itself(system, text_only))
    known = [matchup for finding in verdicts for matchup in finding.matchups.values()]
    pairs = _Pairs(results, known)
    design, done = (
        results.experiment.design,
        {a: group for a, group in results.by_arm.items() if group.done},
    )

    named = pairs.compared(
        Matchup(comparison.label, done[a], [done[b]], primary=comparison.primary)
        for comparison in design.comparisons
        for a, b in comparison.pairs
        if a in done and b in done
    )
    adapting = {own.a.system: own for finding in verdicts if (own := finding.adaptation)}
    baselines = {arm: design.arms[arm].text_only for arm in done}
    against_text_only = pairs.compared(
        Matchup(TEXT_ONLY, done[arm], [done[baseline]])
        for arm, baseline in baselines.items()
        if baseline in done
    )
    by_system = {matchup.a.system.id: matchup for matchup in against_text_only}
    return Findings(
        verdicts, [*named, *adapting.values()], by_system, [*pairs.every, *adapting.values()]
    )


class _Pairs:
    """The matchups that have been worked out."""

    def __init__(self, results: Results, known: list[Matchup]) -> None:
        self._results = results
        self.every: list[Matchup] = []
        self._known: dict[tuple[str, str], Matchup] = {}
        self._add(known)

    def _add(self, matchups: list[Matchup]) -> None:
        for matchup in matchups:
            if matchup.b and _key(matchup) in self._known:
                continue
            self.every.append(matchup)
            if matchup.b:
                self._known[_key(matchup)] = matchup
                self._known[_key(matchup)[::-1]] = matchup.reversed()

    def compared(self, wanted: Iterable[Matchup]) -> list[Matchup]:
        """These with their outcomes. The ones that are new are corrected together."""
        wanted, new = list(wanted), {}
        for pair in (pair for pair in wanted if _key(pair) not in self._known):
            level = _planned_level(pair.a)
            peers = self._results.peers(pair.a)
            found = match(pair.label, pair.a, pair.rivals, Levels(level, level), peers=peers)
            new[_key(pair)] = replace(found, primary=pair.primary)
        correct_together(list(new.values()))
        self._add(list(new.values()))
        return [replace(pair, outcomes=self._known[_key(pair)].outcomes) for pair in wanted]


def _key(matchup: Matchup) -> tuple[str, str]:
    return matchup.a.system.id, matchup.rivals[0].system.id


def _planned_level(system: SeedGroup) -> float:
    """For a comparison outside a verdict, allowing for any looks that chose its seeds."""
    counts, looks = system.experiment.design.looks, list[Look]()
    if len(counts) < 2:
        return ALPHA / 2
    for count in counts:
        if count < system.planned:
            looks = with_look(looks, range(count), counts[-1])
    return level_at(looks, range(system.planned), counts[-1])


def _against_rivals(candidate: Candidate, results: Results) -> Finding:
    evidence = weigh(candidate)
    verdict, warnings = evidence.verdict, list(candidate.warnings)
    experiment = results.experiment
    verdict.dependence, verdict.cost = wording.dependence(evidence)
    verdict.remarks = wording.remarks(evidence)
    had = {"text_only" if label in (TEXT_ONLY, TUNED) else label for label in candidate.matches}
    if not candidate.obstacle and (lacking := [name for name in USUAL_CONTROLS if name not in had]):
        rivals = " or ".join(USUAL_CONTROLS[name] for name in lacking)
        warnings.append(
            f"It was not compared with {rivals}, as {how_to_add(lacking, experiment)} would."
        )
    warnings += other_metric_warnings(candidate) + trial_warnings(candidate.sides)
    finding = Finding(candidate.name, candidate.system, verdict, evidence.matchups, warnings)
    finding.candidate, finding.regularization = candidate, wording.regularization_answer(evidence)
    finding.sets = evidence.sets
    if verdict.has_one_seed and not verdict.gaps:
        verdict.next_step = advice_for(experiment).add_seeds
        if experiment.is_of_files:
            pass
        elif candidate.has_ended and not candidate.has_next_look:
            seeds = max(FEWEST_PLANNED, 2 * candidate.system.planned)
            _continue_with(finding, evidence.seeds_with(seeds))
        else:
            finding.continuation = launch_command(candidate.system.experiment)
    elif not verdict.gaps and evidence.is_open(verdict.rows):
        _advise(finding, evidence)
    _add_adaptation(finding, candidate, results)
    return finding


def _advise(finding: Finding, evidence: Evidence) -> None:
    verdict, candidate = finding.verdict, evidence.candidate
    advice = advice_for(finding.system.experiment)
    if evidence.is_hopeless:
        verdict.next_step = (
            "The test set is too small for any number of seeds to settle this. "
            + advice.enlarge_test_set
        )
    elif finding.system.experiment.is_of_files:
        verdict.next_step = advice.add_seeds
        if count := evidence.likely_seeds():
            verdict.next_step += f". About {count} seeds in all would probably settle this"
    elif candidate.has_next_look or not candidate.has_ended:
        verdict.next_step = "Run the same command again to add the seeds that are still to come"
        finding.continuation = launch_command(finding.system.experiment)
    elif count := evidence.likely_seeds():
        verdict.next_step = f"About {count} seeds in all would probably settle this"
        _continue_with(finding, evidence.seeds_with(count))
    else:
        verdict.next_step = (
            "It may take very many seeds to settle this. More test sentences would help"
        )
        _continue_with(finding, evidence.seeds_with(2 * candidate.system.planned))


def _continue_with(finding: Finding, seeds: list[int]) -> None:
    finding.continuation = launch_command(finding.system.experiment, seed=list(map(str, seeds)))


def _add_adaptation(finding: Finding, candidate: Candidate, results: Results) -> None:
    """Say what a pretrained model gains with no image, so that it is not credited to one."""
    if not (sides := candidate.matches.get(TUNED) or candidate.matches.get(TEXT_ONLY)):
        return
    adapted = sides[1]
    if not (adapted.system.traits.untouched and adapted.system.traits.trains and adapted.done):
        return
    for system in results.systems:
        alike = all(system.settings.get(key) == adapted.settings.get(key) for key in SAME_TASK)
        if system.done and alike and not system.system.traits.trains:
            finding.adaptation = match(ADAPTING, adapted, [system], Levels(), peers=candidate.sides)
            if headline := finding.adaptation.headline(results.experiment.design.primary):
                gain = headline[1].gain_text
                finding.verdict.remarks.append(
                    f"Apart from that, adapting with no image gives {gain} over the model as it "
                    "comes"
                )
            return


def _against_itself(system: SeedGroup, text_only: SeedGroup | None) -> Finding:
    warnings = trial_warnings([system])
    if not system.done:
        verdict = Verdict(gaps=[Gap("the audit has not ended", "Run the space again")])
        return Finding(system.name, system, verdict, warnings=warnings, limits=FIXED_SYSTEM_LIMITS)
    audit = audit_of(system, text_only)
    finding = Finding(
        system.name,
        system,
        audit.verdict,
        audit.matchups,
        warnings,
        FIXED_SYSTEM_LIMITS,
        judged_sets([system]),
    )
    _add_chance(finding)
    return finding


def _add_chance(finding: Finding) -> None:
    """Compare a fixed system with chance on the contrastive set, and judge it so if asked to."""
    system = finding.system
    experiment = system.experiment
    if experiment.contrastive is None:
        return
    measure = experiment.measures[CONTRASTIVE]
    splits = (CONTRASTIVE_SET,)
    row = None
    if runs := system.runs(measure, splits):
        chance = experiment.contrastive.chance(system.settings["pair"])
        row = compare_runs(runs, [chance], measure.scale)
    if row:
        row = replace(row, in_verdict=True)
        finding.matchups[CHANCE] = Matchup(CHANCE, system, [], {(CONTRASTIVE, splits): row})
    if measure is experiment.primary:
        finding.sets = finding.sets.in_metric(measure)
        finding.verdict = Verdict(
            rows={CHANCE: row} if row else {},
            dependence=finding.verdict.dependence,
            cost=finding.verdict.cost,
            gaps=[] if row else [NOT_SCORED],
            next_step="A larger contrastive set would narrow this",
        )
