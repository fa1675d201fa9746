"""Hashes the package's own files, and finds those that a module depends on.

Stored work is reused only while the files that made it are unchanged (see `mmt/trial/reuse.py`). So
that an edit to one fusion, or to a comment, does not call every result into doubt, a file's hash
covers only what it does, and a result depends only on the files that its own code imports.

A *fusion* is the part of a model that takes in the image, and each has a module of its own.
"""

import ast
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

from mmt.data.cache import remembered
from mmt.support.files import digest

PACKAGE = Path(__file__).parents[1]
RELEASE_RECORD = "mmt/release.txt"
SUFFIXES = (".py", ".c", ".txt")
# A string is matched too, and put back, so that a `//` inside one is not taken for a comment.
C_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)

# These check, store, time or show a result, and take no part in making it. Any other file counts
# as soon as the code that trains or scores imports it.
BYSTANDERS = (
    "mmt/auditing/options.py",
    "mmt/errors.py",
    "mmt/plugins/blame.py",
    "mmt/plugins/opened.py",
    "mmt/scoring/bootstrap.py",
    "mmt/scoring/significance.py",
    "mmt/store/",
    "mmt/support/console.py",
    "mmt/trial/card_memory.py",
    "mmt/trial/contrastive_set.py",
    "mmt/trial/demands.py",
    "mmt/trial/inputs.py",
    "mmt/trial/outdated.py",
    "mmt/trial/own_trainer/files.py",
    "mmt/trial/own_trainer/options.py",
    "mmt/trial/parts.py",
    "mmt/trial/plugin_check.py",
    "mmt/trial/progress.py",
    "mmt/trial/provenance.py",
    "mmt/trial/timing.py",
)


class SourceFile(TypedDict):
    """One file of the package. It is a dict, so that the user's cache can keep it as JSON."""

    hash: str
    imports: list[str]  # dotted names, of modules and of what is taken from them


def read_package(package: Path) -> dict[str, bytes]:
    """Return the content of each file, under a name such as `mmt/model/search.py`."""
    contents = {}
    for path in sorted(package.rglob("[!.]*")):
        name = f"mmt/{path.relative_to(package).as_posix()}"
        if path.suffix in SUFFIXES and name != RELEASE_RECORD:
            contents[name] = path.read_bytes()
    return contents


# Read on import, since a file that is edited later is not what this process runs.
_CONTENTS = read_package(PACKAGE)


@cache
def source_files() -> dict[str, SourceFile]:
    """Describe each file of the package. Parsing them all is slow, so the user's cache keeps it."""
    version = {name: hashlib.sha256(content).hexdigest() for name, content in _CONTENTS.items()}

    def describe_all() -> dict[str, SourceFile]:
        return {name: describe_file(name, content) for name, content in _CONTENTS.items()}

    return remembered("source-files", version, describe_all)


def code_hashes() -> dict[str, str]:
    """Return the hash of every file of the package.

    A release records these hashes, and a trial's provenance has a hash of them all.
    """
    return {name: file["hash"] for name, file in source_files().items()}


def describe_file(name: str, content: bytes) -> SourceFile:
    """Hash a file without its comments, docstrings and layout, and list what it imports."""
    text = content.decode(errors="replace")
    if name.endswith(".py"):
        try:
            tree = ast.parse(content)
        except SyntaxError:  # It is half written. A command that does not import it still runs.
            return SourceFile(hash=digest(text), imports=[])
        imports = imported_names(tree, _package_of(name))
        return SourceFile(hash=digest(_plain(tree)), imports=imports)
    if name.endswith(".c"):
        text = C_STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
    words_by_line = [line.split() for line in text.splitlines() if line.strip()]
    return SourceFile(hash=digest(words_by_line), imports=[])


def _package_of(name: str) -> str:
    """Turn a file such as `mmt/model/search.py` into its package, `mmt.model`."""
    return ".".join(PurePosixPath(name).parent.parts)


def _plain(node: Any) -> Any:
    """Turn a syntax tree into lists and dicts that are the same in every version of Python.

    `ast.dump` would not do, since each version adds fields, which are empty in older syntax.
    """
    if isinstance(node, list):
        return [_plain(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions put empty pieces into an f-string
        pieces = [piece for piece in _plain(node.values) if piece != ascii("")]
        return ["JoinedStr", pieces]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
        filled = {name: value for name, value in fields.items() if value not in (None, [])}
        return [type(node).__name__, filled]
    return node


def _is_docstring(node: Any) -> bool:
    """Say whether a statement is a bare constant, such as a docstring, and so has no effect."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def imported_names(tree: ast.AST, package: str = "") -> list[str]:
    """List what a file of `package` imports from `mmt`, within its functions too."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = _absolute_module(node, package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    ours = {name for name in names if name.partition(".")[0] == "mmt"}
    return sorted(ours)


def _absolute_module(statement: ast.ImportFrom, package: str) -> str:
    """Return the full name of the module in a `from ... import`, which may be relative."""
    if not statement.level:
        return statement.module or ""
    # One dot stands for the package itself, and each further dot for its parent.
    base = package.rsplit(".", statement.level - 1)[0]
    return ".".join(part for part in (base, statement.module) if part)


def file_of(dotted_name: str) -> str | None:
    """Return the file of one of our modules, or of the module that a name is taken from.

    Return None for a name that is not in this package.
    """
    files = source_files()
    parts = dotted_name.split(".")
    while parts:
        stem = "/".join(parts)
        for name in (f"{stem}.py", f"{stem}/__init__.py"):
            if name in files:
                return name
        parts.pop()
    return None


def _files_of(dotted_names: Iterable[str]) -> set[str]:
    """Return the files of those of these names that are ours."""
    files = {file_of(name) for name in dotted_names}
    return {file for file in files if file is not None}


def code_behind(
    modules: Iterable[str], unused: Iterable[str] = (), without: Iterable[str] = ()
) -> dict[str, str]:
    """Return the hash of each file that these modules import, directly or through others.

    A package's `__init__.py` imports every fusion, backbone or objective for its table of names.
    That alone does not bring in the `unused` modules. Nothing brings in those of `without`.

    These are the files whose change makes a stored result doubtful. `BYSTANDERS` are never among
    them.
    """
    files = source_files()
    unused_files = _files_of(unused)
    left_out = _files_of(without)
    waiting = _files_of(modules)
    reached: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name in reached or name.startswith(BYSTANDERS):
            continue
        reached.add(name)
        waiting |= _files_of([_package_of(name)])  # Python runs its `__init__.py` first.
        imported = _files_of(files[name]["imports"]) - left_out
        if name.endswith("/__init__.py"):
            imported -= unused_files
        waiting |= imported

    reached |= _data_files_beside(reached)
    return {name: files[name]["hash"] for name in sorted(reached)}


def _data_files_beside(module_files: Iterable[str]) -> set[str]:
    """Return the C code and lists of words in these modules' folders, which count for them."""
    folders = {f"{PurePosixPath(name).parent}/" for name in module_files} - {"mmt/"}
    data_files = [name for name in source_files() if not name.endswith(".py")]
    return {name for name in data_files if name.startswith(tuple(folders))}
