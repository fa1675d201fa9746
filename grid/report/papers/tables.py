"""Fill in a paper's tables: its scores, with the published row under each of ours, and its samples.

A row or a column for which we have no result is left out, and the caption says what is missing.

Such a table is an *exhibit*, which `Numbers` or `Samples` describes, and `Exhibits.add` calls
`numbers` or `samples`. An `Axis` is one of its rows or columns. A `Place` says what a cell shows:
which of the paper's systems, on which language pair and split, and which quantity (its `figure`). A
`Match` is our system that stands for the paper's, and its *departures* are the settings in which it
differs. A `Rival` is a row against which the others are tested for significance.
"""

import re
from dataclasses import dataclass, replace
from html import unescape
from itertools import product
from statistics import mean
from typing import Any

from grid.analysis import matchups
from grid.papers import published
from grid.papers.exhibits import Axis, Numbers, Place, Rival, Samples
from grid.report.papers.matching import LabelledMatch, Match, Matches
from mmt.scoring.significance import Comparison, Levels
from mmt.support.console import listed
from mmt.support.table import Column, Number, Row, Table

OURS = "ours"  # in the column that gives each row's source
STYLES: dict[str, dict[str, Any]] = {  # the arguments of `Number`, by a cell's `style`
    "score": {"digits": 2},
    "percent": {"digits": 1, "factor": 100, "unit": "%"},
    "count": {"digits": 0},
    "millions": {"digits": 1, "factor": 1e-6, "unit": "M"},
}
STRONG = 0.01  # below this p, a mark of significance is doubled
PUBLISHED_MARKS = re.compile("[†*]")


@dataclass
class Filled:
    """A cell for which we have a result, with the system that gave it."""

    place: Place
    match: Match
    number: Number


FilledCells = dict[tuple[Axis, Axis], Filled]  # by row and column


def numbers(exhibit: Numbers, matches: Matches) -> Table | None:
    """Fill in a table of numbers, with a caption that says how our systems differ from the paper's.

    Return None if we can fill no cell, or none with the quantity that the table is about.
    """
    filled: FilledCells = {}
    # `every_column` repeats the columns for each language pair that the table has.
    for row, column in product(exhibit.rows, exhibit.every_column()):
        if cell := _filled(exhibit.place(row, column), matches):
            filled[row, column] = cell
    quantities = {cell.place.figure for cell in filled.values()}
    # A table of BLEU, say, is left out if we could fill only its column of parameter counts.
    if not filled or (exhibit.figure and exhibit.figure not in quantities):
        return None

    filled_rows = {row for row, _ in filled}
    filled_columns = {column for _, column in filled}
    rows = [row for row in exhibit.rows if row in filled_rows]
    columns = [column for column in exhibit.every_column() if column in filled_columns]
    # This puts the marks into the cells, and returns the sentence that explains them.
    legend = _mark_significance(exhibit, matches, list(filled.values()))
    lines = []
    for row in rows:
        lines += _our_row_and_theirs(exhibit, row, [filled.get((row, axis)) for axis in columns])

    sentences = [
        exhibit.caption,
        _seeds_sentence(filled),
        legend,
        exhibit.marks_note if _has_published_marks(lines) else "",
        exhibit.note,
        *dict.fromkeys(axis.note for axis in (*rows, *columns)),
        _devices_sentence(filled),
        *matches.notes(_labelled(filled)),
        _absent_sentence(exhibit, rows),
    ]
    header = [Column(exhibit.corner), Column("source")]  # `corner` heads the rows' labels.
    header += [Column(column.label, column.section) for column in columns]
    return Table(header, lines, exhibit.title, " ".join(filter(None, sentences)))


def _filled(place: Place, matches: Matches) -> Filled | None:
    """Return our result for one cell, or None if we have no such system or no such result.

    If the place names a system to subtract (`minus`), the difference stands beside the result.
    """
    match = matches.of(place.system, place.pair)
    if match is None:
        return None
    number = Number.of_seeds(match.values(place), **STYLES[place.style])
    if number is None:
        return None

    other = matches.of(place.minus, place.pair) if place.minus else None
    # A difference means something only between systems that were trained alike.
    if other and other.departures == match.departures and other.values(place):
        difference = number.value - mean(other.values(place))
        beside = f"({number.factor * difference:+.{number.digits}f})"
        number = replace(number, beside=beside, further={"difference": difference})
    return Filled(place, match, number)


def _our_row_and_theirs(exhibit: Numbers, row: Axis, cells: list[Filled | None]) -> list[Row]:
    """Return one of our rows, and under it the paper's if any of its figures applies."""
    ours = [cell.number if cell else None for cell in cells]
    lines = [Row([row.label, OURS, *ours], row.section)]
    theirs = [_published(cell, exhibit) if cell else None for cell in cells]
    if any(theirs):
        lines.append(Row([row.label, exhibit.paper, *theirs], row.section, is_quoted=True))
    return lines


def _published(cell: Filled, exhibit: Numbers) -> str:
    """Return the paper's figure for a cell as printed, or "" if it does not apply to our system."""
    place = cell.place
    group = cell.match.system
    figure = f"{place.stage} seconds" if place.figure == "seconds" else place.figure
    split = cell.match.split(place.split) or published.NO_SPLIT
    printed = published.figures(group.experiment, group.system).get((figure, split))
    if printed is None:
        return ""
    # The same figure may stand in several tables, and only some of those test significance.
    return printed.text if exhibit.rivals else PUBLISHED_MARKS.sub("", printed.text)


def _has_published_marks(lines: list[Row]) -> bool:
    """Say whether a quoted row has the paper's marks of significance, which need a note."""
    for line in lines:
        printed_cells = line.cells[2:]  # after the label and the source
        if line.is_quoted and any(PUBLISHED_MARKS.search(text or "") for text in printed_cells):
            return True
    return False


def _labelled(filled: FilledCells) -> list[LabelledMatch]:
    """List the system of each cell, under the label by which the caption's notes can name it.

    That is its row's label if the rows are systems, and else its column's.
    """
    shown = []
    for (row, column), cell in filled.items():
        label = row.label if row.system else column.label
        shown.append(LabelledMatch(label, cell.match))
    return shown


# Marks of significance


def _mark_significance(exhibit: Numbers, matches: Matches, cells: list[Filled]) -> str:
    """Mark the cells of the systems that read images, and return the caption's words on the marks.

    The cells are changed in place. Return "" if no system could be tested.
    """
    meanings = []
    for rival in exhibit.rivals:
        if _mark_against(rival, exhibit, matches, cells):
            meaning = f"{rival.better} is significantly better than {rival.row}"
            meanings.append(f"{meaning}, and {rival.worse} worse" if rival.worse else meaning)
    if not meanings:
        return ""

    legend = (
        f"Among our systems that read images, {'; '.join(meanings)}: p < 0.05, or p < {STRONG} "
        "where the mark is doubled. The test counts seeds and sentences, with Holm's correction "
        "over the column."
    )
    if any(len(cell.match.system.done_cells) == 1 for cell in cells):
        legend += " With one seed, a mark holds for that model only."
    return legend


def _mark_against(rival: Rival, exhibit: Numbers, matches: Matches, cells: list[Filled]) -> bool:
    """Test each system that reads images against one row, and say whether any could be tested.

    The cells get their marks in place. The tests of one language pair are corrected together.
    """
    rival_words = next(row.system for row in exhibit.rows if row.label == rival.row)
    any_tested = False
    for pair in exhibit.pairs:
        baseline = matches.of(rival_words, pair)
        if baseline is None:
            continue
        of_pair = [cell for cell in cells if cell.place.pair == pair and cell.match != baseline]
        with_images = [cell for cell in of_pair if "features" in cell.match.system.settings]

        matchup_of_system = {}
        for system in dict.fromkeys(cell.match.system for cell in with_images):
            matchup = matchups.match(rival.row, system, [baseline.system], Levels())
            matchup_of_system[system] = matchup
        matchups.correct_together(list(matchup_of_system.values()))

        for cell in with_images:
            splits = (cell.match.split(cell.place.split),)
            outcomes = matchup_of_system[cell.match.system].outcomes
            if comparison := outcomes.get((cell.place.figure, splits)):
                cell.number = _marked(cell.number, comparison, rival)
                any_tested = True
    return any_tested


def _marked(number: Number, comparison: Comparison, rival: Rival) -> Number:
    """Add a comparison's mark to a figure, and its p as a further column for the CSV file."""
    mark = ""
    if comparison.shows_gain:
        mark = rival.better
    elif comparison.shows_loss:
        mark = rival.worse
    if comparison.p < STRONG:
        mark *= 2
    further = {**number.further, f"p against {rival.row}": comparison.p}
    return replace(number, marks=number.marks + mark, further=further)


# Sentences of the caption. Each is "" where it has nothing to say.


def _seeds_sentence(filled: FilledCells) -> str:
    """Say how many seeds stand behind the measured figures. A count of parameters needs none."""
    measured = [cell for cell in filled.values() if cell.place.split or cell.place.stage]
    counts = {len(cell.match.system.done_cells) for cell in measured}
    if not counts:
        return ""
    if counts == {1}:
        return "Ours are from one seed."
    seeds = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else str(max(counts))
    return f"Ours are the mean ± standard deviation of {seeds} seeds."


def _devices_sentence(filled: FilledCells) -> str:
    """Name the hardware behind any figure that is a time."""
    devices = set()
    for cell in filled.values():
        if cell.place.stage:
            devices.update(cell.match.system.trained_with("device"))
    return f"Ours are from {listed(sorted(devices))}." if devices else ""


def _absent_sentence(exhibit: Numbers, shown: list[Axis]) -> str:
    """Name the paper's systems for which we have no row, and the spaces that would give them."""
    labels = [row.label for row in exhibit.rows if row.system and row not in shown]
    if not labels:
        return ""
    sentence = f"No result yet: {listed(labels)}."
    if len(exhibit.spaces) > 1:
        sentence += f" The rows come from {listed(exhibit.spaces)}."
    return sentence


# Sample translations


def samples(exhibit: Samples, matches: Matches) -> Table | None:
    """Show some sentences with each system's translation, or return None if we have no system."""
    shown = []
    for row in exhibit.rows:
        if match := matches.of(row.system, exhibit.pair):
            shown.append(LabelledMatch(row.label, match))
    if not shown:
        return None

    split = matches.experiment.texts[exhibit.pair][exhibit.split]
    texts = {"Source": split.source, "Reference": list(split.references)}
    for label, match in shown:
        texts[label] = match.system.folders[0].translations(exhibit.split)
    line_numbers, choice = _sample_lines(exhibit, matches, len(split))

    rows = []
    for number in line_numbers:
        section = f"Line {number} of {exhibit.split}"
        for label, lines in texts.items():
            if len(lines) == len(split):  # A damaged file of translations is left out.
                rows.append(Row([label, OURS, unescape(lines[number - 1])], section))
    columns = [Column("system"), Column("source"), Column("sentence")]
    caption = " ".join([exhibit.caption, choice, *matches.notes(shown)])
    return Table(columns, rows, exhibit.title, caption)


def _sample_lines(exhibit: Samples, matches: Matches, sentences: int) -> tuple[list[int], str]:
    """Return the numbers of the lines to show, and a sentence that says how they were chosen.

    The paper's own numbers point at its sentences only in the whole of its corpus.
    """
    is_its_corpus = published.corpus_of(matches.experiment, exhibit.pair) == exhibit.corpus
    is_whole = sentences == published.SENTENCES[exhibit.corpus][exhibit.split]
    if is_its_corpus and is_whole:
        return exhibit.lines, "These are the sentences that the paper shows."
    count = min(sentences, len(exhibit.lines))
    return list(range(1, count + 1)), "These are the first lines."
