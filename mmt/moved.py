"""Where each released module and name is now, and the import hook that keeps the old ones working.

The project itself uses only the new paths, and mypy holds it to that.
"""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type)
MODULES = {
    "grid.attribution": "grid.analysis.attribution",
    "grid.background": "grid.launch.background",
    "grid.contrasts": "grid.analysis.contrasts",
    "grid.figures": "grid.report.figures",
    "grid.launch": "grid.launch.scheduler",
    "grid.mirror": "grid.tracking",
    "grid.offline": "grid.launch.offline",
    "grid.progress": "grid.launch.progress",
    "grid.published": "grid.report.published",
    "grid.report": "grid.report.html",
    "grid.resources": "grid.launch.resources",
    "grid.summary": "grid.report.tables",
    "grid.systems": "grid.analysis.seed_groups",
    "grid.tabulation": "grid.report.formats",
    "grid.worker": "grid.launch.worker",
    "mmt.assembly": "mmt.trial.build",
    "mmt.checking": "mmt.trial.check",
    "mmt.checkpoints": "mmt.training.checkpoints",
    "mmt.commands": "mmt.cli.commands",
    "mmt.commands.check": "mmt.cli.commands.check",
    "mmt.commands.compare": "mmt.cli.commands.compare",
    "mmt.commands.contrast": "mmt.cli.commands.contrast",
    "mmt.commands.features": "mmt.cli.commands.features",
    "mmt.commands.pictures": "mmt.cli.images",
    "mmt.commands.score": "mmt.cli.commands.score",
    "mmt.commands.shared": "mmt.cli.options",
    "mmt.commands.train": "mmt.cli.commands.train",
    "mmt.commands.translate": "mmt.cli.commands.translate",
    "mmt.console": "mmt.support.console",
    "mmt.demo": "mmt.trial.demo",
    "mmt.evaluation.colors": "mmt.scoring.colors",
    "mmt.evaluation.final": "mmt.evaluation.evaluate",
    "mmt.evaluation.metrics": "mmt.scoring.metrics",
    "mmt.evaluation.outputs": "mmt.scoring.outputs",
    "mmt.evaluation.significance": "mmt.scoring.significance",
    "mmt.files": "mmt.support.files",
    "mmt.folder": "mmt.trial.data_folder",
    "mmt.identity": "mmt.trial.identity",
    "mmt.journal": "mmt.trial.journal",
    "mmt.locks": "mmt.support.locks",
    "mmt.mixture": "mmt.model.mixture",
    "mmt.model": "mmt.model.network",
    "mmt.objectives.rewards": "mmt.scoring.rewards",
    "mmt.plain_yaml": "mmt.data.plain_yaml",
    "mmt.pretrained": "mmt.support.hub",
    "mmt.provenance": "mmt.trial.provenance",
    "mmt.randomness": "mmt.support.randomness",
    "mmt.search": "mmt.model.search",
    "mmt.settings": "mmt.resolve",
    "mmt.store": "mmt.trial.results_folder",
    "mmt.training": "mmt.training.trainer",
    "mmt.translator": "mmt.translation.translator",
    "mmt.trial": "mmt.trial.run",
}
NAMES = {  # those that left their module, or were renamed
    "grid.attribution": {"REGULARISERS": "grid.analysis.ideas"},
    "grid.contrasts": {"METRICS": "grid.analysis.measurements:RECORDED"},
    "grid.plan": {"BARE": "grid.naming"},
    "grid.resources": {"CARD_SHARES": "mmt.backbones.base", "SLOW_FUSIONS": "mmt.retired"},
    "grid.systems": {"STATISTICS": "mmt.retired", "System": "grid.analysis.seed_groups:SeedGroup"},
    "mmt.assembly": {"mirror": "mmt.retired"},
    "mmt.checkpoints": {"FORMAT": "mmt.support.weights"},
    "mmt.config": {"Reinforcement": "mmt.objectives.a2c"},
    "mmt.data.batching": {"RESIDENT_BYTES": "mmt.data.placing:EXACT_BYTES"},
    "mmt.data.corpus": dict.fromkeys(("Files", "INFIX", "TEXT_FOLDER"), "mmt.data.layout")
    | {"SPLIT_NAME": "mmt.data.split_names"},
    "mmt.evaluation.audit": {"can_audit": "mmt.retired", "wrong_images": "mmt.retired"},
    "mmt.evaluation.outputs": dict.fromkeys(("HAN", "KANA"), "mmt.data.tokenizing"),
    "mmt.evaluation.significance": {"MAX_SEEDS": "mmt.scoring.advice"},
    "mmt.fusions.lookup": {"Found": "mmt.config:Component"},
    "mmt.identity": {"RETRIEVER_REVISION": "mmt.retrieval.building", "retriever_id": "mmt.retired"},
    "mmt.model": {"Critic": "mmt.objectives.critic"},
    "mmt.settings": {"SHARED": "mmt.retired", "fusion_keys": "mmt.retired"},
    "mmt.trial": {"make_trainer": "mmt.trial.build"},
    "mmt.vision.layouts": {"Wanted": "mmt.vision.layouts:FeatureQuery"},
}
ARGUMENTS = {  # of constructors, by class
    "Config": {"reinforcement": "objective"},
    "Learner": {"critic": "helpers"},
    "Lstm": {"critic": "headless"},
    "Transformer": {"critic": "headless"},
}


class _ReleasedModule(ModuleType):
    """Reads and writes each released name at its new home."""

    def _home(self, name: str) -> tuple[ModuleType, str] | None:
        if place := NAMES.get(self.__name__, {}).get(name):
            module, _, new_name = place.partition(":")
            return import_module(module), new_name or name
        if self.__name__ not in MODULES or name.startswith("__"):
            return None
        if "__file__" in vars(self) and find_spec(f"{self.__name__}.{name}"):
            return None  # the module has become a package, and this is a part of it
        return import_module(MODULES[self.__name__]), name

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if home := self._home(name):
            return getattr(*home)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        home = None if isinstance(value, ModuleType) else self._home(name)
        setattr(*home, value) if home else super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        home = self._home(name)
        delattr(*home) if home else super().__delattr__(name)

    def __dir__(self) -> list[str]:
        moved = vars(import_module(MODULES.get(self.__name__, self.__name__)))
        return sorted({*vars(self), *moved, *NAMES.get(self.__name__, {})})

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ReleasedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in MODULES and name not in NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # no file has this name any more
            is_package = any(each.startswith(f"{name}.") for each in MODULES)
            return ModuleSpec(name, _Loader(name, ""), is_package=is_package)
        spec.loader = _Loader(name, spec.origin)
        return spec


def keep_released_imports() -> None:
    sys.meta_path.insert(0, _Finder())


def released_arguments(kind: Kind) -> Kind:
    """A class decorator: its constructor also takes keywords under their released names."""
    initialize: Callable[..., None] = kind.__init__  # type: ignore[misc]

    @wraps(initialize)
    def renaming(self: Any, *arguments: Any, **keywords: Any) -> None:
        renamed = ARGUMENTS[kind.__name__]
        initialize(self, *arguments, **{renamed.get(k, k): v for k, v in keywords.items()})

    kind.__init__ = renaming  # type: ignore[misc]
    return kind
