"""Finds the files that a user's own training program, the *trainer*, depends on besides its
script.

The script's hash is in the id of the run. The hashes of these other files are *recorded* beside the
run's stored work, which is reused only while they are as they were. In place of a hash, ABSENT
marks a file that does not exist, and WRITTEN one that is the trainer's own output.

We cannot watch what another program opens, so a file counts if one of the trainer's options names
it, or a word of the script does. The scripts among those files are searched in turn, and a folder
of code brings all its Python files.
"""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from mmt.plugins.opened import ABSENT, WRITTEN
from mmt.support.files import file_digest
from mmt.trial.own_trainer.options import TrainerConfig

BESIDE = "{trainer}"  # stands for the script's folder in a recorded name, so that it can move
SCRIPT_SUFFIXES = (".py", ".sh", ".bash")
SIGNS_OF_CODE = ("setup.py", "pyproject.toml", "__init__.py")  # in a folder of code
SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
SYSTEM_FOLDERS = ("/bin", "/dev", "/etc", "/lib", "/proc", "/sbin", "/sys", "/usr/bin", "/usr/lib")
PATH_LIKE = re.compile(r"[\w.~+/-]+")
LONGEST_SCRIPT = 10**6  # bytes. A longer file is a compiled program, or was not written by hand


class TrainerFiles:
    """The files that one trainer names. This implements `UsersFiles` of `trial/parts.py`."""

    def __init__(self, config: TrainerConfig) -> None:
        self._script = config.script
        self._options = list(config.passed_on.values())

    def as_now(self, recorded: Mapping[str, str]) -> dict[str, str]:
        """Return today's hash of each recorded file, and of each that the trainer names."""
        hashes = {}
        for name in [*map(self._name, self._named_files()), *recorded]:
            is_output = recorded.get(name) == WRITTEN
            hashes[name] = WRITTEN if is_output else _hash(self.path(name))
        return hashes

    def as_read(self) -> dict[str, str]:
        """Return the hash that each named file had at the first call, which precedes the run.

        A file that has changed since is the trainer's own output, such as a log, and may change
        freely. A script never is: its first hash stays, so that the user's edit is noticed.
        """
        hashes = dict(self._before_the_run)
        for name, now in self.as_now({}).items():
            if now != hashes.get(name) and not name.endswith(SCRIPT_SUFFIXES):
                hashes[name] = WRITTEN
        return hashes

    @cached_property
    def _before_the_run(self) -> dict[str, str]:
        """The hashes of the named files when they are first asked for, before the trainer runs."""
        return self.as_now({})

    def path(self, name: str) -> Path:
        """Return where a recorded file lies today."""
        folder, _, rest = name.partition("/")
        return self._script.parent / rest if folder == BESIDE else Path(name)

    def _name(self, path: Path) -> str:
        """Return the name under which a file is recorded, which `path` turns back into a path.

        A file in the script's folder is named relative to it, so that the folder can be moved.
        """
        if path.is_relative_to(self._script.parent):
            return f"{BESIDE}/{path.relative_to(self._script.parent).as_posix()}"
        return str(path)

    def _named_files(self) -> list[Path]:
        """List the files that the options and the script name, or that a script among them
        names.

        The trainer's own script and the operating system's files are left out.
        """
        waiting = [self._script]
        waiting += [Path(value) for value in self._options if Path(value).is_absolute()]
        visited = set()
        files: set[Path] = set()
        while waiting:
            named_path = Path(os.path.normpath(waiting.pop()))
            if named_path in visited or any(map(named_path.is_relative_to, SYSTEM_FOLDERS)):
                continue
            visited.add(named_path)
            # Unlike those of Path, these tests are false for a word too long to be a name.
            if os.path.isdir(named_path):  # noqa: PTH112
                files.update(_code_in(named_path))
            elif os.path.isfile(named_path) and os.access(named_path, os.R_OK):  # noqa: PTH113
                files.add(named_path)
                if named_path == self._script or named_path.suffix in SCRIPT_SUFFIXES:
                    waiting += _places_named_in(named_path)
        return sorted(files - {self._script})


def _places_named_in(script: Path) -> Iterator[Path]:
    """Yield each path that a word of a script could mean. Most of them do not exist."""
    if script.stat().st_size > LONGEST_SCRIPT:
        return
    for word in set(PATH_LIKE.findall(script.read_text(errors="replace"))):
        if not word.strip("./~"):
            continue
        yield script.parent / os.path.expanduser(word)  # noqa: PTH111  (Path's raises for ~nobody)
        after_variable = word.partition("/")[2].lstrip("/")  # as in $HERE/train.py
        if after_variable.strip("./"):
            yield script.parent / after_variable
        module = word.strip("./").replace(".", "/")  # as in `import models.gated`
        yield script.parent / f"{module}.py"


def _code_in(folder: Path) -> Iterator[Path]:
    """Yield the Python files of a package or a project, such as a fork of fairseq.

    Any other folder brings none, since it may be a corpus or a whole disk.
    """
    if not any(os.path.exists(folder / sign) for sign in SIGNS_OF_CODE):  # noqa: PTH110
        return
    for parent, subfolders, names in os.walk(folder):
        if any(sign in names or sign in subfolders for sign in SIGNS_OF_AN_ENVIRONMENT):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if name.endswith(".py"))


def _hash(path: Path) -> str:
    return file_digest(path) if path.is_file() else ABSENT
