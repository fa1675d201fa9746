"""From a value of the `fusion` key to a class: ours, `FILE.py[:Class]` or `module:Class`."""

import importlib
import inspect
import sys
import types
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mmt.data.text import read_text
from mmt.errors import InputError, unknown
from mmt.fusions import FUSIONS, Fusion
from mmt.support.files import digest


@dataclass(frozen=True)
class Found:
    name: str  # canonical, with any path absolute
    kind: type[Fusion]
    identity: str  # what stands for it in a trial's id: never a path
    source: str | None = None  # of a user's single file


def find_fusion(value: str) -> Found:
    value = value.strip()
    if value.lower() in FUSIONS:
        return Found(value.lower(), FUSIONS[value.lower()], value.lower())
    place, _, class_name = value.rpartition(":")
    if value.endswith(".py"):
        place, class_name = value, ""
    if place.endswith(".py"):
        path = Path(place).expanduser().resolve()
        return _from_file(path, read_text(path), class_name)
    if place:
        return _from_package(place, class_name)
    raise unknown("fusion", value, FUSIONS)


@cache
def _from_file(path: Path, source: str, class_name: str) -> Found:
    # Running the very text that is hashed leaves no room for a stale import.
    module = types.ModuleType(f"user_fusion_{digest(source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{path} fails to load: {type(error).__name__}: {error}") from None
    kind = _choose(module, class_name, str(path))
    name = f"{path}:{class_name}" if class_name else str(path)
    return Found(name, kind, digest([source, kind.__name__]), source)


@cache
def _from_package(place: str, class_name: str) -> Found:
    try:
        module = importlib.import_module(place)
    except Exception as error:
        raise InputError(f"Cannot import '{place}': {type(error).__name__}: {error}") from None
    kind = _choose(module, class_name, place)
    top = sys.modules[place.partition(".")[0]]
    files = [file for folder in getattr(top, "__path__", []) for file in Path(folder).rglob("*.py")]
    sources = sorted(read_text(file) for file in files or [Path(inspect.getfile(module))])
    return Found(f"{place}:{class_name}", kind, digest([sources, kind.__name__]))


def _choose(module: types.ModuleType, class_name: str, place: str) -> type[Fusion]:
    classes = {
        name: value
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Fusion)
        if not value.__module__.startswith("mmt.")
    }
    if not classes:
        raise InputError(f"{place} defines no subclass of mmt.fusions.Fusion.")
    if not class_name and len(classes) > 1:
        raise InputError(f"{place} defines {', '.join(classes)}. Name one, as {place}:Class.")
    if class_name and class_name not in classes:
        raise unknown(f"class in {place}:", class_name, classes)
    return classes[class_name or next(iter(classes))]
