"""The tables and figures of Wu et al. (2021) and Qian et al. (2018), filled with our results.

An *exhibit* is a published paper's table or figure, as `grid/papers/exhibits.yaml` describes it. It
names the *spaces*, or experiment files, whose reports show it. `Report` calls `exhibits`.
`matching.py` finds our stored systems that stand for the paper's, and `tables.py` and `figures.py`
lay them out.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from grid.analysis.results import Results
from grid.papers.exhibits import Curves, Exhibit, Numbers, Samples, described
from grid.report.drawing import Chart
from grid.report.papers import figures, tables
from grid.report.papers.matching import Matches, StoredSystems
from mmt.support.console import listed
from mmt.support.table import Table

# What a user must install before a metric can be added.
NEEDS = {"meteor": " It needs WordNet: `python -m nltk.downloader wordnet`."}


@dataclass
class Exhibits:
    """The exhibits that one report shows."""

    tables: dict[str, Table] = field(default_factory=dict)  # by the name of the file
    charts: list[Chart] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)  # how to get what is left out
    with_text: set[str] = field(default_factory=set)  # the tables that quote the corpus's sentences

    def add(self, name: str, exhibit: Numbers | Samples | Curves, matches: Matches) -> None:
        """Fill in an exhibit, and keep it unless we have no result for any part of it."""
        if isinstance(exhibit, Curves):
            if chart := figures.drawn(name, exhibit, matches):
                self.charts.append(chart)
        elif isinstance(exhibit, Numbers):
            if table := tables.numbers(exhibit, matches):
                self.tables[name] = table
        elif table := tables.samples(exhibit, matches):
            self.tables[name] = table
            self.with_text.add(name)


def exhibits(results: Results) -> Exhibits:
    """Fill in each exhibit that belongs to this experiment's space. Most spaces have none.

    An exhibit that needs a metric which was not computed is left out or shown in part, with a hint
    on how to add that metric.
    """
    stored = StoredSystems(results)
    filled_in = Exhibits()
    titles_by_lacking_metric = defaultdict(list)
    for name, exhibit in sorted(described().exhibits.items()):
        if stored.space not in exhibit.spaces:
            continue
        matches = Matches(exhibit, stored)
        for metric in _lacking_metrics(exhibit, matches):
            # "Wu et al. 2021, Table 6" becomes "Wu et al. 2021's Table 6", for a list with commas.
            titles_by_lacking_metric[metric].append(exhibit.title.replace(",", "'s"))
        if not matches.lacks_metric(exhibit):
            filled_in.add(name, exhibit, matches)

    for metric, titles in titles_by_lacking_metric.items():
        filled_in.hints.append(
            f"To complete {listed(titles)}, add `--metrics {metric}` to the command. It trains "
            f"nothing.{NEEDS.get(metric, '')}"
        )
    return filled_in


def _lacking_metrics(exhibit: Exhibit, matches: Matches) -> set[str]:
    """Return the metrics that the exhibit's columns show, and that the report was not asked for."""
    of_columns = [exhibit.place(column) for column in exhibit.columns]
    return {place.figure for place in of_columns if matches.lacks_metric(place)}
