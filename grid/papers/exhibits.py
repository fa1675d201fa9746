"""`exhibits.yaml` as types: each table and figure of the two papers, and the systems in it.

The papers are those that this project reproduces, by Wu et al. and by Qian et al. An *exhibit* is
one of their tables or figures. It names a system by its *words*, such as `fusion=gated
features=noise`. These give the settings, or *keys*, in which the system differs from the paper's
usual *recipe* of training. `grid/report/papers/` finds our stored systems for those words, and
fills the exhibit in. A *space* is the YAML file of one of our experiments.
"""

from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from mmt.data.plain_yaml import read_yaml


class Strict(BaseModel):
    """Refuses a field that it does not know, so that a slip in the YAML file is caught."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Place(Strict):
    """What one cell of a table shows. Its exhibit, row and column each give some of the fields."""

    system: str = ""  # its words, which follow the exhibit's `recipe`
    pair: str = ""
    split: str = ""
    figure: str = ""  # the number shown: a metric, a key, `parameters`, `seconds`, or the like
    stage: str = ""  # of training, if the figure is its seconds
    minus: str = ""  # the words of a system whose difference from this one stands in brackets
    style: Literal["score", "percent", "count", "millions"] = "score"


class Axis(Place):
    """A row or a column."""

    label: str
    section: str = ""  # the heading that it shares with its neighbours
    note: str = ""  # joins the caption if this row or column is shown


class Rival(Strict):
    """The row that the others are tested against, and the marks for each outcome."""

    row: str  # its label
    better: str
    worse: str = ""


class Exhibit(Place):
    """What a paper's tables and figures have in common."""

    title: str  # such as "Wu et al. 2021, Table 1"
    caption: str
    note: str = ""
    spaces: list[str]  # whose reports show it, and whose systems it may draw on
    corpus: str = "multi30k"
    recipe: str = ""  # words that all its systems have
    rows: list[Axis]
    columns: list[Axis] = []

    @property
    def paper(self) -> str:
        """The paper's authors and year, with which the title begins."""
        return self.title.partition(",")[0]

    def place(self, *axes: Axis) -> Place:
        """Return what is shown where these rows and columns meet.

        The exhibit gives the defaults, and each axis in turn overrules the fields that it sets.
        """
        fields: dict[str, Any] = {}
        for exhibit_or_axis in (self, *axes):
            fields |= exhibit_or_axis.model_dump(
                include=set(Place.model_fields), exclude_unset=True
            )
        return Place(**fields)

    def recipe_of(self, system: str) -> str:
        """Return all the words of one system: the exhibit's shared ones, and then its own."""
        return f"{self.recipe} {system}".strip()

    def systems(self) -> set[str]:
        """Return the words of each system that the exhibit shows or subtracts.

        `recipes.py` collects these, to learn which recipes a stored system must be compared with.
        """
        named = {row.system for row in self.rows}
        for row, column in product(self.rows, self.columns):
            place = self.place(row, column)
            named |= {place.system, place.minus}
        return named - {""}


class Numbers(Exhibit):
    """A table of scores or counts."""

    corner: str = "system"  # the title of the rows' labels
    pairs: list[str] = []  # of languages. The columns repeat for each
    rivals: list[Rival] = []
    marks_note: str = ""  # joins the caption if a published figure has a mark of significance

    def every_column(self) -> list[Axis]:
        """List its columns, repeated under a heading for each of its `pairs` if it has any."""
        if not self.pairs:
            return self.columns
        return [
            column.model_copy(update={"pair": pair, "section": pair.title()})
            for pair, column in product(self.pairs, self.columns)
        ]


class Samples(Exhibit):
    """A table of sample translations."""

    lines: list[int]  # of the split, counted from 1


class Curves(Exhibit):
    """A figure, with a panel for each column and a line for each row."""

    across: str = "epoch"  # what the horizontal axis shows: the epoch, or a key
    values: list[str] = []  # of that key
    from_second_stage: bool = False  # whether the epochs of the first stage are left out

    def system_at(self, system: str, value: str) -> str:
        """Return the words of a line's system at one value of the key on the horizontal axis."""
        return f"{system} {self.across}={value}"

    def systems(self) -> set[str]:
        """Extend `Exhibit.systems` with the system at each value on the horizontal axis."""
        of_lines = super().systems()
        of_points = {self.system_at(*point) for point in product(of_lines, self.values)}
        return of_lines | of_points


class Described(Strict):
    """The whole of `exhibits.yaml`."""

    # A stored system belongs in a row only if it has the row's values for these keys.
    told_by: list[str]
    # It must also have each of these keys at zero just where the row does.
    told_by_use_of: list[str]
    # Each exhibit stands under the name of its file in a report.
    tables: dict[str, Numbers]
    samples: dict[str, Samples]
    figures: dict[str, Curves]

    @property
    def exhibits(self) -> dict[str, Numbers | Samples | Curves]:
        """Every table, table of samples and figure, by the name of its file in a report."""
        return {**self.tables, **self.samples, **self.figures}


@cache
def described() -> Described:
    """Read `exhibits.yaml`, once."""
    return Described(**read_yaml(Path(__file__).with_name("exhibits.yaml")))
