"""A paper's tables: each of our rows with the published one under it, and sample translations."""

import re
from dataclasses import dataclass, replace
from html import unescape
from itertools import product
from statistics import mean
from typing import Any

from grid.analysis.matchups import correct_together, match
from grid.papers import published
from grid.papers.exhibits import Axis, Numbers, Place, Rival, Samples
from grid.report.papers.matching import Match, Matches
from mmt.scoring.significance import Levels
from mmt.support.console import listed
from mmt.support.table import Column, Number, Row, Table

OURS = "ours"
STYLES: dict[str, dict[str, Any]] = {
    "score": {"digits": 2},
    "percent": {"digits": 1, "factor": 100, "unit": "%"},
    "count": {"digits": 0},
    "millions": {"digits": 1, "factor": 1e-6, "unit": "M"},
}
STRONG = 0.01  # below this p, a mark is doubled


@dataclass
class Filled:
    """A cell that has a figure of ours."""

    place: Place
    match: Match
    number: Number


def numbers(exhibit: Numbers, matches: Matches) -> Table | None:
    """Without the rows and columns that have nothing of ours."""
    filled = {
        (row, column): cell
        for row, column in product(exhibit.rows, exhibit.every_column())
        if (cell := _filled(exhibit.place(row, column), matches))
    }
    cells = list(filled.values())
    if not cells or (exhibit.figure and all(cell.place.figure != exhibit.figure for cell in cells)):
        return None
    rows = [row for row in exhibit.rows if any(row is ours for ours, _ in filled)]
    columns = [column for column in exhibit.every_column() if any(column in key for key in filled)]
    legend, lines = _mark(exhibit, matches, cells), []
    for row in rows:
        own = [filled.get((row, column)) for column in columns]
        lines.append(Row([row.label, OURS, *(cell and cell.number for cell in own)], row.section))
        theirs = [cell and _published(cell, bool(exhibit.rivals)) for cell in own]
        if any(theirs):
            lines.append(Row([row.label, exhibit.paper, *theirs], row.section, is_quoted=True))
    quoted = "".join(str(cell) for line in lines if line.is_quoted for cell in line.cells[2:])
    shown = [
        ((row if row.system else column).label, cell.match)
        for (row, column), cell in filled.items()
    ]
    sentences = [
        exhibit.caption,
        _seeds(cells),
        legend,
        exhibit.marks_note if set("†*") & set(quoted) else "",
        exhibit.note,
        *dict.fromkeys(axis.note for axis in (*rows, *columns)),
        _devices(cells),
        *matches.notes(shown),
        _absent(exhibit, rows),
    ]
    header = [
        Column(exhibit.corner),
        Column("source"),
        *(Column(c.label, c.section) for c in columns),
    ]
    return Table(header, lines, exhibit.title, " ".join(filter(None, sentences)))


def _filled(place: Place, matches: Matches) -> Filled | None:
    match = matches.of(place.system, place.pair)
    if not (match and (number := Number.of_seeds(match.values(place), **STYLES[place.style]))):
        return None
    other = matches.of(place.minus, place.pair) if place.minus else None
    if other and other.departures == match.departures and (theirs := other.values(place)):
        difference = number.value - mean(theirs)
        beside = f"({number.factor * difference:+.{number.digits}f})"
        number = replace(number, beside=beside, further={"difference": difference})
    return Filled(place, match, number)


def _published(cell: Filled, with_marks: bool) -> str:
    place, system = cell.place, cell.match.system
    figure = f"{place.stage} seconds" if place.figure == "seconds" else place.figure
    split = cell.match.split(place.split) or published.NO_SPLIT
    _, text = published.figures(system.experiment, system.system).get((figure, split), ("", ""))
    return text if with_marks else re.sub("[†*]", "", text)


def _mark(exhibit: Numbers, matches: Matches, cells: list[Filled]) -> str:
    """Mark the systems that read images, and return what the marks mean."""
    meanings = []
    for rival in exhibit.rivals:
        if _mark_against(rival, exhibit, matches, cells):
            worse = f", and {rival.worse} worse" if rival.worse else ""
            meanings.append(f"{rival.better} is significantly better than {rival.row}{worse}")
    if not meanings:
        return ""
    legend = (
        f"Among our systems that read images, {'; '.join(meanings)}: p < 0.05, or p < {STRONG} "
        "where the mark is doubled. The test counts seeds and sentences, with Holm's correction "
        "over the column."
    )
    is_single = any(len(cell.match.system.done) == 1 for cell in cells)
    return f"{legend} With one seed, a mark holds for that model only." if is_single else legend


def _mark_against(rival: Rival, exhibit: Numbers, matches: Matches, cells: list[Filled]) -> bool:
    words, is_tested = next(row.system for row in exhibit.rows if row.label == rival.row), False
    for pair in exhibit.pairs:
        if (base := matches.of(words, pair)) is None:
            continue
        own = [cell for cell in cells if cell.place.pair == pair and cell.match != base]
        own = [cell for cell in own if "features" in cell.match.system.settings]
        systems = dict.fromkeys(cell.match.system for cell in own)
        matchups = {system: match(rival.row, system, [base.system], Levels()) for system in systems}
        correct_together(list(matchups.values()))
        for cell in own:
            key = cell.place.figure, (cell.match.split(cell.place.split),)
            if row := matchups[cell.match.system].outcomes.get(key):
                sign = rival.better if row.shows_gain else rival.worse if row.shows_loss else ""
                marks = cell.number.marks + (2 * sign if row.p < STRONG else sign)
                further = {**cell.number.further, f"p against {rival.row}": row.p}
                cell.number, is_tested = replace(cell.number, marks=marks, further=further), True
    return is_tested


def _seeds(cells: list[Filled]) -> str:
    scored = (cell.match.system for cell in cells if cell.place.split or cell.place.stage)
    if not (counts := sorted({len(system.done) for system in scored})):
        return ""
    if counts == [1]:
        return "Ours are from one seed."
    span = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    return f"Ours are the mean ± standard deviation of {span} seeds."


def _devices(cells: list[Filled]) -> str:
    timed = (cell.match.system for cell in cells if cell.place.stage)
    devices = sorted({device for system in timed for device in system.trained_with("device")})
    return f"Ours are from {listed(devices)}." if devices else ""


def _absent(exhibit: Numbers, shown: list[Axis]) -> str:
    if not (labels := [row.label for row in exhibit.rows if row.system and row not in shown]):
        return ""
    sources = f" The rows come from {listed(exhibit.spaces)}." if len(exhibit.spaces) > 1 else ""
    return f"No result yet: {listed(labels)}.{sources}"


def samples(exhibit: Samples, matches: Matches) -> Table | None:
    found = [
        (row.label, own) for row in exhibit.rows if (own := matches.of(row.system, exhibit.pair))
    ]
    if not found:
        return None
    split = matches.experiment.texts[exhibit.pair][exhibit.split]
    texts = {"Source": split.source, "Reference": list(split.references)}
    texts |= {label: match.system.folders[0].translations(exhibit.split) for label, match in found}
    is_whole = len(split) == published.SENTENCES[exhibit.corpus][exhibit.split]
    lines, chosen = exhibit.lines, "These are the sentences that the paper shows."
    if not (is_whole and published.corpus_of(matches.experiment, exhibit.pair) == exhibit.corpus):
        lines, chosen = [*range(1, len(split) + 1)][: len(lines)], "These are the first lines."
    rows = [
        Row([label, OURS, unescape(text[line - 1])], f"Line {line} of {exhibit.split}")
        for line in lines
        for label, text in texts.items()
        if len(text) == len(split)
    ]
    caption = " ".join([exhibit.caption, chosen, *matches.notes(found)])
    return Table(list(map(Column, ["system", "source", "sentence"])), rows, exhibit.title, caption)
