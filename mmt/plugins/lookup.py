"""From a key's value to a class: one of ours, `FILE.py[:Class]` or `package.module:Class`."""

import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from mmt.config import Component, Config, Kind, Options
from mmt.data.text import read_text
from mmt.errors import InputError, unknown
from mmt.plugins.code import installed_files, own_imports, run_file, run_package
from mmt.support.files import digest

# The code read so far: a file's text under its path, and a package's files under its name.
# Lookups that share one see the same code, whatever is edited meanwhile. Under `key=value`
# stands a ready component, for a report on a plug-in whose code is not at hand.
Sources = dict[str, Any]
ONLY_STAND_INS = "="  # among the sources, it forbids running any code
PLUG_IN_KEYS = ("backbone", "fusion", "objective", "reward")


def split_name(value: str) -> tuple[str, str]:
    """A plug-in's file or module, and its class if one is named. Ours have no such place."""
    value = value.strip()
    if value.endswith(".py"):
        return value, ""
    place, _, member = value.rpartition(":")
    return place.strip(), member.strip()


def imports_key(file: Path) -> str:
    """Where `Sources` has the user's own modules that a file imports."""
    return f"imports of {file}"


def names_plug_in(value: str) -> bool:
    return bool(split_name(value)[0]) and not names_hub_model(value)


def names_hub_model(value: str) -> bool:
    return value.strip().lower().startswith("hf:")


def names_file(value: str) -> bool:
    return split_name(value)[0].endswith(".py")


@dataclass(frozen=True)
class Lookup(Generic[Kind]):
    key: str
    base: Any  # the class that a plug-in extends
    shipped: Mapping[str, type[Kind]]
    from_hub: Callable[[str], Component[Kind]] | None = None  # for `hf:NAME`
    made: Mapping[str, Callable[[str], type[Kind]]] = field(default_factory=dict)  # `NAME:TEXT`

    def find(self, value: str, sources: Sources | None = None) -> Component[Kind]:
        if (name := value.strip().lower()) in self.shipped:
            return Component(name, self.shipped[name], name)
        if self.from_hub and names_hub_model(value):
            return self.from_hub(value)
        sources, (place, member) = {} if sources is None else sources, split_name(value)
        prefix, _, argument = value.strip().partition(":")
        if not place and prefix.lower() not in self.made:
            raise unknown(self.key, value.strip(), [*self.shipped, *self.made])
        if stand_in := sources.get(f"{self.key}={value}"):
            return stand_in
        if ONLY_STAND_INS in sources:
            raise InputError(f"The launch's record does not describe the {self.key} {value}.")
        if prefix.lower() in self.made:
            kind: Any = self.made[prefix.lower()](argument.strip())
            return Component(value.strip(), kind, kind.identity, member=kind.__name__)
        find = self._in_file if names_file(value) else self._in_package
        return find(place, member, sources)

    def of(self, config: Config) -> Component[Kind]:
        """The one that was found when the config was made."""
        value, found = getattr(config.system, self.key), config.components.get(self.key)
        return found if found and found.name == value else self.find(value)

    def _in_file(self, place: str, member: str, sources: Sources) -> Component[Kind]:
        path = Path(place).expanduser().resolve()
        if str(path) not in sources:
            sources[str(path)] = read_text(path)
        source, name = sources[str(path)], f"{path}:{member}" if member else str(path)
        if imports_key(path) not in sources:
            run_file(path, source)  # first, since it may add to Python's path
            sources[imports_key(path)] = own_imports([source])
        imports = sources[imports_key(path)]
        member, kind = self._choose(run_file(path, source, imports), member, str(path))
        identity = digest([source, kind.__name__, *sorted(imports.values())])
        return Component(name, kind, identity, source, imports or None, member)

    def _in_package(self, place: str, member: str, sources: Sources) -> Component[Kind]:
        package = place.partition(".")[0]
        if not (files := sources.get(package)):
            files = installed_files(package)
            files |= own_imports(files.values(), without=package)
        if not files:
            raise InputError(
                f"Cannot import '{place}': Python finds no source files of '{package}'. Install "
                "the package, or name a file that ends in .py."
            )
        sources[package], name = files, f"{place}:{member}"
        member, kind = self._choose(run_package(place, files), member, place)
        identity = digest([sorted(files.values()), kind.__name__])
        return Component(name, kind, identity, files=files, member=member)

    def _choose(self, module: types.ModuleType, member: str, place: str) -> tuple[str, Any]:
        classes: dict[str, Any] = {
            name: value
            for name, value in vars(module).items()
            if inspect.isclass(value) and issubclass(value, self.base)
            if not value.__module__.startswith("mmt.")
        }
        if not classes:
            base = f"{self.base.__module__.removesuffix('.base')}.{self.base.__name__}"
            raise InputError(f"{place} defines no subclass of {base}.")
        if not member and len(classes) > 1:
            raise InputError(f"{place} defines {', '.join(classes)}. Name one, as {place}:Class.")
        if member and member not in classes:
            raise unknown(f"class in {place}:", member, classes)
        member = member or next(iter(classes))
        options = getattr(classes[member], "options", Options)
        if not (inspect.isclass(options) and issubclass(options, Options)):
            raise InputError(f"{place}: {member}.options must be a subclass of mmt.config.Options.")
        return member, classes[member]
