"""Reads a plug-in's code once, and runs the very text that was read.

A plug-in is a user's own class, in a Python file or a package. `lookup` loads it through here. Its
text is hashed into the id of each trial (training run), and is saved with the model. So that text
must be what runs, even if the user edits the files during an experiment, or has another version
installed when the model is loaded.

Where an ordinary import would run the same text, that import is used. Otherwise the text is written
to the cache, and imported from that *copy*.
"""

import ast
import builtins
import importlib
import linecache
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from mmt.data.text import read_text
from mmt.errors import InputError
from mmt.plugins.opened import FILE_MODULE, OUR_PACKAGES, SITES, forget_changed_files, watch
from mmt.support.files import cache_folder, digest, made_once
from mmt.support.locks import locked

Files = dict[str, str]  # each file's text, under its path from the folder that holds the package
FrozenFiles = tuple[tuple[str, str], ...]  # the same, in a form that can be a dict's key

# For each file that has been run, its modules, by its text and the copied files that it imports.
_modules: dict[Path, dict[tuple[str, FrozenFiles], types.ModuleType]] = {}
# By package, the files that an ordinary import has run. Python will not run that package again.
_imported: dict[str, Files] = {}


# Reading code


class _Location(NamedTuple):
    """Where Python finds a top-level package or module."""

    folders: list[str]  # of a package; a plain module has none
    file: str | None  # a module's file, or a package's `__init__.py`


def _locate(package: str) -> _Location:
    """Find a top-level package or module, without running it."""
    module = sys.modules.get(package)
    if module:
        return _Location(list(getattr(module, "__path__", [])), getattr(module, "__file__", None))
    spec = find_spec(package) if package.isidentifier() else None
    if spec is None:
        return _Location([], None)
    return _Location(list(spec.submodule_search_locations or []), spec.origin)


def installed_files(package: str) -> Files:
    """Read the Python files that an ordinary import of a top-level package or module would find.

    The result is empty if Python does not find it.
    """
    folders, file = _locate(package)
    if not folders and file and file.endswith(".py"):
        return {f"{package}.py": read_text(Path(file))}

    files = {}
    for folder in folders:
        for name, text in read_files(Path(folder)).items():
            files[f"{package}/{name}"] = text
    return files


def own_imports(texts: Iterable[str], without: str = "") -> Files:
    """Read the user's own modules that these texts import, directly or through one another.

    Those modules can change a result as the plug-in itself can, so they count as part of its code.
    Python's modules, ours, installed libraries, and the package `without` are left out.
    """
    own_files: Files = {}
    waiting = list(texts)
    seen = {without, *OUR_PACKAGES, *sys.stdlib_module_names}
    while waiting:
        new_packages = _imported_packages(waiting.pop()) - seen
        seen |= new_packages
        for package in sorted(new_packages):
            if not _is_library(package):
                files = installed_files(package)
                own_files |= files
                waiting += files.values()
    return own_files


def _imported_packages(text: str) -> set[str]:
    """Return the top-level packages that a text imports by absolute names, in functions too."""
    try:
        tree = ast.parse(text)
    except SyntaxError:  # Running the text will report it.
        return set()

    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {_top_package(module) for module in modules}


def _top_package(module: str) -> str:
    """Return the first part of a dotted name."""
    return module.partition(".")[0]


def _is_library(package: str) -> bool:
    """Say whether a package is an installed library, and so not the user's own code."""
    folders, file = _locate(package)
    first_folder = folders[0] if folders else ""
    path = Path(file or first_folder)
    is_in_site_packages = bool(SITES.intersection(path.parts))
    return is_in_site_packages or path.is_relative_to(sysconfig.get_path("purelib"))


def by_package(files: Files) -> dict[str, Files]:
    """Group files by the top-level package or module that they belong to."""
    packages: dict[str, Files] = {}
    for name, text in files.items():
        package = name.partition("/")[0].removesuffix(".py")
        packages.setdefault(package, {})[name] = text
    return packages


def read_files(folder: Path) -> Files:
    """Read every Python file below a folder.

    A saved model's plug-in is read back like this, from where `write_files` put it.
    """
    files = {}
    for path in sorted(folder.rglob("*.py")):
        files[path.relative_to(folder).as_posix()] = read_text(path)
    return files


def write_files(folder: Path, files: Files) -> None:
    """Write the files below a folder, as bytes, so that no line end is translated.

    The text must come back exactly as it was, since its hash identifies the plug-in.
    """
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


# Running code


def run_file(path: Path, source: str, imports: Files | None = None) -> types.ModuleType:
    """Run `source` as the file at `path`, and return its module.

    Where the source imports one of the modules in `imports`, the text given there is what runs. The
    same text is run only once in a process, unless a data file that it read has changed since.
    """
    watch()
    # A module may hold what it has read from other files, so it is stale if those have changed.
    if forget_changed_files(str(path)):
        _modules.pop(path, None)

    copied: FrozenFiles = ()
    if imports and not _is_installed(imports):
        copied = tuple(imports.items())
    versions = _modules.setdefault(path, {})
    if (source, copied) not in versions:
        versions[source, copied] = _execute(path, source, copied)
    return versions[source, copied]


def _execute(path: Path, source: str, copied_files: FrozenFiles) -> types.ModuleType:
    """Run a text in a new module, whose imports of the `copied` files go to a copy of them."""
    version = digest([source, *copied_files] if copied_files else source)
    module = types.ModuleType(FILE_MODULE + version)
    module.__file__ = str(path)
    if copied_files:
        # Python looks `__import__` up in a module's own builtins, so no other module is affected.
        vars(module)["__builtins__"] = vars(builtins) | {
            "__import__": _copy_of(copied_files).import_
        }
    sys.modules[module.__name__] = module

    # Have tracebacks quote this text, even once the file has changed.
    lines = source.splitlines(keepends=True)
    linecache.cache[str(path)] = (len(source), None, lines, str(path))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} fails to load: {type(error).__name__}: {error}") from None
    return module


def run_package(module: str, files: Files) -> types.ModuleType:
    """Import a module so that `files` are what runs: in the ordinary way, or from a copy.

    `files` is the text of the module's package, as it was read earlier. A failure to import is
    raised as an InputError.
    """
    watch(_top_package(module))
    try:
        if _is_installed(files):
            return importlib.import_module(module)
        return _import_from_copy(module, tuple(files.items()))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        # Python will try a package that failed again, so the user's mended files may then run.
        for package in by_package(files):
            if package not in sys.modules:
                _imported.pop(package, None)
        raise InputError(f"Cannot import '{module}': {type(error).__name__}: {error}") from None


def _is_installed(files: Files) -> bool:
    """Say whether ordinary imports run these very files, and if so remember that they do.

    Python runs a package only once. So after the first match, the remembered text counts, and not
    what is on the disk by then.
    """
    for package, package_files in by_package(files).items():
        if package not in _imported and installed_files(package) == package_files:
            _imported[package] = package_files
        if _imported.get(package) != package_files:
            return False
    return True


@cache
def _import_from_copy(module: str, files: FrozenFiles) -> types.ModuleType:
    """Import a module from a copy of `files`, and leave any installed version as it is."""
    copy = _copy_of(files)
    other_files = dict(files)
    source = other_files.pop(f"{module}.py", None)
    # A lone module gets a name of ours. It may be a user's script, which would start again if it
    # were imported under the name `__main__`.
    if source:
        return run_file(copy.folder / f"{module}.py", source, other_files)

    not_installed = {package for package in copy.packages if not installed_files(package)}
    with copy.in_place():
        imported = importlib.import_module(module)
    # The plug-in's functions may import more of their package later, so it stays importable. But
    # where another version is installed, the caller's own imports must still find that one.
    for name, copied_module in copy.modules.items():
        if _top_package(name) in not_installed:
            sys.modules[name] = copied_module
    return imported


class _Copy:
    """Packages that run from a copy of their files in the cache, whatever else has their names."""

    def __init__(self, files: FrozenFiles) -> None:
        self.files = dict(files)
        self.packages = set(by_package(self.files))
        self.folder = cache_folder() / "plug-ins" / digest(files)
        self.modules: dict[str, types.ModuleType] = {}  # those imported from the copy so far
        with locked(self.folder.with_suffix(".lock")):
            made_once(self.folder, lambda temporary: write_files(temporary, self.files))

    def import_(self, name: str, *arguments: Any, **keywords: Any) -> types.ModuleType:
        """Stand in for `__import__` in a plug-in, and take the user's packages from the copy.

        The copy is not needed if an ordinary import would find the same text. That is checked at
        each import, since the plug-in may change Python's path as it runs.
        """
        needs_copy = _top_package(name) in self.packages and not _is_installed(self.files)
        with self.in_place() if needs_copy else nullcontext():
            return __import__(name, *arguments, **keywords)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Make imports of these packages find the copy during the block.

        Any modules of the same names that Python had loaded are put back afterwards.
        """
        displaced = self._remove_from_python()
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.modules = self._remove_from_python()
            sys.modules.update(displaced)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Find one of these packages in the copy, or return None for any other name.

        This is the method of Python's finder protocol. Python calls it while `in_place` has this
        object on `sys.meta_path`.
        """
        if name not in self.packages:
            return None
        return PathFinder.find_spec(name, [str(self.folder)])

    def _remove_from_python(self) -> dict[str, types.ModuleType]:
        """Take every module of these packages out of `sys.modules`, and return them."""
        names = [name for name in sys.modules if _top_package(name) in self.packages]
        return {name: sys.modules.pop(name) for name in names}


@cache
def _copy_of(files: FrozenFiles) -> _Copy:
    """Return the one copy of these files, so that each of their modules runs only once."""
    return _Copy(files)
