"""Every exhibit that a space's report shows."""

from dataclasses import dataclass, field

from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from grid.report.drawing import Chart
from grid.report.exhibits import curves, numbers, samples
from grid.report.exhibits.casting import Cast
from grid.report.exhibits.described import Curves, Numbers, Samples, described
from grid.report.exhibits.sheets import Sheet
from grid.report.exhibits.stored import Stored
from mmt.scoring.gain import listed


@dataclass
class Exhibits:
    sheets: dict[str, Sheet] = field(default_factory=dict)
    charts: list[Chart] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)  # how to get what is left out


def exhibits(plan: Plan, systems: list[SeedGroup], with_samples: bool = True) -> Exhibits:
    stored, made, wanting = Stored(plan, systems), Exhibits(), dict[str, list[str]]()
    for name, each in sorted(described().exhibits.items()):
        if stored.space not in each.spaces or (isinstance(each, Samples) and not with_samples):
            continue
        cast = Cast(each, stored)
        for metric in {p.figure for p in map(each.place, each.columns) if cast.lacks_metric(p)}:
            wanting.setdefault(metric, []).append(each.title.replace(",", "'s"))
        if cast.lacks_metric(each):
            continue
        if isinstance(each, Curves):
            made.charts += filter(None, [curves.drawn(name, each, cast)])
        elif sheet := _sheet(each, cast):
            made.sheets[name] = sheet
    made.hints = [
        f"To complete {listed(titles)}, add --metrics {metric} to the command. It trains nothing."
        for metric, titles in wanting.items()
    ]
    return made


def _sheet(table: Numbers | Samples, cast: Cast) -> Sheet | None:
    return numbers.sheet(table, cast) if isinstance(table, Numbers) else samples.sheet(table, cast)
