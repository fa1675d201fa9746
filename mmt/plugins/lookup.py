"""Finds the class that a setting such as `fusion` or `backbone` names.

Such a setting is called a key. The backbone is the translator, and the fusion is the part that
brings the image into it. A key's value is the name of a class that ships with this package, or it
names a *plug-in*, which is a user's own class: `FILE.py`, `FILE.py:Class` or
`package.module:Class`.

The result is a `Component`. It holds the class, the code that was read, and an identity. That is a
hash of the code, which enters the id of each trial (training run), so that edited code never reuses
old results.
"""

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

# The plug-ins' code that has been read so far. Lookups that share this dict see the same code,
# whatever the user edits meanwhile. It has these entries:
#   a file's path        the file's text
#   `imports_key(path)`  the files of the user's own modules that the file imports
#   a package's name     the package's files
#   "KEY=VALUE"          a stand-in component, for a report on a plug-in whose code is not at hand
#   ONLY_STAND_INS       if present, no code may be run
Sources = dict[str, Any]
ONLY_STAND_INS = "="
PLUG_IN_KEYS = ("backbone", "fusion", "objective", "reward")


def split_name(value: str) -> tuple[str, str]:
    """Split a plug-in's name into its file or module, and its class, which may be empty.

    For a shipped name, the first part is empty.
    """
    value = value.strip()
    if value.endswith(".py"):
        return value, ""
    location, _, member = value.rpartition(":")
    return location.strip(), member.strip()


def imports_key(file: Path) -> str:
    """Return the key under which `Sources` has the user's own modules that a file imports."""
    return f"imports of {file}"


def names_plug_in(value: str) -> bool:
    """Say whether a key's value names a user's file or package."""
    location, _ = split_name(value)
    return bool(location) and not names_hub_model(value)


def names_hub_model(value: str) -> bool:
    """Say whether a key's value is `hf:NAME`, a pretrained model from Hugging Face."""
    return value.strip().lower().startswith("hf:")


def names_file(value: str) -> bool:
    """Say whether a key's value names a Python file, with or without a class in it."""
    location, _ = split_name(value)
    return location.endswith(".py")


@dataclass(frozen=True)
class Lookup(Generic[Kind]):
    """Finds the classes for one key. Each kind of component, such as fusions, has one `Lookup`."""

    key: str
    base: Any  # the class that a plug-in extends
    shipped: Mapping[str, type[Kind]]  # our own classes, by name
    from_hub: Callable[[str], Component[Kind]] | None = None  # finds a value `hf:NAME`
    # For values of the form `PREFIX:TEXT`: by prefix, a function that makes a class from the text.
    made: Mapping[str, Callable[[str], type[Kind]]] = field(default_factory=dict)

    def find(self, value: str, sources: Sources | None = None) -> Component[Kind]:
        """Return the component that `value` names. Any code that is read is added to `sources`.

        A shipped name is tried first, then `hf:NAME`, then a prefix in `made`, and last a file or a
        package. Where `sources` has a stand-in for one of the last three, the stand-in is returned
        and no code runs. That lets a report be rebuilt from the record of a launch (a run of
        `mmt-grid`).
        """
        if sources is None:
            sources = {}
        name = value.strip()
        if name.lower() in self.shipped:
            return Component(name.lower(), self.shipped[name.lower()], name.lower())
        if self.from_hub and names_hub_model(value):
            return self.from_hub(value)

        location, member = split_name(value)
        prefix, _, argument = name.partition(":")
        make_class = self.made.get(prefix.lower())
        if not location and make_class is None:
            raise unknown(self.key, name, [*self.shipped, *self.made])

        stand_in = sources.get(f"{self.key}={value}")
        if stand_in:
            return stand_in
        if ONLY_STAND_INS in sources:
            raise InputError(f"The launch's record does not describe the {self.key} {value}.")

        if make_class is not None:
            kind: Any = make_class(argument.strip())
            return Component(name, kind, kind.identity, member=kind.__name__)
        if names_file(value):
            return self._in_file(location, member, sources)
        return self._in_package(location, member, sources)

    def of(self, config: Config) -> Component[Kind]:
        """Return a config's component for this key, as it was found when the config was made.

        A new lookup could read files that the user has edited since. So the value is looked up only
        if the config holds no component for it.
        """
        value = getattr(config.system, self.key)
        component = config.components.get(self.key)
        if component and component.name == value:
            return component
        return self.find(value)

    def _in_file(self, location: str, member: str, sources: Sources) -> Component[Kind]:
        """Load a plug-in from the Python file `location`. `member` names its class, or is empty."""
        path = Path(location).expanduser().resolve()
        name = f"{path}:{member}" if member else str(path)
        if str(path) not in sources:
            sources[str(path)] = read_text(path)
        source = sources[str(path)]

        if imports_key(path) not in sources:
            # Run the file before looking for its imports, since it may add to Python's path.
            run_file(path, source)
            sources[imports_key(path)] = own_imports([source])
        imports = sources[imports_key(path)]

        module = run_file(path, source, imports)
        member, plug_in_class = self._choose_class(module, member, str(path))
        identity = digest([source, plug_in_class.__name__, *sorted(imports.values())])
        return Component(
            name, plug_in_class, identity, source=source, files=imports or None, member=member
        )

    def _in_package(self, location: str, member: str, sources: Sources) -> Component[Kind]:
        """Load the class `member` from the importable module `location`."""
        name = f"{location}:{member}"
        package = location.partition(".")[0]
        files = sources.get(package)
        if not files:
            files = installed_files(package)
            files |= own_imports(files.values(), without=package)
        if not files:
            raise InputError(
                f"Cannot import '{location}': Python finds no source files of '{package}'. Install "
                "the package, or name a file that ends in .py."
            )
        sources[package] = files

        module = run_package(location, files)
        member, plug_in_class = self._choose_class(module, member, location)
        identity = digest([sorted(files.values()), plug_in_class.__name__])
        return Component(name, plug_in_class, identity, files=files, member=member)

    def _choose_class(
        self, module: types.ModuleType, member: str, location: str
    ) -> tuple[str, Any]:
        """Return the plug-in's name and class: `member`, or else the only one in the module.

        Refuse a module in which that class is missing or ambiguous, or has `options` of a wrong
        type.
        """
        classes = self._users_classes(module)
        if not classes:
            base_package = self.base.__module__.removesuffix(".base")
            raise InputError(
                f"{location} defines no subclass of {base_package}.{self.base.__name__}."
            )
        if not member and len(classes) > 1:
            raise InputError(
                f"{location} defines {', '.join(classes)}. Name one, as {location}:Class."
            )
        if member and member not in classes:
            raise unknown(f"class in {location}:", member, classes)

        member = member or next(iter(classes))
        options = getattr(classes[member], "options", Options)
        if not (inspect.isclass(options) and issubclass(options, Options)):
            raise InputError(
                f"{location}: {member}.options must be a subclass of mmt.config.Options."
            )
        return member, classes[member]

    def _users_classes(self, module: types.ModuleType) -> dict[str, Any]:
        """Return the module's subclasses of `base` by name, except any that it imports from us."""
        classes = {}
        for name, value in vars(module).items():
            is_subclass = inspect.isclass(value) and issubclass(value, self.base)
            if is_subclass and not value.__module__.startswith("mmt."):
                classes[name] = value
        return classes
