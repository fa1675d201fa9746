"""From a space to its cells: canonical, without duplicates, and each with its id or its lack."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from grid.space import Space
from mmt.config import Config
from mmt.errors import InputError
from mmt.resolve import fusion_keys, resolve
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity, identify
from mmt.trial.results_folder import Store, TrialFolder
from mmt.vision.sources import format_features, parse_features

BARE = ("pair", "backbone", "size", "fusion", "features", "objective")  # values that need no key
Key = frozenset[tuple[str, Any]]


def system_key(config: Config) -> Key:
    """What the seeds of one system share."""
    return frozenset(item for item in config.flat().items() if item[0] != "seed")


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
        if result := self.folder.read("result"):
            return result["status"]
        return "failed" if self.folder.read("failure") else "pending"


class Plan:
    def __init__(
        self, space: Space, overrides: dict[str, list[str]], data: DataFolder, store: Store
    ) -> None:
        self.space, self.data, self.store = space, data, store
        settings = list(space.settings(overrides))
        declared = [overrides, space.fixed, *space.products]
        fusions = {fusion for axes in declared for fusion in axes.get("fusion", [])}
        try:
            self._known = set().union(*map(fusion_keys, fusions))
            self._resolved = self._distinct(settings)
            for named in space.comparisons.values():
                for side in (named.a, named.b):
                    self.resolve(settings[0] | side)
        except InputError as error:
            raise InputError(f"In the space {space.name}: {error}") from None

    def resolve(self, given: dict[str, str]) -> Config:
        return resolve(given, self._known)

    def _distinct(self, settings: list[dict[str, str]]) -> list[tuple[dict[str, str], Config]]:
        cells: dict[Any, tuple[dict[str, str], Config]] = {}
        for given in settings:
            config = self.resolve(given)
            controls = ((each, self.resolve(each)) for each in self._controls(given, config))
            for cell in [(given, config), *controls]:
                cells.setdefault(tuple(cell[1].flat().items()), cell)
        return list(cells.values())

    def _controls(self, given: dict[str, str], config: Config) -> Iterator[dict[str, str]]:
        if config.images is not None:
            yield from (with_control(given, config, control) for control in self.space.controls)

    @cached_property
    def varying(self) -> list[str]:
        """The keys that the space sets and that differ among its cells."""
        flats = [config.flat() for _, config in self._resolved]
        keys = dict.fromkeys([*BARE, *(key for given, _ in self._resolved for key in given)])
        return [k for k in keys if k != "seed" and len({f[k] for f in flats if k in f}) > 1]

    def _system_name(self, config: Config) -> str:
        flat = config.flat()
        flat["fusion"] = "text-only" if flat["fusion"] == "none" else Path(flat["fusion"]).name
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


def with_control(given: dict[str, str], config: Config, control: str) -> dict[str, str]:
    """The settings of a multimodal cell's control."""
    if control == "text_only" or config.images is None:
        return given | {"fusion": "none"}
    return given | {"features": format_features(control, parse_features(config.images.features)[1])}
