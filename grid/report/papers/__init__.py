"""The papers' own tables and figures, filled with our results."""

from dataclasses import dataclass, field

from grid.analysis.results import Results
from grid.papers.exhibits import Curves, Numbers, described
from grid.report.drawing import Chart
from grid.report.papers import figures, tables
from grid.report.papers.matching import Matches, StoredSystems
from mmt.support.console import listed
from mmt.support.table import Table

NEEDS = {"meteor": " It needs WordNet: `python -m nltk.downloader wordnet`."}


@dataclass
class Exhibits:
    tables: dict[str, Table] = field(default_factory=dict)
    charts: list[Chart] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)  # how to get what is left out
    with_text: set[str] = field(default_factory=set)  # the tables that quote sentences


def exhibits(results: Results) -> Exhibits:
    stored, made, wanting = StoredSystems(results), Exhibits(), dict[str, list[str]]()
    for name, exhibit in sorted(described().exhibits.items()):
        if stored.space not in exhibit.spaces:
            continue
        matches = Matches(exhibit, stored)
        places = map(exhibit.place, exhibit.columns)
        for metric in {place.figure for place in places if matches.lacks_metric(place)}:
            wanting.setdefault(metric, []).append(exhibit.title.replace(",", "'s"))
        if matches.lacks_metric(exhibit):
            continue
        if isinstance(exhibit, Curves):
            made.charts += filter(None, [figures.drawn(name, exhibit, matches)])
        elif isinstance(exhibit, Numbers):
            if table := tables.numbers(exhibit, matches):
                made.tables[name] = table
        elif table := tables.samples(exhibit, matches):
            made.tables[name] = table
            made.with_text.add(name)
    made.hints = [
        f"To complete {listed(titles)}, add `--metrics {metric}` to the command. It trains "
        f"nothing.{NEEDS.get(metric, '')}"
        for metric, titles in wanting.items()
    ]
    return made
