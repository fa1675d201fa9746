"""Defines `Space`, and the settings that a space spans. `space_files.py` reads one from YAML.

A *space* lists the systems and seeds of an experiment. `docs/spaces.md` and `docs/verdicts.md`
describe its sections, which are the fields of `Space`. The values of keys stay text here, as if a
user had typed them, and `grid/plan/designer.py` resolves them. *Overrides* are the keys that a
command gives with `--set`.

A *key* is one option, such as `dropout`. A *system* is one choice of all the keys but the seed, and
a *cell* is a system with one seed. A *verdict* says whether a model gains from its image, and a
*look* is a verdict at some number of seeds, after which more seeds may follow. A *contrastive set*
gives each ambiguous sentence twice, with images that call for different translations.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from grid.ranges import is_range, tuned_settings
from mmt.config import AnyCase, Count, Positive, Rate
from mmt.data.manifest import as_list
from mmt.errors import InputError
from mmt.scoring.contrastive import CONTRASTIVE

MAX_CELLS = 100_000

Listed = BeforeValidator(as_list)  # lets a single value stand for a list of one
Values = Annotated[list[str], Listed, Field(min_length=1)]
Axes = dict[str, Values]  # the values to try, by key
Control = Annotated[
    Literal["untouched", "text_only", "noise", "matched_noise", "shuffled"], AnyCase
]
Margin = Annotated[float, Field(ge=0, allow_inf_nan=False)]
SeedCount = Annotated[int, Field(ge=2, le=1000)]


def _as_contrastive_section(value: Any) -> Any:
    """Let a folder alone stand for the whole `contrastive` section."""
    return {"data": value} if isinstance(value, str) else value


def _as_titles(value: Any) -> Any:
    """Let a list of columns stand for a mapping in which each keeps its usual title."""
    return value if isinstance(value, dict) else dict.fromkeys(as_list(value), "")


def names_contrastive(metric: str) -> bool:
    """Return whether a typed metric is `contrastive`, or `contrastive:FOLDER`."""
    return metric.partition(":")[0].strip().lower() == CONTRASTIVE


class ComparisonSection(BaseModel):
    """An entry of `comparisons`: each system with the keys `a`, against it with the keys `b`."""

    model_config = ConfigDict(extra="forbid")

    a: dict[str, str]
    b: dict[str, str]
    # The metric in which it is the space's one planned test, and so is left uncorrected.
    primary: Annotated[Literal["bleu", "nll"] | None, AnyCase] = None


class TuningSection(BaseModel):
    """The section `tuning`, which says how thoroughly the keys of `tune` are tried."""

    model_config = ConfigDict(extra="forbid")

    finalists: Positive = 3  # the settings that get more than one seed
    seeds: Annotated[Positive, Field(le=100)] = 3  # that each finalist has in all
    samples: Annotated[Positive, Field(le=1000)] = 9  # settings drawn, if a key is a range
    sampling_seed: Count = 0


class ContrastiveSection(BaseModel):
    """The section `contrastive`, which names a contrastive set to score every trial on."""

    model_config = ConfigDict(extra="forbid")

    data: str  # the set's folder, or that of one of its language pairs
    images: str | None = None  # the folder of its photos, if they lie elsewhere
    weights: str | None = None  # of the network that gave the models' features


class Space(BaseModel):
    """A space's sections. A launch stores them under these names."""

    name: str
    file: str = ""  # as a command would name it. It is empty for a shipped space.
    description: str = ""
    names: dict[str, str] = {}  # what the report shows for a system's name, or for a word of it
    columns: Annotated[dict[str, str], BeforeValidator(_as_titles)] = {}  # of the main table
    data: Literal["demo"] | None = None  # the synthetic corpus, unless --data is given
    fixed: Axes = {}  # the keys of every system
    seeds: Values = ["1"]
    products: Annotated[list[Axes], Listed, Field(min_length=1)] = [{}]  # Each is crossed in full.
    controls: Annotated[list[Control], Listed] = []  # added for each system that reads images
    comparisons: dict[str, ComparisonSection] = {}  # by their label
    bleu_margin: Rate = 0.5
    nll_margin: Rate = 0.01
    pool_validation: bool = False  # Verdicts on a small corpus may use validation too.
    pair_seeds: bool = False  # Any two systems are compared seed by seed.
    tune: Axes = {}  # what each system chooses for itself, on validation
    tuning: TuningSection = TuningSection()
    looks: Annotated[list[SeedCount], Listed, Field(max_length=20)] = []  # seeds at each verdict
    metric: str = "bleu"  # that verdicts are drawn on
    margin: Margin | None = None  # the smallest gain in that metric that matters
    metrics: Annotated[list[str], Listed] = ["chrf"]  # that are shown besides BLEU and NLL
    contrastive: Annotated[ContrastiveSection | None, BeforeValidator(_as_contrastive_section)] = (
        None
    )
    answer_regularization: bool = False  # End with whether noise or tuning do what the image does.

    @property
    def is_adaptive(self) -> bool:
        """Whether its results decide which trials follow."""
        return bool(self.tune or self.looks)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Begin the message of any `InputError` in this block with the space's name."""
        try:
            yield
        except InputError as error:
            raise InputError(f"In the space {self.name}: {error}") from None

    # What the report shows

    def display(self, name: str) -> str:
        """Return a system's name as the report shows it, after the renamings in `names`.

        An entry of `names` may match the whole name, one word of it, or the key in a word
        `key=value`.
        """
        if whole := self.names.get(name):
            return whole
        words = []
        for word in name.split(" "):
            key, equals, value = word.partition("=")
            with_key_renamed = self.names.get(key, key) + equals + value
            shown = self.names.get(word, with_key_renamed)
            if shown:  # An empty entry removes the word.
                words.append(shown)
        return " ".join(words) or name

    def unused_names(self, shown: Iterable[str]) -> list[str]:
        """Return the entries of `names` that match none of the systems' names in `shown`.

        Such an entry is probably mistyped, so the user is warned of it.
        """
        matched = set()
        for name in shown:
            matched.add(name)
            for word in name.split(" "):
                matched |= {word, word.partition("=")[0]}
        return [entry for entry in self.names if entry not in matched]

    def contrastive_set_for(self, metrics: Iterable[str]) -> ContrastiveSection | None:
        """Return the contrastive set that the trials are to be scored on, or None if there is none.

        A metric written as `contrastive:FOLDER` names a set, which replaces the space's own.
        Metrics that name two different sets are refused.
        """
        folders = set()
        for metric in metrics:
            folder = metric.partition(":")[2].strip()
            if folder and names_contrastive(metric):
                folders.add(Path(folder).expanduser().resolve())
        if len(folders) > 1:
            raise InputError("A space can be scored on one contrastive set, and two are named.")

        section = self.contrastive
        if not folders or (section and Path(section.data).resolve() in folders):
            return section
        # The weights describe the model's features, so they hold for any set.
        weights = section.weights if section else None
        return ContrastiveSection(data=str(folders.pop()), weights=weights)

    # The settings that it spans

    def keys_and_values(self, overrides: Axes) -> list[tuple[str, str]]:
        """Return a (key, value) pair for every value in the space or the overrides.

        Callers use the pairs to check spelling and to find plug-ins, before any system is resolved.
        """
        pairs = []
        for axes in [overrides, self.fixed, self.tune, *self.products]:
            for key, values in axes.items():
                pairs += [(key, value) for value in values]
        return pairs

    def tuned(self, overrides: Axes) -> Axes:
        """Return the keys that are tuned, each with the values or the range that it tries.

        `--set` replaces the values of a key of `tune`. A key left with a single value is not tuned.
        """
        tuned = {}
        for key, listed_values in self.tune.items():
            values = overrides.get(key, listed_values)
            if len(values) > 1 or is_range(values):
                tuned[key] = values
        return tuned

    def tuned_settings(self, overrides: Axes) -> list[dict[str, str]]:
        """Return the combinations of tuned keys that each system chooses among.

        If nothing is tuned, the list holds one empty combination.
        """
        tuned = self.tuned(overrides)
        if _combinations(tuned) > MAX_CELLS:
            raise InputError(f"`tune` spans more than the limit of {MAX_CELLS:,} cells.")
        return tuned_settings(tuned, self.tuning.samples, self.tuning.sampling_seed)

    def fresh_seeds(self, overrides: Axes) -> tuple[list[str], tuple[int, ...]]:
        """Return the seeds that verdicts are drawn on, and how many of them each look has.

        They are *fresh* in that tuning uses other seeds. A plain list of seeds, in the space or
        from `--set`, is a single look.
        """
        if self.looks and "seed" not in overrides:
            seeds = [str(seed) for seed in range(1, self.looks[-1] + 1)]
            return seeds, tuple(self.looks)
        seeds = overrides.get("seed", self.seeds)
        return seeds, (len(seeds),)

    def axes(self, overrides: Axes) -> list[Axes]:
        """Return each of `products` in full: with the seeds, the fixed keys and the overrides."""
        tuned = self.tuned(overrides)
        # A key of `tune` that has a single value is fixed, like an override.
        replacing = {}
        for key, values in (self.tune | overrides).items():
            if key not in tuned:
                replacing[key] = values
        if self.is_adaptive:  # Each system is then listed once, and gets its seeds later.
            replacing["seed"] = ["1"]
        return [{"seed": self.seeds} | self.fixed | axes | replacing for axes in self.products]

    def settings(self, overrides: Axes) -> Iterator[dict[str, str]]:
        """Yield the settings of each cell that the space lists. Controls and tuning come later."""
        products = self.axes(overrides)
        count = sum(_combinations(axes) for axes in products)
        if count > MAX_CELLS:
            raise InputError(f"{self.name} has {count:,} cells; the limit is {MAX_CELLS:,}.")
        for axes in products:
            # The last key varies fastest, so moving the seed there lists a system's seeds together.
            axes["seed"] = axes.pop("seed")
            for values in product(*axes.values()):
                yield dict(zip(axes, values, strict=True))


def _combinations(axes: Axes) -> int:
    """Count the ways to choose one value for each key, without listing them."""
    return math.prod(len(values) for values in axes.values())
