"""Reading a plug-in's code once, and running the very text that was read."""

import ast
import builtins
import importlib
import linecache
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmt.data.text import read_text
from mmt.errors import InputError
from mmt.plugins.opened import FILE_MODULE, OUR_PACKAGES, SITES, forget_changed_files, watch
from mmt.support.files import cache_folder, digest, made_once
from mmt.support.locks import locked

Files = dict[str, str]  # each file's text, under its path from the folder that holds the package
FrozenFiles = tuple[tuple[str, str], ...]
_modules: dict[Path, dict[tuple[str, FrozenFiles], types.ModuleType]] = {}  # each file's, once run
_imported: dict[str, Files] = {}  # by package, the files that an ordinary import ran


def run_file(path: Path, source: str, imports: Files | None = None) -> types.ModuleType:
    """Run a file's text. Its imports of the modules in `imports` run those texts."""
    watch()
    if forget_changed_files(str(path)):  # its module may hold what it read from them
        _modules.pop(path, None)
    is_ordinary = not imports or _is_installed(imports)
    copied = () if is_ordinary else tuple((imports or {}).items())
    versions = _modules.setdefault(path, {})
    if (source, copied) not in versions:
        versions[source, copied] = _run_file(path, source, copied)
    return versions[source, copied]


def _run_file(path: Path, source: str, imports: FrozenFiles) -> types.ModuleType:
    module = types.ModuleType(FILE_MODULE + digest([source, *imports] if imports else source))
    module.__file__ = str(path)
    if imports:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _copy_of(imports).import_}
    sys.modules[module.__name__] = module
    # Tracebacks quote this text, even once the file has changed.
    linecache.cache[str(path)] = len(source), None, source.splitlines(keepends=True), str(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} fails to load: {type(error).__name__}: {error}") from None
    return module


def _location(package: str) -> tuple[list[str], str | None]:
    """The folders of a top-level package, and its file or that of a module."""
    if module := sys.modules.get(package):
        return list(getattr(module, "__path__", [])), getattr(module, "__file__", None)
    spec = find_spec(package) if package.isidentifier() else None
    return (list(spec.submodule_search_locations or []), spec.origin) if spec else ([], None)


def installed_files(package: str) -> Files:
    """The Python files of a top-level package or module. Empty if Python cannot find it."""
    folders, origin = _location(package)
    if not folders:
        is_source = origin and origin.endswith(".py")
        return {f"{package}.py": read_text(Path(str(origin)))} if is_source else {}
    return {
        f"{package}/{name}": text
        for folder in folders
        for name, text in read_files(Path(folder)).items()
    }


def own_imports(texts: Iterable[str], without: str = "") -> Files:
    """The files of the user's own modules that these texts import, directly or through others.

    Those are all but Python's, ours, installed libraries and the package `without`.
    """
    found: Files = {}
    waiting, seen = list(texts), {without, *OUR_PACKAGES, *sys.stdlib_module_names}
    while waiting:
        for package in sorted(_imported_packages(waiting.pop()) - seen):
            seen.add(package)
            files = {} if _is_library(package) else installed_files(package)
            found |= files
            waiting += files.values()
    return found


def _imported_packages(text: str) -> set[str]:
    names = []
    with suppress(SyntaxError):  # running it will tell
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _is_library(package: str) -> bool:
    folders, origin = _location(package)
    place = Path(origin or next(iter(folders), ""))
    is_in_a_site = SITES.intersection(place.parts)
    return bool(is_in_a_site) or place.is_relative_to(sysconfig.get_path("purelib"))


def by_package(files: Files) -> dict[str, Files]:
    packages: dict[str, Files] = {}
    for name, text in files.items():
        packages.setdefault(name.partition("/")[0].removesuffix(".py"), {})[name] = text
    return packages


def read_files(folder: Path) -> Files:
    paths = sorted(folder.rglob("*.py"))
    return {path.relative_to(folder).as_posix(): read_text(path) for path in paths}


def write_files(folder: Path, files: Files) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def run_package(module: str, files: Files) -> types.ModuleType:
    """An ordinary import where that would run `files`, and otherwise one from a copy of them."""
    watch(module.partition(".")[0])
    try:
        if _is_installed(files):
            return importlib.import_module(module)
        return _run_copy(module, tuple(files.items()))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        for package in by_package(files).keys() - sys.modules.keys():
            _imported.pop(package, None)
        raise InputError(f"Cannot import '{module}': {type(error).__name__}: {error}") from None


def _is_installed(files: Files) -> bool:
    """Whether ordinary imports run these very files."""
    for package, its_files in by_package(files).items():
        if package not in _imported and installed_files(package) == its_files:
            _imported[package] = its_files
        if _imported.get(package) != its_files:
            return False
    return True


@cache
def _run_copy(module: str, files: FrozenFiles) -> types.ModuleType:
    copy, others = _copy_of(files), dict(files)
    if source := others.pop(f"{module}.py", None):  # not as `__main__`, which would rerun a script
        return run_file(copy.folder / f"{module}.py", source, others)
    absent = {package for package in copy.packages if not installed_files(package)}
    with copy.in_place():
        found = importlib.import_module(module)
    # Its functions may import more later. The caller's own imports must still find their version.
    sys.modules.update({n: m for n, m in copy.modules.items() if n.partition(".")[0] in absent})
    return found


class _Copy:
    """Packages that run from a copy of their files, whatever else has their names."""

    def __init__(self, files: FrozenFiles) -> None:
        self.files, self.packages = dict(files), by_package(dict(files)).keys()
        self.folder = cache_folder() / "plug-ins" / digest(files)
        self.modules: dict[str, types.ModuleType] = {}
        with locked(self.folder.with_suffix(".lock")):
            made_once(self.folder, lambda temporary: write_files(temporary, self.files))

    def import_(self, name: str, *more: Any, **options: Any) -> types.ModuleType:
        """For the `import` statements of one file, which may have added to the path by now."""
        is_copied = name.partition(".")[0] in self.packages and not _is_installed(self.files)
        with self.in_place() if is_copied else nullcontext():
            return __import__(name, *more, **options)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        displaced = self._take_out()
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.modules = self._take_out()
            sys.modules.update(displaced)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.folder)]) if name in self.packages else None

    def _take_out(self) -> dict[str, types.ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in self.packages]
        return {name: sys.modules.pop(name) for name in names}


_copy_of = cache(_Copy)
