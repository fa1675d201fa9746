"""Who reads a report or an MLflow run, and what must be taken out of it for them.

The owner of the results folder sees everything. A tracking server belongs to somebody else. It
never gets a path of this machine, which may hold a login name. It gets sentences only with
`--share-text`, and since errors and warnings may quote a sentence, they count as sentences.

The report (`page.py`) and the copy of the results in MLflow (`grid/tracking`) pass all that they
write through an `Audience`. A *trial* is one run of one system.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from grid.analysis.experiment import Experiment
from mmt.support.console import counted
from mmt.support.paths import ELIDED, absolute_path_of, without_folders
from mmt.support.table import Table

# One frame of a traceback: its file, line and function, and the indented lines of code under it.
FRAME = re.compile(r'^ +File "(.*)", line (\d+), in (\S+)\n((?:(?! +File ") +.*\n)*)', re.MULTILINE)
# The start of a traceback's last line, such as `torch.OutOfMemoryError:`, without the module.
ERROR_TYPE = re.compile(r"(?:\w+\.)*([A-Za-z_]\w*)(?::|$)", re.ASCII | re.MULTILINE)


@dataclass(frozen=True)
class Audience:
    """What a reader may see. Each method returns its argument as that reader may have it."""

    gets_text: bool = True
    gets_paths: bool = True
    # Folders that the experiment is known to use. A path with spaces in it cannot be told from the
    # words around it, so these are looked for by name.
    folders: tuple[Path, ...] = ()

    @classmethod
    def on_server(cls, experiment: Experiment, gets_text: bool) -> "Audience":
        """Return the audience of a tracking server, which gets none of the experiment's paths."""
        may_be_paths = [experiment.space.file, *experiment.measures]
        for system in experiment.design.systems.values():
            may_be_paths += system.settings.values()
        folders = {experiment.store.root, experiment.data, Path.cwd(), Path.home()}
        for value in may_be_paths:
            if path := absolute_path_of(value):
                folders.add(path.parent)

        # The root has no name, and hiding it would cut every slash.
        named = [folder for folder in folders if folder.is_absolute() and folder.name]
        deepest_first = sorted(named, key=lambda folder: -len(folder.parts))
        return cls(gets_text, gets_paths=False, folders=tuple(deepest_first))

    def text(self, text: str) -> str:
        """Return text with only the last part of each absolute path, unless paths may be seen."""
        if self.gets_paths:
            return text
        for folder in self.folders:
            text = _without_folder(text, folder)
        return without_folders(text)

    def record(self, value: Any) -> Any:
        """Return a copy of any JSON value, with its paths cut unless paths may be seen.

        A list under the key "warnings" is also replaced by its count, unless sentences may be seen.
        """
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.record(member) for member in value]
        if not isinstance(value, Mapping):
            return value
        copy = {self.text(key): self.record(member) for key, member in value.items()}
        if isinstance(copy.get("warnings"), list):
            copy["warnings"] = self.warnings(copy["warnings"])
        return copy

    def table(self, table: Table) -> Table:
        """Return a table as the reader may see it, with paths cut from all of its text."""
        if self.gets_paths:
            return table
        rows = []
        for row in table.rows:
            cells = [self.text(cell) if isinstance(cell, str) else cell for cell in row.cells]
            rows.append(row._replace(cells=cells, section=self.text(row.section)))
        return replace(table, rows=rows, caption=self.text(table.caption))

    def warnings(self, warnings: list[str]) -> list[str]:
        """Return the warnings, or only a line with their number if sentences may not be seen."""
        if self.gets_text or not warnings:
            return warnings
        return [f"The report in the results folder has {counted(len(warnings), 'warning')} here."]

    def failure(self, failure: Mapping[str, str]) -> dict[str, str]:
        """Return a failed trial's `cause` and `traceback`, with paths cut unless they may be seen.

        An error's message may quote a sentence. So if sentences may not be seen, the traceback is
        left out, and the cause is only the error's type and place.
        """
        if self.gets_text or not failure:
            return dict(self.record(failure))
        return {"cause": _type_and_place(failure.get("traceback", ""))}


OWNER = Audience()  # of the results folder


def _without_folder(text: str, folder: Path) -> str:
    """Cut a known folder from the start of each path, and shorten it where it stands alone.

    The folder is also found in the spelling that it has inside a quoted shell command.
    """
    # The space makes `shlex` quote the name. Its quotes and the space are then cut off again.
    as_in_command = shlex.quote(f"{folder} ")[1:-2]
    spellings = f"{re.escape(str(folder))}|{re.escape(as_in_command)}"
    at_start_of_path = rf"(?<![\w.])(?:{spellings})"
    text = re.sub(f"{at_start_of_path}/", ELIDED, text)

    # The last part of the home folder is the login name.
    shortened = "~" if folder == Path.home() else ELIDED + folder.name
    not_a_longer_name = r"(?![\w-]|\.\w)"
    return re.sub(at_start_of_path + not_a_longer_name, lambda _: shortened, text)


@dataclass(frozen=True)
class TracebackFrame:
    """A place in a traceback."""

    file: str
    line: str
    function: str
    statement: str  # the first line of the code there


def failing_frame(traceback: str) -> TracebackFrame | None:
    """Return the place that a user should look at to find why a trial failed.

    That is the last one outside the installed libraries, such as a line of their own plug-in, or
    else the last of all. Return None if the text is no traceback.
    """
    frames = []
    for file, line, function, code in FRAME.findall(traceback):
        statement = code.strip().partition("\n")[0]
        frames.append(TracebackFrame(file, line, function, statement))
    outside_libraries = [frame for frame in frames if "site-packages" not in frame.file]
    candidates = outside_libraries or frames
    return candidates[-1] if candidates else None


def _type_and_place(traceback: str) -> str:
    """Describe an error by its type, function, file and line.

    The error's own message is left out, since it may quote the corpus.
    """
    frame = failing_frame(traceback)
    if frame is None:
        return "The cause is recorded in the results folder."
    # The failing frame may not be the last one, but the error's type always follows the last.
    last_frame = list(FRAME.finditer(traceback))[-1]
    error = ERROR_TYPE.match(traceback, last_frame.end())
    error_type = error[1] if error else "An error"
    return f"{error_type} in {frame.function}, at {Path(frame.file).name}:{frame.line}"
