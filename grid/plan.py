"""From a space to its cells: canonical, without duplicates, and each with its id or its lack."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import Any

from grid.naming import Names
from grid.space import MAX_CELLS, Named, Space
from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.errors import InputError
from mmt.plugins.lookup import PLUG_IN_KEYS, Sources
from mmt.resolve import option_keys, resolve
from mmt.scoring.looks import look_levels
from mmt.scoring.sentence_metrics import Metric, find_metric, label_of
from mmt.scoring.significance import ALPHA
from mmt.support.files import digest
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity, identify
from mmt.trial.lacking import FeatureSet, to_extract
from mmt.trial.launches import recorded_launches
from mmt.trial.results_folder import Store, TrialFolder
from mmt.trial.system_facts import system_facts
from mmt.trial.system_names import without_paths
from mmt.vision.sources import format_features, parse_features

FIRST_TUNING_SEED = 1001
Key = frozenset[tuple[str, Any]]
Given = dict[str, str]


def system_key(config: Config) -> Key:
    """What the seeds of one system share."""
    flat = (item for item in config.flat().items() if item[0] != "seed")
    return frozenset((k, json.dumps(v) if isinstance(v, list | dict) else v) for k, v in flat)


@dataclass(frozen=True, eq=False)
class Cell:
    given: Given
    config: Config
    system: str  # named after what varies in the space
    identity: Identity | None
    folder: TrialFolder | None
    lack: str | None
    tuning: bool = False  # it only serves to choose a setting

    @property
    def name(self) -> str:
        return f"{self.system} seed={self.config.system.seed}"

    @property
    def mle_stage(self) -> str | None:
        """Cells with the same one train it once between them."""
        return self.identity.stages[0] if self.identity else None

    def status(self) -> str:
        """One of waiting, pending, failed, damaged, diverged and done."""
        return self.folder.status() if self.folder else "waiting"


@dataclass(frozen=True)
class Arm:
    """A system of a space that has `tune` or `looks`."""

    given: Given  # with nothing tuned
    config: Config
    settings: list[Given]  # the distinct ones that it may choose from

    @property
    def is_tuned(self) -> bool:
        return len(self.settings) > 1


class Plan:
    """With `tune` or `looks` it starts with the first trials, and `Procedure` adds the rest."""

    def __init__(
        self,
        space: Space,
        overrides: dict[str, list[str]],
        data: DataFolder,
        store: Store,
        sources: Sources | None = None,
        recall: bool = True,
    ) -> None:
        """With `recall`, a cell whose features are absent takes the trial that it once finished."""
        self.space, self.overrides, self.data, self.store = space, overrides, data, store
        self.sources: Sources = sources or {}  # each is read once, so an edit changes nothing
        self.flags: list[str] = []  # of the command, besides its space, folders and overrides
        self.recall, self.recalled = recall, set[str]()
        self.to_extract: dict[FeatureSet, None] = {}  # what cells lack, and photos can give
        self.extracted: dict[FeatureSet, str] = {}  # by this command, each with its fault if any
        self.is_adaptive = bool(space.tune or space.looks)
        self.arms: dict[Key, Arm] = {}
        self.configs: dict[frozenset[tuple[str, str]], Config] = {}
        self._cells: dict[Any, Cell] = {}
        self._added: dict[frozenset[tuple[str, str]], Cell] = {}
        settings = list(space.settings(overrides))
        sections = [overrides, space.fixed, space.tune, *space.products]
        self.declared = {(k, v) for axes in sections for k in PLUG_IN_KEYS for v in axes.get(k, [])}
        try:
            self._known = set().union(*(option_keys(*each, self.sources) for each in self.declared))
            self._read_metrics()
            self.tuned = space.tuned(overrides)
            self.seeds, self.looks = space.fresh_seeds(overrides)
            self._resolved = self._systems = self._distinct(settings)
            if self.is_adaptive:
                self._make_arms()
            self.comparisons = [
                (name, followed)
                for name, named in space.comparisons.items()
                for followed in self._following_fusion(named, settings[0])
            ]
        except InputError as error:
            raise InputError(f"In the space {space.name}: {error}") from None

    def resolve(self, given: Given) -> Config:
        if (key := frozenset(given.items())) not in self.configs:
            self.configs[key] = resolve(given, self._known, self.sources)
        return self.configs[key]

    def _distinct(self, settings: list[Given]) -> list[tuple[Given, Config]]:
        cells: dict[Any, tuple[Given, Config]] = {}
        for given in settings:
            config = self.resolve(given)
            controls = ((each, self.resolve(each)) for each in self._controls(given, config))
            for cell in [(given, config), *controls]:
                cells.setdefault((system_key(cell[1]), cell[1].system.seed), cell)
        return list(cells.values())

    def _controls(self, given: Given, config: Config) -> Iterator[Given]:
        if config.images is not None:
            yield from (with_control(given, config, control) for control in self.space.controls)

    # Tuning and looks

    @property
    def tuning_seeds(self) -> list[str]:
        unused = (seed for seed in count(FIRST_TUNING_SEED) if str(seed) not in self.seeds)
        return list(map(str, islice(unused, self.space.tuning.seeds)))

    def level(self, seeds: int) -> float:
        """The one-sided error that a test may have at the look with this many seeds."""
        levels = dict(zip(self.looks, look_levels(self.looks, ALPHA / 2), strict=True))
        return levels.get(seeds, levels[self.looks[0]])

    def _make_arms(self) -> None:
        tuned, first = self.space.tuned_settings(self.overrides), []
        if len(self._systems) * (len(tuned) * self.space.tuning.seeds + self.looks[-1]) > MAX_CELLS:
            raise InputError(f"It could come to more than the limit of {MAX_CELLS:,} cells.")
        self.seeds = [str(self.resolve({"seed": seed}).system.seed) for seed in self.seeds]
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError("A seed is given twice.")
        for given, config in self._systems:
            distinct = {system_key(self.resolve(given | each)): given | each for each in tuned}
            arm = self.arms[system_key(config)] = Arm(given, config, list(distinct.values()))
            seeds = self.tuning_seeds[:1] if arm.is_tuned else self.seeds[: self.looks[0]]
            first += list(enumerate(each | {"seed": s} for each in arm.settings for s in seeds))
        # Arm by arm within each setting or seed, so that rivals finish together.
        self._resolved = [(g, self.resolve(g)) for _, g in sorted(first, key=lambda each: each[0])]

    # Metrics

    def _read_metrics(self) -> None:
        names = [self.space.metric, "bleu", "nll", *self.space.metrics]
        found = [find_metric(name, self.sources) for name in names]
        self.primary = found[0].name
        self.metrics: dict[str, Metric] = {each.name: each for each in [*found[1:], found[0]]}
        columns = [self.metric_column(name) for name in self.metrics]
        if len(set(columns)) < len(columns):
            raise InputError("Two metrics have one name. Give each plug-in a `label` of its own.")

    def metric_column(self, metric: str) -> str:
        """Its name in files, which for a plug-in is not its path."""
        return label_of(self.metrics[metric]).lower().replace(" ", "_")

    def margin(self, metric: str) -> float:
        if metric == self.primary and self.space.margin:
            return self.space.margin
        named = {"bleu": self.space.bleu_margin, "nll": self.space.nll_margin}
        return named.get(metric, self.metrics[metric].kind.margin)

    # Named comparisons

    def _following_fusion(self, named: Named, given: Given) -> list[Named]:
        """A comparison about a fusion is about the one that `--set` has put in its place."""
        sides = {"a": named.a, "b": named.b}
        configs = {name: self.resolve(given | side) for name, side in sides.items()}
        fused = [name for name in sides if "fusion" in sides[name] and configs[name].images]
        chosen = (self.resolve(given | {"fusion": f}) for f in self.overrides.get("fusion", []))
        fusions = [each.system.fusion for each in chosen if each.images]
        if not (fused and fusions) or (old := configs[fused[0]].system.fusion) in fusions:
            return [named]
        stale = [name for name in fused if configs[name].system.fusion == old]
        return [
            named.model_copy(update={name: sides[name] | {"fusion": fusion} for name in stale})
            for fusion in fusions
        ]

    def matches(self, named: Named) -> list[tuple[Key, Key]]:
        """The pairs of systems, or of arms, that a comparison is between."""
        systems, pairs = {system_key(config): given for given, config in self._systems}, []
        for key, given in systems.items():
            a, b = (system_key(self.resolve(given | side)) for side in (named.a, named.b))
            if a == key != b and b in systems:
                pairs.append((a, b))
        return pairs

    # Cells and their names

    @cached_property
    def names(self) -> Names:
        return Names(self._resolved)

    @property
    def varying(self) -> list[str]:
        """The keys that the space sets and that differ among its cells."""
        return self.names.varying

    @cached_property
    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for given, config in self._resolved:
            tuning = self.is_adaptive and given["seed"] not in self.seeds
            self._add(cells, given, config, tuning)
        return cells

    def add(self, given: Given, tuning: bool) -> Cell:
        """The cell with these settings, which joins `cells` if it is new."""
        cells, key = self.cells, frozenset(given.items())
        return self._added.get(key) or self._add(cells, given, self.resolve(given), tuning)

    def _add(self, cells: list[Cell], given: Given, config: Config, tuning: bool) -> Cell:
        identity, lack = self.locate(given, config)
        key = identity.trial if identity else (system_key(config), config.system.seed)
        if key not in self._cells:
            folder = self.store.trial(identity.trial) if identity else None
            name = self.names.of(config) + " (tuning)" * tuning
            self._cells[key] = Cell(given, config, name, identity, folder, lack, tuning)
            cells.append(self._cells[key])
        return self._added.setdefault(frozenset(given.items()), self._cells[key])

    def asked_for(self) -> list[tuple[Given, Cell]]:
        """Several settings may come to one cell."""
        return [(dict(given), cell) for given, cell in self._added.items()] if self.cells else []

    @property
    def pairs(self) -> list[str]:
        return list(dict.fromkeys(config.system.pair for _, config in self._resolved))

    # Ids

    def locate(self, given: Given, config: Config) -> tuple[Identity | None, str | None]:
        """A cell's ids, or else what it lacks."""
        identity = identify(config, self.data)
        if self.recall and not (identity and self._has_features(config)):
            earlier = self._finished.get(self.key_without_features(config))
            if earlier and not (identity and self.store.trial(identity.trial).path.exists()):
                self.recalled.add(earlier.trial)
                return earlier, None
        wanted, lack = to_extract(config, self.data)
        if wanted and wanted not in self.extracted:
            self.to_extract[wanted] = None
        elif wanted and lack:
            cause = self.extracted[wanted] or self.data.lack(config)
            lack = f"Extracting the {wanted} failed: {cause}"
        return identity, lack

    def read_data_again(self) -> None:
        """Make the cells afresh, as when features have come, since their ids follow the data."""
        self.data, self.recalled = DataFolder(self.data.root), set()
        self.to_extract, self._cells, self._added = {}, {}, {}
        vars(self).pop("cells", None)

    def _has_features(self, config: Config) -> bool:
        """Noise runs without them, but then takes the usual shape in place of theirs."""
        real = self.data.features(config, real=True)
        return real is None or real.covers("train")

    def text_digests(self, pair: str) -> dict[str, str]:
        return {name: split.text_digest for name, split in self.data.splits(pair).items()}

    def key_without_features(self, config: Config) -> str:
        return digest([without_paths(system_facts(config)), self.text_digests(config.system.pair)])

    @cached_property
    def _finished(self) -> dict[str, Identity]:
        """Of every recorded launch. The newest counts."""
        cells = (cell for each in reversed(recorded_launches(self.store)) for cell in each.cells)
        return {
            cell.key: Identity(cell.id, cell.stages, {})
            for cell in cells
            if cell.id and self.store.trial(cell.id).status() in ("done", "diverged")
        }


def typed_key(given: Given) -> str:
    return digest(sorted(given.items()))


def with_control(given: Given, config: Config, control: str) -> Given:
    """The settings of a multimodal cell's control."""
    if control == "untouched" and (keys := backbone_of(config).kind.untouched):
        return given | {"fusion": "none", "objective": "mle", **keys}
    if control in ("text_only", "untouched") or config.images is None:
        return given | {"fusion": "none"}
    return given | {"features": format_features(control, parse_features(config.images.features)[1])}
