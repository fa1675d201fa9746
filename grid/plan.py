"""From a space to its cells: canonical, without duplicates, and each with its id or its lack."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from grid.space import Named, Space
from mmt.config import Config
from mmt.errors import InputError
from mmt.plugins.lookup import PLUG_IN_KEYS, Sources, names_file
from mmt.resolve import option_keys, resolve
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity, identify
from mmt.trial.results_folder import Store, TrialFolder
from mmt.vision.sources import format_features, parse_features

BARE = ("pair", "backbone", "size", "fusion", "features", "objective")  # values that need no key
Key = frozenset[tuple[str, Any]]


def system_key(config: Config) -> Key:
    """What the seeds of one system share."""
    flat = config.flat().items()
    return frozenset(
        (k, json.dumps(v) if isinstance(v, list | dict) else v) for k, v in flat if k != "seed"
    )


@dataclass(frozen=True, eq=False)
class Cell:
    given: dict[str, str]
    config: Config
    system: str  # named after what varies in the space
    identity: Identity | None
    folder: TrialFolder | None
    lack: str | None

    @property
    def name(self) -> str:
        return f"{self.system} seed={self.config.system.seed}"

    @property
    def mle_stage(self) -> str | None:
        """Cells with the same one train it once between them."""
        return self.identity.stages[0] if self.identity else None

    def status(self) -> str:
        """One of waiting, pending, failed, diverged and done."""
        if self.folder is None:
            return "waiting"
        if result := self.folder.result():
            return result["status"]
        return "failed" if self.folder.read("failure") else "pending"


class Plan:
    def __init__(
        self, space: Space, overrides: dict[str, list[str]], data: DataFolder, store: Store
    ) -> None:
        self.space, self.data, self.store = space, data, store
        self.overrides = overrides
        self.sources: Sources = {}  # each plug-in is read once, so a later edit changes nothing
        settings = list(space.settings(overrides))
        declared = [overrides, space.fixed, *space.products]
        values = {(k, v) for axes in declared for k in PLUG_IN_KEYS for v in axes.get(k, [])}
        try:
            self._known = set().union(*(option_keys(*each, self.sources) for each in values))
            self._resolved = self._distinct(settings)
            self.comparisons = [
                (name, followed)
                for name, named in space.comparisons.items()
                for followed in self._following_fusion(named, settings[0])
            ]
        except InputError as error:
            raise InputError(f"In the space {space.name}: {error}") from None

    def resolve(self, given: dict[str, str]) -> Config:
        return resolve(given, self._known, self.sources)

    def _following_fusion(self, named: Named, given: dict[str, str]) -> list[Named]:
        """A comparison about a fusion is about the one that `--set` has put in its place."""
        sides = {"a": named.a, "b": named.b}
        configs = {name: self.resolve(given | side) for name, side in sides.items()}
        fused = [name for name in sides if "fusion" in sides[name] and configs[name].images]
        chosen = [
            self.resolve(given | {"fusion": each}) for each in self.overrides.get("fusion", [])
        ]
        fusions = [each.system.fusion for each in chosen if each.images]
        if not (fused and fusions) or (old := configs[fused[0]].system.fusion) in fusions:
            return [named]
        stale = [name for name in fused if configs[name].system.fusion == old]
        return [
            named.model_copy(update={name: sides[name] | {"fusion": fusion} for name in stale})
            for fusion in fusions
        ]

    def matches(self, named: Named) -> list[tuple[Key, Key]]:
        """The pairs of systems that a comparison is between."""
        pairs: dict[tuple[Key, Key], None] = {}
        for key, given in self._systems.items():
            a, b = (system_key(self.resolve(given | side)) for side in (named.a, named.b))
            if a == key != b and b in self._systems:
                pairs[a, b] = None
        return list(pairs)

    @cached_property
    def _systems(self) -> dict[Key, dict[str, str]]:
        return {system_key(config): given for given, config in self._resolved}

    def _distinct(self, settings: list[dict[str, str]]) -> list[tuple[dict[str, str], Config]]:
        cells: dict[Any, tuple[dict[str, str], Config]] = {}
        for given in settings:
            config = self.resolve(given)
            controls = ((each, self.resolve(each)) for each in self._controls(given, config))
            for cell in [(given, config), *controls]:
                cells.setdefault((system_key(cell[1]), cell[1].system.seed), cell)
        return list(cells.values())

    def _controls(self, given: dict[str, str], config: Config) -> Iterator[dict[str, str]]:
        if config.images is not None:
            yield from (with_control(given, config, control) for control in self.space.controls)

    @cached_property
    def varying(self) -> list[str]:
        """The keys that the space sets and that differ among its cells."""
        flats = [config.flat() for _, config in self._resolved]
        keys = dict.fromkeys([*BARE, *(key for given, _ in self._resolved for key in given)])
        return [k for k in keys if k != "seed" and len({str(f[k]) for f in flats if k in f}) > 1]

    @cached_property
    def _labels(self) -> dict[str, str]:
        names = {each.name for _, config in self._resolved for each in config.plug_ins.values()}
        return file_labels(filter(names_file, names)) | {"none": "text-only"}

    def _system_name(self, config: Config) -> str:
        flat = config.flat()
        flat |= {key: self._labels.get(flat[key], flat[key]) for key in PLUG_IN_KEYS if key in flat}
        shown = [key for key in self.varying if key in flat] or ["fusion"]
        values = {key: f"{flat[key]:g}" if type(flat[key]) is float else flat[key] for key in shown}
        return " ".join(value if key in BARE else f"{key}={value}" for key, value in values.items())

    @cached_property
    def cells(self) -> list[Cell]:
        cells: dict[Any, Cell] = {}
        for given, config in self._resolved:
            identity = identify(config, self.data)
            folder = self.store.trial(identity.trial) if identity else None
            lack = None if identity else str(self.data.lack(config))
            cell = Cell(given, config, self._system_name(config), identity, folder, lack)
            cells.setdefault(identity.trial if identity else len(cells), cell)
        return list(cells.values())


def file_labels(paths: Iterable[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    parts = {path: Path(path).parts for path in paths}

    def label(own: tuple[str, ...]) -> str:
        others = [each for each in parts.values() if each != own]
        depth = next(n for n in count(1) if all(each[-n:] != own[-n:] for each in others))
        return str(Path(*own[-depth:]))

    return {path: label(own) for path, own in parts.items()}


def with_control(given: dict[str, str], config: Config, control: str) -> dict[str, str]:
    """The settings of a multimodal cell's control."""
    if control == "text_only" or config.images is None:
        return given | {"fusion": "none"}
    return given | {"features": format_features(control, parse_features(config.images.features)[1])}
