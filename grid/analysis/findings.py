"""An experiment's findings: a verdict for each model with real images, and other comparisons.

A *verdict* says whether a model gains from its image, and whether it depends on it. This is the
last step of the analysis. The report, the terminal and `verdicts.json` all show what `find`
returns.

The *space* is the YAML file that lists the experiment. A model that was trained for it is judged
against its *rivals*: text-only, and *controls* that were trained on noise or on shuffled images. A
*fixed* system, which is only audited, is judged against itself with other images. A *matchup* holds
all the comparisons of two systems, and its *headline* in a metric is the one on the most sentences.

A *contrastive set* gives each ambiguous sentence twice, with two images that call for different
translations. A system that ignores its image scores 50% there, which is *chance*.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from grid.analysis import wording
from grid.analysis.advice import how_to_add
from grid.analysis.candidates import Candidate
from grid.analysis.contrastive import CONTRASTIVE_SET
from grid.analysis.evidence import NOT_SCORED, weigh
from grid.analysis.experiment import SeedGroup, trial_warnings
from grid.analysis.fixed_systems.stored import audit_of
from grid.analysis.judged_sets import JudgedSets, judged_sets
from grid.analysis.looks import other_metric_warnings
from grid.analysis.matchups import Matchup, match
from grid.analysis.next_step import next_step
from grid.analysis.other_comparisons import OtherComparisons
from grid.analysis.results import Results
from mmt.config import Decoding
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.scoring.significance import Comparison, Levels, compare_runs
from mmt.scoring.verdict import (
    CHANCE,
    FIXED_SYSTEM_LIMITS,
    TEXT_ONLY,
    TUNED,
    Dependence,
    Gap,
    Verdict,
)

FORMAT = 1  # of verdicts.json
ADAPTING = "Adapted, with no image, against the model as it comes"
# The keys that a pretrained model must share with its adapted self, for the two to be compared.
SAME_TASK = ("pair", "backbone", "mask", "task_prefix", "language_codes", *Decoding.model_fields)
# What a space's `controls` should list, each with its description for a warning.
USUAL_CONTROLS = {
    "text_only": "the same translator without images",
    "noise": "a copy trained on random numbers",
    "shuffled": "a copy trained on other sentences' images",
}


@dataclass
class Finding:
    """The verdict on one system, with all that is shown beside it."""

    name: str
    system: SeedGroup  # at its best setting
    verdict: Verdict
    matchups: dict[str, Matchup] = field(default_factory=dict)  # by the rival's label
    warnings: list[str] = field(default_factory=list)
    limits: str = ""  # what a verdict of its kind cannot show
    sets: JudgedSets = field(default_factory=JudgedSets)  # that the verdict rests on
    candidate: Candidate | None = None  # None for a fixed system
    regularization: str = ""  # says whether noise or tuning do what the image does
    adaptation: Matchup | None = None  # a pretrained model's text-only rival, against it untrained
    continuation: str = ""  # the command that adds seeds, while a question is open

    @property
    def matched_by(self) -> dict[str, bool]:
        """The rivals that have most of the model's lead over text-only.

        Such a rival suggests that the lead does not come from the image. Each name maps to whether
        that match is certain.
        """
        return wording.matched_by(self.verdict)

    def to_json(self) -> dict[str, Any]:
        """Return its entry in `verdicts.json`, which `docs/verdicts.md` describes."""
        primary = self.system.experiment.primary
        deciding, others = self._comparisons_json()
        adaptation = None
        if self.adaptation and (headline := self.adaptation.headline(primary.name)):
            adaptation = headline[1].to_json()
        return {
            "format": FORMAT,
            "system": self.name,
            "gain": self.verdict.gain,
            "dependence": self.verdict.dependence,
            "sentence": self.verdict.sentence,
            "metric": primary.column,
            "margin": primary.scale.margin,
            "splits": self.sets.splits,
            "left_out": self.sets.left_out,
            "matched_by": [name for name, is_certain in self.matched_by.items() if is_certain],
            "regularization": self.regularization,
            "adaptation": adaptation,
            "config": self.system.settings,
            "trials": [folder.id for folder in self.system.folders],
            "warnings": self.warnings,
            "continue": self.continuation,
            "comparisons": deciding,
            "other_comparisons": others,
        }

    def _comparisons_json(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return the comparisons that decide the verdict, and those in other metrics or sets."""
        measures = self.system.experiment.measures
        deciding = []
        others = []
        for label, matchup in self.matchups.items():
            for (metric, splits), comparison in matchup.outcomes.items():
                described = {
                    "against": label,
                    "metric": measures[metric].column,
                    "splits": splits,
                    "system": matchup.a.name,
                    "rival": matchup.b.name if matchup.b else None,
                    **comparison.to_json(),
                }
                if comparison is self.verdict.rows.get(label):
                    deciding.append(described)
                else:
                    others.append(described)
        return deciding, others


@dataclass(frozen=True)
class Findings:
    """All that a space's trials show."""

    verdicts: list[Finding]
    named: list[Matchup]  # the space's own `comparisons`, and any of adapting a pretrained model
    against_text_only: dict[str, Matchup]  # by the id of each system that is given any image
    every: list[Matchup]  # with each pair of systems once


def find(results: Results) -> Findings:
    """Draw every verdict that a space's trials allow, and make its other comparisons."""
    verdicts = [_against_rivals(candidate, results) for candidate in results.candidates]
    for arm, group in results.by_arm.items():
        if group.is_fixed_system:
            text_only_arm = results.experiment.design.arms[arm].text_only
            verdicts.append(_against_itself(group, results.by_arm.get(text_only_arm or "")))

    of_verdicts: list[Matchup] = []
    adaptations = {}  # by the adapted system, which several models may have as their rival
    for finding in verdicts:
        of_verdicts += finding.matchups.values()
        if finding.adaptation:
            adaptations[finding.adaptation.a.system] = finding.adaptation

    others = OtherComparisons(results, of_verdicts)
    named = others.named()
    against_text_only = {matchup.a.system.id: matchup for matchup in others.against_text_only()}
    return Findings(
        verdicts=verdicts,
        named=[*named, *adaptations.values()],
        against_text_only=against_text_only,
        every=[*others.every, *adaptations.values()],
    )


# A model that was trained beside its rivals


def _against_rivals(candidate: Candidate, results: Results) -> Finding:
    """Weigh a model against its trained rivals, and put the result into words."""
    evidence = weigh(candidate)
    verdict = evidence.verdict
    verdict.dependence, verdict.cost = wording.dependence(evidence)
    verdict.remarks = wording.remarks(evidence)
    step = next_step(evidence)
    verdict.next_step = step.sentence
    warnings = [
        *candidate.warnings,
        *_missing_control_warnings(candidate),
        *other_metric_warnings(candidate),
        *trial_warnings(candidate.sides),
    ]

    adaptation = _adaptation(candidate, results)
    if adaptation and (headline := adaptation.headline(results.experiment.design.primary)):
        gain = headline[1].gain_text
        verdict.remarks.append(
            f"Apart from that, adapting with no image gives {gain} over the model as it comes"
        )
    return Finding(
        name=candidate.name,
        system=candidate.system,
        verdict=verdict,
        matchups=evidence.matchups,
        warnings=warnings,
        sets=evidence.sets,
        candidate=candidate,
        regularization=wording.regularization_answer(evidence),
        adaptation=adaptation,
        continuation=step.command,
    )


def _missing_control_warnings(candidate: Candidate) -> list[str]:
    """Warn if a model lacks any of the usual rivals, since that one might have matched it."""
    present = set(candidate.opponents)
    if present & {TEXT_ONLY, TUNED}:
        present.add("text_only")
    missing = [control for control in USUAL_CONTROLS if control not in present]
    if candidate.obstacle or not missing:
        return []
    rivals = " or ".join(USUAL_CONTROLS[control] for control in missing)
    remedy = how_to_add(missing, candidate.system.experiment)
    return [f"It was not compared with {rivals}, as {remedy} would."]


def _adaptation(candidate: Candidate, results: Results) -> Matchup | None:
    """Compare a pretrained model that was fine-tuned without images with that model as it comes.

    The difference is the gain from fine-tuning alone, which must not be credited to the image.
    Return None unless the candidate's text-only rival is such a fine-tuned model, and the space
    also has the untrained model on the same task, both with a finished seed.
    """
    opponents = candidate.opponents.get(TUNED) or candidate.opponents.get(TEXT_ONLY)
    if opponents is None:
        return None
    adapted = opponents.rival
    is_pretrained = bool(adapted.traits.untouched)
    if not (is_pretrained and adapted.traits.trains and adapted.done_cells):
        return None
    for group in results.systems:
        has_same_task = all(
            group.settings.get(key) == adapted.settings.get(key) for key in SAME_TASK
        )
        if group.done_cells and has_same_task and not group.traits.trains:
            return match(ADAPTING, adapted, [group], Levels(), peers=candidate.sides)
    return None


# A fixed system


def _against_itself(group: SeedGroup, text_only: SeedGroup | None) -> Finding:
    """Judge a fixed system by what it does with other images, and beside any text-only model.

    An audit that has not ended gets an incomplete verdict. Any comparison with chance on a
    contrastive set is listed too, and decides the verdict if contrastive accuracy is the primary
    metric.
    """
    warnings = trial_warnings([group])
    if not group.done_cells:
        verdict = Verdict(gaps=[Gap("the audit has not ended", "Run the space again")])
        return Finding(group.name, group, verdict, warnings=warnings, limits=FIXED_SYSTEM_LIMITS)

    audit = audit_of(group, text_only)
    primary = group.experiment.primary
    finding = Finding(
        name=group.name,
        system=group,
        verdict=audit.verdict,
        matchups=audit.matchups,
        warnings=warnings,
        limits=FIXED_SYSTEM_LIMITS,
        sets=judged_sets([group]).in_metric(primary),
    )
    over_chance = _against_chance(group)
    if over_chance:
        key = (CONTRASTIVE, (CONTRASTIVE_SET,))  # the metric's name, and the sets that it is on
        finding.matchups[CHANCE] = Matchup(CHANCE, group, [], {key: over_chance})
    if primary.own_set:  # Only contrastive accuracy has a test set of its own.
        finding.verdict = _verdict_against_chance(over_chance, audit.verdict)
    return finding


def _verdict_against_chance(over_chance: Comparison | None, on_corpus: Verdict) -> Verdict:
    """Return a fixed system's verdict where contrastive accuracy is the primary metric.

    Only the image can lift a system above chance, so a system that beats chance depends on its
    image. Otherwise the dependence is taken from `on_corpus`, the verdict on the ordinary test
    sets. Without a comparison with chance, the verdict is incomplete.
    """
    if over_chance is None:
        return Verdict(dependence=on_corpus.dependence, cost=on_corpus.cost, gaps=[NOT_SCORED])
    verdict = Verdict({CHANCE: over_chance}, next_step="A larger contrastive set would narrow this")
    if over_chance.shows_gain:
        verdict.dependence = Dependence.DEPENDS
    else:
        verdict.dependence = on_corpus.dependence
        verdict.cost = on_corpus.cost
    return verdict


def _against_chance(group: SeedGroup) -> Comparison | None:
    """Compare a fixed system's accuracy on the contrastive set with the 50% of chance.

    Beating chance shows that the system uses its image. Return None if the space names no such set,
    the system has no scores on it, or the set is too small to compare on.
    """
    contrastive = group.experiment.contrastive
    if contrastive is None:
        return None
    measure = group.experiment.measures[CONTRASTIVE]
    runs = group.runs(measure, (CONTRASTIVE_SET,))
    if runs is None:
        return None
    comparison = compare_runs(runs, [contrastive.chance(group.settings["pair"])], measure.scale)
    # It is shown among a verdict's comparisons, and is worded like them even if another decides.
    return replace(comparison, in_verdict=True) if comparison else None
