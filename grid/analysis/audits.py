"""Verdicts on the systems that a space only audits."""

from grid.analysis.contrasts import Contrast
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from mmt.scoring.audit import Verdict
from mmt.scoring.sentence_metrics import label_of
from mmt.trial.audit_verdict import verdict_on


def audit_verdict(system: SeedGroup, plan: Plan) -> Verdict | None:
    """None until it has run."""
    if not system.done:
        return None
    cell, names = system.done[0], dict.fromkeys([plan.primary, *plan.metrics])
    margins = [(plan.metrics[name], plan.margin(name)) for name in names]
    return verdict_on(
        system.folders[0],
        plan.data.splits(cell.config.system.pair),
        margins,
        lambda metric, split, images: system.measurements.of_translations(
            cell, metric, split, images
        ),
    )


def audit_contrasts(system: SeedGroup, verdict: Verdict, plan: Plan) -> dict[str, Contrast]:
    names = {label_of(metric): name for name, metric in plan.metrics.items()}
    contrasts = {rival: Contrast(rival, system, None) for rival in verdict.comparisons}
    for rival, by_metric in verdict.comparisons.items():
        for label, row in by_metric.items():
            contrasts[rival].outcomes[names[label], tuple(system.splits)] = row
    return contrasts
