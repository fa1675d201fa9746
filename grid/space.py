"""A space as its YAML file gives it, and the settings that it spans."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

import search_spaces
from grid.ranges import is_range, tuned_settings
from mmt.config import AnyCase, Count, Positive, Rate
from mmt.data.manifest import as_list
from mmt.data.plain_yaml import read_yaml
from mmt.errors import InputError, unknown
from mmt.plugins.lookup import PLUG_IN_KEYS, names_file
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.support.files import write_text
from mmt.support.paths import split_paths

SHIPPED = Path(search_spaces.__file__).parent
MAX_CELLS = 100_000
WITH_FILES = {("mask", "words"), ("mask", "positions"), ("metric", "ambiguous")}
Listed = BeforeValidator(as_list)
Values = Annotated[list[str], Listed, Field(min_length=1)]
Axes = dict[str, Values]
Control = Annotated[
    Literal["untouched", "text_only", "noise", "matched_noise", "shuffled"], AnyCase
]


def _as_contrastive(value: Any) -> Any:
    return {"data": value} if isinstance(value, str) else value


def _as_titles(value: Any) -> Any:
    return value if isinstance(value, dict) else dict.fromkeys(as_list(value), "")


def names_contrastive(metric: str) -> bool:
    """Return whether a typed metric is `contrastive`, or `contrastive:FOLDER`."""
    return metric.partition(":")[0].strip().lower() == CONTRASTIVE


class Named(BaseModel):
    """A comparison between the systems that match `a` and their counterparts under `b`."""

    model_config = ConfigDict(extra="forbid")

    a: dict[str, str]
    b: dict[str, str]
    primary: Annotated[Literal["bleu", "nll"] | None, AnyCase] = None  # is left uncorrected


class Tuning(BaseModel):
    model_config = ConfigDict(extra="forbid")

    finalists: Positive = 3  # the settings that get more than one seed
    seeds: Annotated[Positive, Field(le=100)] = 3  # that each finalist has in all
    samples: Annotated[Positive, Field(le=1000)] = 9  # settings drawn, if a key is a range
    sampling_seed: Count = 0


class Contrastive(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data: str  # a folder like CoMMuTE's, or that of one of its pairs
    images: str | None = None
    weights: str | None = None  # as for `mmt contrast`


class Space(BaseModel):
    name: str
    file: str = ""  # as a command would name it; empty for a shipped space
    description: str = ""
    names: dict[str, str] = {}  # what the report shows for a system's name, or for a word of it
    columns: Annotated[dict[str, str], BeforeValidator(_as_titles)] = {}  # of the main table
    data: Literal["demo"] | None = None  # the synthetic world, unless --data is given
    fixed: Axes = {}
    seeds: Values = ["1"]
    products: Annotated[list[Axes], Listed, Field(min_length=1)] = [{}]
    controls: Annotated[list[Control], Listed] = []
    comparisons: dict[str, Named] = {}
    bleu_margin: Rate = 0.5
    nll_margin: Rate = 0.01
    pool_validation: bool = False  # for verdicts on a small corpus
    pair_seeds: bool = False  # of any two systems, for a recipe whose runs follow their seed
    tune: Axes = {}  # what each arm chooses for itself, on validation
    tuning: Tuning = Tuning()
    looks: Annotated[list[Annotated[int, Field(ge=2, le=1000)]], Listed, Field(max_length=20)] = []
    metric: str = "bleu"  # that verdicts are drawn on
    margin: Rate | None = None  # of that metric
    metrics: Annotated[list[str], Listed] = ["chrf"]  # besides BLEU and NLL
    contrastive: Annotated[Contrastive | None, BeforeValidator(_as_contrastive)] = None
    answer_regularization: bool = False  # end with whether noise or tuning do what the image does

    @property
    def is_adaptive(self) -> bool:
        """Whether its results decide which trials follow."""
        return bool(self.tune or self.looks)

    def display(self, name: str) -> str:
        """A name as `names` wants it. That may list a whole name, a word, or a word's key."""

        def word(text: str) -> str:
            key, equals, value = text.partition("=")
            return self.names.get(text, self.names.get(key, key) + equals + value)

        return self.names.get(name) or " ".join(filter(None, map(word, name.split(" ")))) or name

    def unused_names(self, shown: Iterable[str]) -> list[str]:
        """Return the entries of `names` that change none of these names, as a mistyped one."""
        matched = set()
        for name in shown:
            matched.add(name)
            for word in name.split(" "):
                matched |= {word, word.partition("=")[0]}
        return [entry for entry in self.names if entry not in matched]

    def contrastive_set_for(self, metrics: Iterable[str]) -> Contrastive | None:
        """Return the set that one of these metrics names after a colon, or else the space's."""
        typed = [
            metric.partition(":")[2].strip() for metric in metrics if names_contrastive(metric)
        ]
        folders = {str(Path(folder).expanduser().resolve()) for folder in typed if folder}
        if len(folders) > 1:
            raise InputError("A space can be scored on one contrastive set, and two are named.")
        own = self.contrastive
        if not folders or (own and str(Path(own.data).resolve()) in folders):
            return own
        # The weights describe the model's features, so they hold for any set.
        return Contrastive(data=folders.pop(), weights=own.weights if own else None)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"In the space {self.name}: {error}") from None

    def keys_and_values(self, overrides: Axes) -> list[tuple[str, str]]:
        sections = [overrides, self.fixed, self.tune, *self.products]
        return [(key, value) for axes in sections for key in axes for value in axes[key]]

    def tuned(self, overrides: Axes) -> Axes:
        """`--set` with one value fixes a key, and with several or a range gives what to try."""
        tune = {key: overrides.get(key, values) for key, values in self.tune.items()}
        return {key: values for key, values in tune.items() if values[1:] or is_range(values)}

    def tuned_settings(self, overrides: Axes) -> list[dict[str, str]]:
        tuned = self.tuned(overrides)
        if math.prod(map(len, tuned.values())) > MAX_CELLS:
            raise InputError(f"`tune` spans more than the limit of {MAX_CELLS:,} cells.")
        return tuned_settings(tuned, self.tuning.samples, self.tuning.sampling_seed)

    def fresh_seeds(self, overrides: Axes) -> tuple[list[str], tuple[int, ...]]:
        """The seeds that verdicts are drawn on, and how many each look has. A list has one look."""
        if self.looks and "seed" not in overrides:
            return [str(seed) for seed in range(1, self.looks[-1] + 1)], tuple(self.looks)
        seeds = overrides.get("seed", self.seeds)
        return seeds, (len(seeds),)

    def axes(self, overrides: Axes) -> list[Axes]:
        """Each product, with all the values that it spans."""
        tuned = self.tuned(overrides)
        given = {key: values for key, values in (self.tune | overrides).items() if key not in tuned}
        if self.is_adaptive:  # each arm is listed once, and gets its seeds later
            given["seed"] = ["1"]
        return [{"seed": self.seeds} | self.fixed | axes | given for axes in self.products]

    def settings(self, overrides: dict[str, list[str]]) -> Iterator[dict[str, str]]:
        products = self.axes(overrides)
        count = sum(math.prod(map(len, axes.values())) for axes in products)
        if count > MAX_CELLS:
            raise InputError(f"{self.name} has {count:,} cells; the limit is {MAX_CELLS:,}.")
        for axes in products:
            axes["seed"] = axes.pop("seed")  # last, so that a system's seeds are neighbours
            yield from (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


class Shown(NamedTuple):
    """What a command asks its report to show, beside what the space does."""

    names: dict[str, str]
    columns: dict[str, str]
    metrics: list[str]
    metric: str | None = None  # that verdicts are drawn on, in place of the space's

    @property
    def typed_metrics(self) -> list[str]:
        return [*self.metrics, self.metric] if self.metric else self.metrics

    def applied_to(self, space: Space) -> Space:
        chosen: dict[str, Any] = {
            "names": space.names | self.names,
            "columns": self.columns or space.columns,
            "contrastive": space.contrastive_set_for(self.typed_metrics),
        }
        if self.metric:
            chosen["metric"] = self.metric
            if not _is_same_metric(self.metric, space.metric):
                # The space's margin is in its own metric, which stays in the tables.
                chosen["margin"] = None
                if space.metric not in ("bleu", *space.metrics):
                    chosen["metrics"] = [*space.metrics, space.metric]
        return space.model_copy(update=chosen)


def _is_same_metric(typed: str, own: str) -> bool:
    if names_contrastive(typed):
        return names_contrastive(own)
    if names_file(typed):
        return Path(typed).expanduser().resolve() == Path(own).resolve()
    return typed.strip().lower() == own.strip().lower()


def read_space(name: str) -> Space:
    """A shipped space by its name, or any by its file."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    path = shipped.get(name.lower(), Path(name).expanduser())
    if not path.is_file() and not path.suffix:
        raise unknown("space", name, shipped)
    given = read_yaml(path)
    keys = Space.model_fields.keys() - {"name", "file"}
    if others := sorted(given.keys() - keys):
        raise InputError(f"{path}: {unknown('section', others[0], keys)}")
    try:
        space = Space(
            name=path.stem, file="" if path.parent == SHIPPED else str(path.resolve()), **given
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    if sum(bool(named.primary) for named in space.comparisons.values()) > 1:
        raise InputError(f"{path}: only one comparison can be primary.")
    if cause := _conflict(space):
        raise InputError(f"{path}: {cause}.")

    def anchored(axes: dict[str, Any]) -> dict[str, Any]:
        return {key: _beside(path, key, value) for key, value in axes.items()}

    space.fixed, space.products = anchored(space.fixed), list(map(anchored, space.products))
    space.tune = anchored(space.tune)
    space.metric, *space.metrics = _beside(path, "metric", [space.metric, *space.metrics])
    if contrastive := space.contrastive:
        contrastive.data = str(path.parent / Path(contrastive.data).expanduser())
        if contrastive.images:
            contrastive.images = str(path.parent / Path(contrastive.images).expanduser())
        if contrastive.weights and (path.parent / contrastive.weights).exists():
            contrastive.weights = str(path.parent / contrastive.weights)
    space.contrastive = space.contrastive_set_for([space.metric, *space.metrics])
    for named in space.comparisons.values():
        named.a, named.b = anchored(named.a), anchored(named.b)
    return space


def is_outdated(recorded: Space) -> bool:
    """Whether it was shipped, and the shipped space of its name asks for other trials now."""
    if recorded.file or not (SHIPPED / f"{recorded.name}.yaml").exists():
        return False
    now = read_space(recorded.name)
    sections = ("fixed", "products", "seeds", "controls", "tune", "looks")
    return any(getattr(now, section) != getattr(recorded, section) for section in sections)


def write_space(path: Path, space: Space) -> None:
    sections = space.model_dump(mode="json", exclude={"name", "file"}, exclude_defaults=True)
    write_text(path, yaml.safe_dump(sections, sort_keys=False, allow_unicode=True))


def _conflict(space: Space) -> str | None:
    given, axes = space.model_fields_set, [space.fixed, *space.products]
    swept = {key for section in axes for key, values in section.items() if values[1:]}
    if space.looks and "seeds" in given:
        return "give `looks` or `seeds`, not both"
    if space.looks != sorted(set(space.looks)):
        return "`looks` must rise, as in [4, 7, 10]"
    if (space.tune or space.looks) and any("seed" in section for section in [*axes, space.tune]):
        return "with `tune` or `looks`, only `seeds` or `looks` may give the seeds"
    if both := sorted(swept & space.tune.keys()):
        return f"{both[0]} is both tuned and swept"
    if defining := sorted(space.tune.keys() & {"pair", "fusion", "features", "mask"}):
        return f"{defining[0]} decides what is compared, so it can be swept but not tuned"
    if "tuning" in given and not space.tune:
        return "`tuning` does nothing without `tune`"
    if space.tune and space.pool_validation:
        return "`tune` chooses on validation, so `pool_validation` cannot add it to the test"
    ranged = [key for section in axes for key, values in section.items() if is_range(values)]
    return f"{ranged[0]} is a range, which only `tune` takes" if ranged else None


def _beside(space: Path, key: str, value: Any) -> Any:
    """A file named in a space is found from the space's own folder."""
    if isinstance(value, list):
        return [_beside(space, key, item) for item in value]
    if key in (*PLUG_IN_KEYS, "metric") and names_file(value):
        return str(space.parent / Path(value).expanduser())
    if key in ("audit", "audit_photos", "trainer") or (
        key == "backbone" and value.startswith("hf:")
    ):
        kind = "hf:" if value.startswith("hf:") else ""
        path = space.parent / Path(value.removeprefix(kind)).expanduser()
        return f"{kind}{path}" if value and os.path.exists(path) else value  # noqa: PTH110  (any text)
    kind, _, files = value.partition(":")
    if (key, kind.lower()) in WITH_FILES and files:
        paths = split_paths(files, space.parent)
        return f"{kind}:{'+'.join(map(str, paths))}"
    is_checkpoint = kind.lower() == "comet" and files.endswith(".ckpt")
    if key == "metric" and files and (is_checkpoint or names_contrastive(value)):
        return f"{kind}:{space.parent / Path(files).expanduser()}"
    return value
