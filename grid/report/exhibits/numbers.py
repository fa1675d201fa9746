"""A paper's table of numbers: each of our rows, and under it the published one."""

from statistics import mean, stdev

from grid.report import published
from grid.report.exhibits import significance
from grid.report.exhibits.casting import Cast, Part
from grid.report.exhibits.described import Axis, Numbers, Place
from grid.report.exhibits.sheets import OURS, Box, Row, Sheet
from mmt.scoring.gain import listed

STYLES = {  # the factor, the format and the unit
    "score": (1, ".2f", ""),
    "percent": (100, ".1f", "%"),
    "count": (1, ",.0f", ""),
    "millions": (1e-6, ".1f", "M"),
}
Filled = dict[tuple[Axis, Axis], tuple[Place, Part, Box]]  # by row and column


def sheet(table: Numbers, cast: Cast) -> Sheet | None:
    """Without the rows and columns that have nothing of ours."""
    filled = _filled(table, cast)
    places = [place for place, _, _ in filled.values()]
    if not places or (table.figure and all(place.figure != table.figure for place in places)):
        return None
    rows, columns = (
        [axis for axis in axes if any(axis in key for key in filled)]
        for axes in (table.rows, table.every_column())
    )
    legend, lines = significance.mark(table, cast, [*filled.values()]), []
    for row in rows:
        cells = [filled.get((row, column)) for column in columns]
        ours = [cell[2] if cell else Box() for cell in cells]
        theirs = [_theirs(*cell[:2], bool(table.rivals)) if cell else Box() for cell in cells]
        lines.append(Row(row.section, row.label, OURS, ours))
        if any(box.value for box in theirs):
            lines.append(Row(row.section, row.label, table.paper, theirs))
    has_marks = any(box.marks for line in lines if line.source != OURS for box in line.boxes)
    shown = [((row if row.system else column).label, x[1]) for (row, column), x in filled.items()]
    sentences = [
        table.caption,
        _seeds(filled),
        legend,
        table.marks_note * has_marks,
        table.note,
        *dict.fromkeys(each.note for each in (*rows, *columns)),
        _devices(filled),
        *cast.notes(shown),
        _absent(table, rows),
    ]
    headings = [(column.section, column.label) for column in columns]
    return Sheet(table.title, " ".join(filter(None, sentences)), table.corner, headings, lines)


def _filled(table: Numbers, cast: Cast) -> Filled:
    filled: Filled = {}
    for row in table.rows:
        for column in table.every_column():
            place = table.place(row, column)
            part = cast.part(place.system, place.pair)
            if part and (values := part.values(place)):
                filled[row, column] = place, part, _ours(place, part, values, cast)
    return filled


def _ours(place: Place, part: Part, values: list[float], cast: Cast) -> Box:
    factor, style, unit = STYLES[place.style]
    box = Box(f"{factor * mean(values):{style}}{unit}", figures={"mean": mean(values)})
    if values[1:]:
        box.deviation, box.figures["sd"] = f"{factor * stdev(values):{style}}", stdev(values)
    other = cast.part(place.minus, place.pair) if place.minus else None
    if other and other.departures == part.departures and (theirs := other.values(place)):
        box.figures["difference"] = difference = mean(values) - mean(theirs)
        box.bracket = f"({factor * difference:+{style}})"
    return box


def _theirs(place: Place, part: Part, with_marks: bool) -> Box:
    figure = f"{place.stage} seconds" if place.figure == "seconds" else place.figure
    split = part.split(place.split) or published.NO_SPLIT
    _, text = published.figures(part.plan, part.system).get((figure, split), ("", ""))
    number, _, bracket = text.partition(" ")
    value = number.rstrip("†*")
    return Box(value, marks=number.removeprefix(value) * with_marks, bracket=bracket)


def _seeds(filled: Filled) -> str:
    scored = (part for place, part, _ in filled.values() if place.split or place.stage)
    if not (counts := sorted({len(part.system.done) for part in scored})):
        return ""
    if counts == [1]:
        return "Ours are from one seed."
    span = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    return f"Ours are the mean ± standard deviation of {span} seeds."


def _devices(filled: Filled) -> str:
    timed = (part.system for place, part, _ in filled.values() if place.stage)
    devices = sorted({device for system in timed for device in system.trained_with("device")})
    return f"Ours are from {listed(devices)}." if devices else ""


def _absent(table: Numbers, shown: list[Axis]) -> str:
    labels = [row.label for row in table.rows if row.system and row not in shown]
    sources = f" The rows come from {listed(table.spaces)}." * bool(table.spaces[1:])
    return f"No result yet: {listed(labels)}.{sources}" if labels else ""
