"""`exhibits.yaml` as types: each of the papers' tables and figures, and the systems in it."""

from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from mmt.data.plain_yaml import read_yaml


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Place(Strict):
    """What a cell shows. Its exhibit, its row and its column each give a part."""

    system: str = ""  # words `key=value`, which join the exhibit's `recipe`
    pair: str = ""
    split: str = ""
    figure: str = ""  # a metric, a key, `parameters`, `seconds`, or any that trials record
    stage: str = ""  # whose seconds they are
    minus: str = ""  # a system, whose difference from this one is given in brackets
    style: Literal["score", "percent", "count", "millions"] = "score"


class Axis(Place):
    """A row or a column."""

    label: str
    section: str = ""  # the heading that it shares with its neighbours
    note: str = ""  # joins the caption if it is shown


class Rival(Strict):
    """The row that others are tested against, and the marks of the outcome."""

    row: str
    better: str
    worse: str = ""


class Exhibit(Place):
    title: str
    caption: str
    note: str = ""
    spaces: list[str]  # whose reports show it, and share their systems
    corpus: str = "multi30k"
    recipe: str = ""  # words `key=value` that all its systems have
    rows: list[Axis]
    columns: list[Axis] = []

    @property
    def paper(self) -> str:
        return self.title.partition(",")[0]

    def place(self, *axes: Axis) -> Place:
        given = [part.model_dump(exclude_unset=True) for part in (self, *axes)]
        return Place(**{k: v for part in given for k, v in part.items() if k in Place.model_fields})

    def recipe_of(self, system: str) -> str:
        return f"{self.recipe} {system}".strip()

    def systems(self) -> set[str]:
        """Each that it shows or subtracts, as words `key=value`."""
        places = [self.place(row, column) for row in self.rows for column in self.columns]
        named = {words for place in places for words in (place.system, place.minus)}
        return {*named, *(row.system for row in self.rows)} - {""}


class Numbers(Exhibit):
    corner: str = "system"  # the title of the rows' labels
    pairs: list[str] = []  # the columns repeat for each
    rivals: list[Rival] = []
    marks_note: str = ""

    def every_column(self) -> list[Axis]:
        repeated = [
            column.model_copy(update={"pair": pair, "section": pair.title()})
            for pair in self.pairs
            for column in self.columns
        ]
        return repeated or self.columns


class Samples(Exhibit):
    lines: list[int]  # of the split, from 1


class Curves(Exhibit):
    across: str = "epoch"  # or a key, with its `values`
    values: list[str] = []
    from_second_stage: bool = False

    def systems(self) -> set[str]:
        own = super().systems()
        return own | {f"{system} {self.across}={value}" for system in own for value in self.values}


class Described(Strict):
    told_by: list[str]
    told_by_use_of: list[str]
    tables: dict[str, Numbers]
    samples: dict[str, Samples]
    figures: dict[str, Curves]

    @property
    def exhibits(self) -> dict[str, Numbers | Samples | Curves]:
        return {**self.tables, **self.samples, **self.figures}


@cache
def described() -> Described:
    return Described(**read_yaml(Path(__file__).with_name("exhibits.yaml")))
