"""A space as its YAML file gives it, and the settings that it spans."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

import search_spaces
from mmt.config import AnyCase, Rate
from mmt.data.manifest import as_list
from mmt.data.plain_yaml import read_yaml
from mmt.errors import InputError, unknown
from mmt.plugins.lookup import PLUG_IN_KEYS, names_file

SHIPPED = Path(search_spaces.__file__).parent
MAX_CELLS = 100_000
Listed = BeforeValidator(as_list)
Values = Annotated[list[str], Listed, Field(min_length=1)]
Axes = dict[str, Values]
Control = Annotated[Literal["text_only", "noise", "matched_noise", "shuffled"], AnyCase]


class Named(BaseModel):
    """A comparison between the systems that match `a` and their counterparts under `b`."""

    model_config = ConfigDict(extra="forbid")

    a: dict[str, str]
    b: dict[str, str]
    primary: Annotated[Literal["bleu", "nll"] | None, AnyCase] = None  # is left uncorrected


class Space(BaseModel):
    name: str
    description: str = ""
    data: Literal["demo"] | None = None  # the synthetic world, unless --data is given
    fixed: Axes = {}
    seeds: Values = ["1"]
    products: Annotated[list[Axes], Listed, Field(min_length=1)] = [{}]
    controls: Annotated[list[Control], Listed] = []
    comparisons: dict[str, Named] = {}
    bleu_margin: Rate = 0.5
    nll_margin: Rate = 0.01
    pool_validation: bool = False  # for verdicts on a small corpus

    def axes(self, overrides: Axes) -> list[Axes]:
        """Each product, with all the values that it spans."""
        return [{"seed": self.seeds} | self.fixed | axes | overrides for axes in self.products]

    def settings(self, overrides: dict[str, list[str]]) -> Iterator[dict[str, str]]:
        products = self.axes(overrides)
        count = sum(math.prod(map(len, axes.values())) for axes in products)
        if count > MAX_CELLS:
            raise InputError(f"{self.name} has {count:,} cells; the limit is {MAX_CELLS:,}.")
        for axes in products:
            axes["seed"] = axes.pop("seed")  # last, so that a system's seeds are neighbours
            yield from (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def read_space(name: str) -> Space:
    """A shipped space by its name, or any by its file."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    path = shipped.get(name.lower(), Path(name).expanduser())
    if not path.is_file() and not path.suffix:
        raise unknown("space", name, shipped)
    given = read_yaml(path)
    keys = Space.model_fields.keys() - {"name"}
    for key in given.keys() - keys:
        raise InputError(f"{path}: {unknown('section', key, keys)}")
    try:
        space = Space(name=path.stem, **given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    if sum(bool(named.primary) for named in space.comparisons.values()) > 1:
        raise InputError(f"{path}: only one comparison can be primary.")

    def anchored(axes: dict[str, Any]) -> dict[str, Any]:
        return {key: _beside(path, key, value) for key, value in axes.items()}

    space.fixed, space.products = anchored(space.fixed), list(map(anchored, space.products))
    for named in space.comparisons.values():
        named.a, named.b = anchored(named.a), anchored(named.b)
    return space


def _beside(space: Path, key: str, value: Any) -> Any:
    """A file named in a space is found from the space's own folder."""
    if isinstance(value, list):
        return [_beside(space, key, each) for each in value]
    if key in PLUG_IN_KEYS and names_file(value):
        return str(space.parent / Path(value).expanduser())
    if key == "mask" and value.lower().startswith("words:"):
        return f"words:{space.parent / Path(value.partition(':')[2]).expanduser()}"
    return value
