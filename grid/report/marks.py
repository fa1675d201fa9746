"""Bold for the best score, and a dagger for a significant difference from text-only."""

from collections import defaultdict

from grid.analysis.contrasts import Contrast, measure
from grid.analysis.ideas import TEXT_ONLY, rival_keys
from grid.analysis.procedure import Procedure
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan, system_key
from grid.report.formats import Spread, Table

BETTER, WORSE = "†", "‡"
LEGEND = (
    f"Bold is the best of its column, within a language pair and mask. {BETTER} is significantly "
    f"better and {WORSE} significantly worse than text-only with the same settings, on that set "
    "alone (p < 0.05 after Holm's correction over the column)."
)


def against_text_only(
    plan: Plan, systems: list[SeedGroup], procedure: Procedure | None
) -> list[Contrast]:
    """Where each arm is tuned, against the tuned text-only."""
    if plan.is_adaptive and procedure:
        by_key = procedure.chosen_systems()
        given = {key: plan.arms[key].given for key in by_key}
    else:
        by_key = {system_key(each.cell.config): each for each in systems}
        given = {key: each.cell.given for key, each in by_key.items()}
    contrasts = []
    for key, system in by_key.items():
        if system.done and system.cell.config.images:
            baseline = by_key.get(rival_keys(plan, given[key])[TEXT_ONLY])
            contrasts += [Contrast(TEXT_ONLY, system, baseline)] * bool(baseline and baseline.done)
    seeds = min((each.a.planned for each in contrasts), default=0)
    measure(contrasts, plan.space, plan.level(seeds))
    return contrasts


def mark(plan: Plan, table: Table, contrasts: list[Contrast]) -> None:
    """Set the marks of its `Spread`s."""
    outcomes = {each.a.name: each.outcomes for each in contrasts}
    rivals = defaultdict(list)
    for cell in (cell for row in table.rows for cell in row if getattr(cell, "of", None)):
        system, metric, split = cell.of
        rivals[metric, split, system.settings["pair"], system.settings["mask"]].append(cell)
        if outcome := outcomes.get(system.name, {}).get((metric, (split,))):
            cell.mark = BETTER if outcome.gains[1] > 0 else WORSE if outcome.gains[2] < 0 else ""
    for (metric, *_), cells in rivals.items():
        choose = max if plan.metrics[metric].kind.higher_is_better else min
        best = choose(map(_rounded, cells))
        for cell in cells if len(cells) > 1 else []:
            cell.is_best = _rounded(cell) == best


def _rounded(cell: Spread) -> float:
    return float(cell.split()[0])
