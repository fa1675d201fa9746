"""Reading a plug-in's code once, and running the very text that was read."""

import importlib
import linecache
import sys
import types
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mmt.data.text import read_text
from mmt.errors import InputError
from mmt.support.files import cache_folder, digest, made_once
from mmt.support.locks import locked

Files = dict[str, str]  # each file's text, under its path from the folder that holds the package
_imported: dict[str, Files] = {}  # by package, the files that an ordinary import ran


@cache
def run_file(path: Path, source: str) -> types.ModuleType:
    module = types.ModuleType(f"user_fusion_{digest(source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Tracebacks quote this text, even once the file has changed.
    linecache.cache[str(path)] = len(source), None, source.splitlines(keepends=True), str(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} fails to load: {type(error).__name__}: {error}") from None
    return module


def installed_files(package: str) -> Files:
    """The Python files of a top-level package or module. Empty if Python cannot find it."""
    if module := sys.modules.get(package):
        folders, origin = getattr(module, "__path__", None), getattr(module, "__file__", None)
    else:
        spec = find_spec(package) if package.isidentifier() else None
        folders, origin = spec and spec.submodule_search_locations, spec and spec.origin
    if not folders:
        is_source = origin and origin.endswith(".py")
        return {f"{package}.py": read_text(Path(str(origin)))} if is_source else {}
    return {
        f"{package}/{name}": text
        for folder in folders
        for name, text in read_files(Path(folder)).items()
    }


def read_files(folder: Path) -> Files:
    paths = sorted(folder.rglob("*.py"))
    return {path.relative_to(folder).as_posix(): read_text(path) for path in paths}


def write_files(folder: Path, files: Files) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def run_package(module: str, files: Files) -> types.ModuleType:
    """An ordinary import where that would run `files`, and otherwise one from a copy of them."""
    package = module.partition(".")[0]
    try:
        if package not in _imported and installed_files(package) == files:
            found = importlib.import_module(module)
            _imported[package] = files
            return found
        if _imported.get(package) == files:
            return importlib.import_module(module)
        return _run_copy(module, tuple(files.items()))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import '{module}': {type(error).__name__}: {error}") from None


@cache
def _run_copy(module: str, files: tuple[tuple[str, str], ...]) -> types.ModuleType:
    package, folder = module.partition(".")[0], cache_folder() / "plug-ins" / digest(files)
    with locked(folder.with_suffix(".lock")):
        made_once(folder, lambda temporary: write_files(temporary, dict(files)))
    if source := dict(files).get(f"{module}.py"):  # not as `__main__`, which would rerun a script
        return run_file(folder / f"{module}.py", source)

    def take_out() -> dict[str, types.ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == package]
        return {name: sys.modules.pop(name) for name in names}

    is_installed, displaced = bool(installed_files(package)), take_out()
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(module)
    finally:
        sys.path.remove(str(folder))
        if is_installed:  # the caller's own imports must still find their version
            take_out()
            sys.modules.update(displaced)
