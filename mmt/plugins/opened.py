"""Notes the files that a plug-in reads besides its code, such as its settings or its weights.

A plug-in is a user's own class, in a Python file or a package, and its key is the setting that
names it, such as `fusion`. A trial, which is one training run, stores the hashes of these files, so
that its result is not reused unasked once one of them has changed. A file's owner is the user's
Python file or top-level package whose code opened it.

Python reports each file that it opens to an audit hook. A compiled library such as safetensors or
h5py does not, so a file also counts if the plug-in's code or one of its options names it.
"""

import ast
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from mmt.config import Component
from mmt.support.files import cache_folder, file_digest

FILE_MODULE = "user_fusion_"  # the start of the module's name, for a plug-in that is one file
OUR_PACKAGES = ("mmt", "grid")
SITES = {"site-packages", "dist-packages"}  # the folders that hold installed libraries
STORED_FOLDERS = ("trials", "stages", "retrievers", "orders", "locks")  # in a results folder
SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", sysconfig.get_path("stdlib"))

# These stand in place of a file's hash.
ABSENT = "absent"  # there is no such file
WRITTEN = "written"  # the plug-in's own output, such as a log, which may change freely
UNKNOWN = "changed since it was read"  # so the hash of what the plug-in read cannot be had

Stamp = tuple[int, int, int] | None  # changes whenever the file does; None if there is no file

# For each owner, the files that it has read, with their stamps then, and those it has written. They
# are kept for the whole process, since a module may read a file once and use it in many trials.
_read: dict[str, dict[Path, Stamp]] = defaultdict(dict)
_written: dict[str, set[Path]] = defaultdict(set)
_installed_plug_ins: set[str] = set()


def watch(package: str | None = None) -> None:
    """Start noting the files that users' code opens. Call this before a plug-in's code runs.

    Installed packages are taken for libraries, and are not watched. So a plug-in that comes as a
    package must be named in `package`.
    """
    if package:
        _installed_plug_ins.add(package)
    _add_hook()


@cache
def _add_hook() -> None:
    """Install the audit hook. This is cached so that it runs once, as no hook can be removed."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Note a file that a user's code opens or renames. Python calls this for every audit event."""
    if event == "open":
        target = arguments[0]
        flags = arguments[2]
        is_written = bool(flags & (os.O_WRONLY | os.O_RDWR))
    elif event == "os.rename":
        target = arguments[1]  # the new name
        is_written = True
    else:
        return

    owner = _owner_of(sys._getframe().f_back)
    is_path = isinstance(target, str | bytes | os.PathLike)  # and not a file descriptor
    if owner is None or not is_path:
        return
    path = Path(os.fsdecode(target))
    if is_written:
        _written[owner].add(path.absolute())
        return
    with suppress(ValueError):  # Python reads a module's compiled form in place of its source
        path = Path(source_from_cache(path))
    _read[owner][path] = _stamp(path)


def _owner_of(frame: FrameType | None) -> str | None:
    """Return the user's file or package on whose behalf a file is being opened.

    That is the user's code nearest to `frame` on the stack. Return None if there is none, or if a
    library opens the file for itself.
    """
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = str(frame.f_globals.get("__file__"))
        if package.startswith(FILE_MODULE):
            return file
        if package in _installed_plug_ins or not _is_library(package, file):
            return package
        if frame.f_code.co_name == "<module>" or package == "linecache":
            return None  # a library is being imported, or a traceback quotes a line
        frame = frame.f_back
    return None


@cache
def _is_library(package: str, file: str) -> bool:
    """Say whether a module is ours, Python's or an installed library's, and so not the user's."""
    is_ours_or_pythons = package in OUR_PACKAGES or package in sys.stdlib_module_names
    return is_ours_or_pythons or bool(SITES.intersection(Path(file).parts))


def _stamp(path: Path) -> Stamp:
    """Return the file's size and times, which show a change without the cost of hashing it."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def forget_changed_files(owner: str) -> bool:
    """Forget the files that have changed since their owner read them. Return whether any had.

    `code.run_file` then runs the plug-in's file afresh, so that it reads the new content. Files
    that the owner wrote itself do not count.
    """
    any_changed = False
    for path, stamp in list(_read[owner].items()):
        has_changed = _is_file(path) and _stamp(path) != stamp
        if has_changed and path.absolute() not in _written[owner]:
            del _read[owner][path]
            any_changed = True
    return any_changed


def _is_file(path: Path) -> bool:
    """Say whether a path is a file, without failing on a string that is too long to be a path."""
    return _stamp(path) is not None and path.is_file()


class PlugInFiles:
    """The files that some plug-ins of a trial read.

    A file beside a plug-in is named as `{fusion}/settings.json`, and one of the data folder as
    `{data}/words.txt`. So both folders can move, and a copy of a plug-in has its own files.
    """

    def __init__(
        self, plug_ins: Mapping[str, Component[Any]], options: Iterable[Any], data: Path, out: Path
    ) -> None:
        """Take the plug-ins by their keys, and note their folders and their code files.

        `options` are the values of the plug-ins' own settings, any of which may name a file. `data`
        is the data folder, and `out` is the results folder.
        """
        self.plug_ins = {
            key: plug_in for key, plug_in in plug_ins.items() if plug_in.source or plug_in.files
        }
        self._options = [value for value in options if isinstance(value, str)]
        self._out = out
        self._folders = {"{data}": data.absolute()}  # by the label that stands for each in a name
        self._owners: set[str] = set()  # the plug-ins' files and top-level packages
        self._code_files: list[str] = []  # their files, which are part of a trial's id already
        for key, plug_in in self.plug_ins.items():
            file = _file_of(plug_in)
            self._folders[_folder_label(key)] = file.parent
            self._code_files += [str(file), *(plug_in.files or [])]
            self._owners.add(str(file))
            for name in plug_in.files or []:
                package = name.partition("/")[0].removesuffix(".py")
                self._owners.add(package)

    def as_read(self) -> dict[str, str]:
        """Return the hash of each file that the plug-ins have read so far, or that they name.

        This is what a trial stores. In place of a hash, a file gets WRITTEN if a plug-in wrote it,
        ABSENT if it was looked for and not found, and UNKNOWN if it has changed since it was read.
        """
        hashes = {path: _hash(path) for path in self._named_files()}
        for owner in self._owners:
            for path, stamp in list(_read[owner].items()):
                is_temporary = stamp is not None and not _is_file(path)
                if self._is_input(path) and not is_temporary:
                    hashes[path] = _hash(path) if _stamp(path) == stamp else UNKNOWN

        written: set[Path] = set()
        for owner in self._owners:
            written |= _written[owner]

        by_name = {}
        for path, file_hash in hashes.items():
            by_name[self._name(path)] = WRITTEN if path.absolute() in written else file_hash
        return by_name

    def as_now(self, recorded: Mapping[str, str]) -> dict[str, str]:
        """Return today's hash of each recorded file, and of each that the plug-ins name.

        `recorded` is an earlier result of `as_read`. The caller compares the two, to decide whether
        a stored result may be reused. A file that was recorded as WRITTEN stays so, and never
        differs.
        """
        hashes = {self._name(path): _hash(path) for path in self._named_files()}
        for name, earlier in recorded.items():
            hashes[name] = WRITTEN if earlier == WRITTEN else _hash(self.path(name))
        return hashes

    def path(self, name: str) -> Path:
        """Return where a recorded file lies today, by replacing a label such as `{data}`."""
        folder, _, rest = name.partition("/")
        if folder in self._folders:
            return self._folders[folder] / rest
        return Path(name)

    def _name(self, path: Path) -> str:
        """Return the name to record a file under, with a label in place of a folder that moves."""
        innermost_first = sorted(self._folders.items(), key=lambda item: -len(item[1].parts))
        for label, folder in innermost_first:
            if path.is_relative_to(folder):
                return f"{label}/{path.relative_to(folder).as_posix()}"
        return str(path)

    def _is_input(self, path: Path) -> bool:
        """Say whether a change to this file should count as a change to the plug-ins' inputs.

        That leaves out code that is in the id, libraries, downloads, and what we store ourselves.
        """
        path = path.absolute()
        if path.as_posix().endswith(tuple(self._code_files)):
            return False
        if SITES.intersection(path.parts):  # Among libraries, only a plug-in's own package counts.
            return bool(self._owners.intersection(path.parts))
        return not any(path.is_relative_to(folder) for folder in self._ignored_folders())

    def _ignored_folders(self) -> list[Path]:
        """List the folders of the system, of our package and results, and of downloads."""
        folders = [Path(folder) for folder in SYSTEM_FOLDERS]
        folders += [Path(__file__).parents[1], cache_folder()]
        folders += [self._out / name for name in STORED_FOLDERS]
        folders.append(Path.home() / ".cache")
        if os.environ.get("HF_HOME"):
            folders.append(Path(os.environ["HF_HOME"]))
        return folders

    @cached_property
    def trees(self) -> dict[str, list[ast.AST]]:
        """Return the syntax trees of each plug-in's files, by its key.

        They are searched for strings that name files, and by `trial.parts` for our own components
        that a plug-in builds on.
        """
        trees: dict[str, list[ast.AST]] = {}
        for key, plug_in in self.plug_ins.items():
            texts = [plug_in.source or "", *(plug_in.files or {}).values()]
            trees[key] = [_parsed(text) for text in texts]
        return trees

    def _named_files(self) -> Iterator[Path]:
        """Yield the existing files that an option names, or a string in a plug-in's code does.

        A string in the code is taken as a path from the plug-in's folder. This finds files that a
        compiled library opens, which the audit hook never hears of.
        """
        for path in self._possible_paths():
            if _stamp(path) is None:
                continue
            files = [path]
            if path.is_dir():
                # Of a model's folder, transformers opens all but the weights through Python.
                files += path.glob("*.safetensors")
            for file in files:
                if file.is_file() and self._is_input(file):
                    yield file

    def _possible_paths(self) -> list[Path]:
        """Read each option, and each string in the code, as a path. Most will not exist."""
        paths = []
        for value in self._options:
            if value:
                # Unlike `Path.expanduser`, this does not fail on a text that only starts with ~.
                expanded = os.path.expanduser(value)  # noqa: PTH111
                paths.append(Path(expanded).absolute())

        for key, trees in self.trees.items():
            folder = self._folders[_folder_label(key)]
            strings: set[str] = set()
            for tree in trees:
                strings |= _strings_in(tree)
            paths += [folder / text for text in strings if Path(text).name]
        return paths


def _folder_label(key: str) -> str:
    """Return what stands for the folder of this key's plug-in in a name, such as `{fusion}`."""
    return "{" + key + "}"


def _file_of(plug_in: Component[Any]) -> Path:
    """Return the file that a plug-in's key names: its own, or that of its module."""
    if plug_in.source is not None:
        return Path(plug_in.name.removesuffix(f":{plug_in.member}"))
    module = sys.modules.get(plug_in.name.partition(":")[0])
    return Path(getattr(module, "__file__", None) or plug_in.name)


def _hash(path: Path) -> str:
    """Return the hash of a file's content, or ABSENT if there is no such file."""
    return file_digest(path) if _is_file(path) else ABSENT


@cache
def _parsed(text: str) -> ast.AST:
    """Parse a file's text. One that is not valid Python counts as empty."""
    try:
        return ast.parse(text)
    except SyntaxError:  # a file of a package that is never imported
        return ast.parse("")


@cache
def _strings_in(tree: ast.AST) -> set[str]:
    """Return every string that is written out in the code."""
    strings = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
    return strings
