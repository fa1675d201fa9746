"""A table's marks of significance, from the comparisons that verdicts use."""

from grid.analysis.contrasts import Contrast, measure
from grid.report.exhibits.casting import Cast, Part
from grid.report.exhibits.described import Numbers, Place, Rival
from grid.report.exhibits.sheets import Box

STRONG = 0.01  # below this p, a mark is doubled


def mark(table: Numbers, cast: Cast, boxes: list[tuple[Place, Part, Box]]) -> str:
    """Marks the systems that read images, and returns what the marks mean."""
    tested = [rival for rival in table.rivals if _mark_against(rival, table, cast, boxes)]
    if not tested:
        return ""
    meanings = [
        f"{each.better} is significantly better than {each.row}"
        + f", and {each.worse} worse" * bool(each.worse)
        for each in tested
    ]
    single = any(len(part.system.done) == 1 for _, part, _ in boxes)
    return (
        f"Among our systems that read images, {'; '.join(meanings)}: p < 0.05, or p < {STRONG} "
        "where the mark is doubled. The test counts seeds and sentences, with Holm's correction "
        "over the column." + " With one seed, a mark holds for that model only." * single
    )


def _mark_against(
    rival: Rival, table: Numbers, cast: Cast, boxes: list[tuple[Place, Part, Box]]
) -> bool:
    words, tested = next(row.system for row in table.rows if row.label == rival.row), False
    for pair in table.pairs:
        if (base := cast.part(words, pair)) is None:
            continue
        own = [
            (place, part, box)
            for place, part, box in boxes
            if place.pair == pair and part.system.cell.config.images and part != base
        ]
        contrasts = {p.system: Contrast(rival.row, p.system, base.system) for _, p, _ in own}
        measure([*contrasts.values()], cast.plan.space)
        for place, part, box in own:
            outcomes = contrasts[part.system].outcomes
            if outcome := outcomes.get((place.figure, (part.split(place.split),))):
                _, least, most = outcome.gains
                sign = rival.better if least > 0 else rival.worse if most < 0 else ""
                box.marks += sign * (1 + (outcome.p < STRONG))
                box.figures[f"p against {rival.row}"], tested = outcome.p, True
    return tested
