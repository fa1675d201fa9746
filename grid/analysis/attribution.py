"""A space's findings: one verdict for each idea, and the comparisons that the space names."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from grid.analysis import wording
from grid.analysis.audits import audit_contrasts, audit_verdict
from grid.analysis.contrasts import Contrast, fill, measure
from grid.analysis.evidence import Evidence, Rows, weigh
from grid.analysis.ideas import TEXT_ONLY, TUNED, WRONG, Idea, ideas_of_grid
from grid.analysis.procedure import Procedure
from grid.analysis.seed_groups import SeedGroup, trial_warnings
from grid.plan import Key, Plan
from mmt.audit_keys import AuditConfig
from mmt.backbones import backbone_of
from mmt.config import Decoding
from mmt.scoring.audit import Verdict
from mmt.scoring.significance import Levels

FORMAT = 1  # of verdicts.json
ADAPTING = "Adapted, with no image, against the model as it comes"


@dataclass
class Attribution:
    system: SeedGroup  # at its best setting
    best_of: int = 0  # how many settings it was chosen from
    contrasts: dict[str, Contrast] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    name: str = ""
    gain: str = "incomplete"
    dependence: str = ""
    sentence: str = ""
    matched_by: dict[str, bool] = field(default_factory=dict)  # each with whether it is certain
    regularization: str = ""  # the answer to P1's question
    evidence: Evidence | None = None
    adaptation: Contrast | None = None  # its text-only rival against the model as it comes
    audit: Verdict | None = None  # in its place, for a system that was not trained here

    @property
    def rows(self) -> Rows:
        """The comparisons that decide it, by rival."""
        source = self.evidence or self.audit
        return source.rows if source else {}

    def to_json(self, plan: Plan) -> dict[str, Any]:
        """`comparisons` decide the verdict. The other metrics and test sets are listed apart."""
        deciding, others = list[Any](), list[Any]()
        for label, contrast in self.contrasts.items():
            for (metric, splits), outcome in contrast.outcomes.items():
                row: dict[str, Any] = {
                    "against": label,
                    "metric": plan.metric_column(metric),
                    "splits": splits,
                }
                row |= {"system": contrast.a.name, "rival": contrast.b and contrast.b.name}
                decides = outcome is self.rows.get(label)
                (deciding if decides else others).append(row | outcome.to_json())
        headline = self.adaptation and self.adaptation.headline(plan.primary)
        return {
            "format": FORMAT,
            "system": self.name,
            "gain": self.gain,
            "dependence": self.dependence,
            "sentence": self.sentence,
            "metric": plan.metric_column(plan.primary),
            "margin": plan.margin(plan.primary),
            "matched_by": [name for name, certain in self.matched_by.items() if certain],
            "regularization": self.regularization,
            "adaptation": headline[1].to_json() if headline else None,
            "config": {key: value for key, value in self.system.settings.items() if key != "seed"},
            "warnings": self.warnings,
            "comparisons": deciding,
            "other_comparisons": others,
        }


@dataclass(frozen=True)
class Findings:
    named: list[Contrast]
    attributions: list[Attribution]
    contrasts: list[Contrast]  # all of both


def attribute(
    plan: Plan, systems: dict[Key, SeedGroup], procedure: Procedure | None = None
) -> Findings:
    if plan.is_adaptive:
        procedure = procedure or Procedure(plan)
        ideas, by_key = procedure.advance(), procedure.chosen_systems()
    else:
        ideas, by_key = ideas_of_grid(plan, systems), systems
    attributions = [judge(idea, plan) for idea in ideas]
    audited = (each for each in by_key.values() if isinstance(each.cell.config, AuditConfig))
    attributions += [_judge_audit(system, plan) for system in audited]
    named = _named(plan, {key: system for key, system in by_key.items() if system.done})
    seeds = min((side.planned for each in named for side in (each.a, each.b) if side), default=0)
    measure(named, plan.space, plan.level(seeds))
    for each in attributions:
        _add_adaptation(each, plan, systems)
    adapting = {(c.a.cell, c.label): c for each in attributions if (c := each.adaptation)}
    named += adapting.values()
    own = [contrast for each in attributions for contrast in each.contrasts.values()]
    return Findings(named, attributions, named + own)


def judge(idea: Idea, plan: Plan) -> Attribution:
    evidence, warnings = weigh(idea), list(idea.warnings)
    contrasts = evidence.contrasts | ({WRONG: evidence.audit} if evidence.audit else {})
    wanted = [TEXT_ONLY] * (TUNED not in idea.matches) + ["noise", "shuffled"]
    if not idea.obstacle and (lacking := [each for each in wanted if each not in idea.matches]):
        warnings.append(f"Controls that are lacking: {', '.join(lacking)}.")
    warnings += trial_warnings([idea.system, *(rival for _, rival in idea.matches.values())])
    return Attribution(
        idea.system,
        idea.settings,
        contrasts,
        warnings,
        idea.name,
        evidence.gain,
        wording.dependence(evidence),
        wording.sentence(evidence, plan),
        wording.matched_by(evidence),
        wording.regularization_answer(evidence, plan),
        evidence,
    )


def _add_adaptation(found: Attribution, plan: Plan, systems: dict[Key, SeedGroup]) -> None:
    """What a pretrained model gains with no image, so that it is not credited to one."""
    rivals = found.evidence.idea.matches if found.evidence else {}
    if not (match := rivals.get(TUNED) or rivals.get(TEXT_ONLY)):
        return
    adapted, untouched = match[1], backbone_of(match[1].cell.config).kind.untouched
    if not (untouched and adapted.done) or adapted.cell.config.trains_nothing:
        return
    deciding = ("pair", "backbone", "mask", "task_prefix", "language_codes", *Decoding.model_fields)
    for system in systems.values():
        alike = all(system.settings.get(key) == adapted.settings.get(key) for key in deciding)
        if system.done and alike and system.cell.config.trains_nothing:
            found.adaptation = Contrast(ADAPTING, adapted, system, plan.primary)
            fill(found.adaptation, Levels())
            found.sentence += wording.adaptation(found.adaptation, plan)
            return


def _judge_audit(system: SeedGroup, plan: Plan) -> Attribution:
    found = Attribution(system, name=system.name, dependence="not audited")
    found.warnings = trial_warnings([system])
    found.sentence = "not audited; the verdict is incomplete: the audit has not ended"
    if verdict := audit_verdict(system, plan):
        found.audit, found.contrasts = verdict, audit_contrasts(system, verdict, plan)
        found.gain, found.dependence = verdict.gain, verdict.dependence_words
        found.sentence = verdict.sentence
    return found


def _named(plan: Plan, done: dict[Key, SeedGroup]) -> list[Contrast]:
    contrasts, times_named = [], Counter(name for name, _ in plan.comparisons)
    for name, named in plan.comparisons:
        pairs = plan.matches(named)
        # A comparison that matches several systems is not one test, and so is corrected.
        primary = named.primary if len(pairs) == times_named[name] == 1 else None
        finished = [(a, b) for a, b in pairs if a in done and b in done]
        contrasts += [Contrast(name, done[a], done[b], primary) for a, b in finished]
    return contrasts
