"""Who reads a report or a run, and what must be taken out of it first.

A tracking server belongs to somebody else. It never gets a path of this machine, which may hold a
login name. It gets sentences only with `--share-text`, and errors and warnings may quote those.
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

# A frame of a traceback, with the indented lines of code under it.
FRAME = re.compile(r'^ +File "(.*)", line (\d+), in (\S+)\n((?:(?! +File ") +.*\n)*)', re.MULTILINE)
ERROR_TYPE = re.compile(r"(?:\w+\.)*([A-Za-z_]\w*)(?::|$)", re.ASCII | re.MULTILINE)


@dataclass(frozen=True)
class Audience:
    gets_text: bool = True
    gets_paths: bool = True
    folders: tuple[Path, ...] = ()  # known ones, which are hidden even if their names hold spaces

    @classmethod
    def on_server(cls, experiment: Experiment, gets_text: bool) -> "Audience":
        values = [experiment.space.file, *experiment.measures]
        for system in experiment.design.systems.values():
            values += system.settings.values()
        folders = {path.parent for path in map(absolute_path_of, values) if path}
        folders |= {experiment.store.root, experiment.data, Path.cwd(), Path.home()}
        known = [folder for folder in folders if folder.is_absolute() and folder.name]
        deepest_first = sorted(known, key=lambda folder: -len(folder.parts))
        return cls(gets_text, gets_paths=False, folders=tuple(deepest_first))

    def text(self, text: str) -> str:
        """Return it with only the last part of each absolute path."""
        if self.gets_paths:
            return text
        for folder in self.folders:
            in_command = shlex.quote(f"{folder} ")[1:-2]  # as it stands between a shell's quotes
            start = rf"(?<![\w.])(?:{re.escape(str(folder))}|{re.escape(in_command)})"
            alone = "~" if folder == Path.home() else ELIDED + folder.name
            text = re.sub(f"{start}/", ELIDED, text)
            text = re.sub(rf"{start}(?![\w-]|\.\w)", alone.replace("\\", r"\\"), text)
        return without_folders(text)

    def record(self, value: Any) -> Any:
        """Return a copy of anything that JSON can hold, as this audience may read it."""
        if isinstance(value, Mapping):
            kept = {self.text(key): self.record(member) for key, member in value.items()}
            if isinstance(kept.get("warnings"), list):
                kept["warnings"] = self.warnings(kept["warnings"])
            return kept
        if isinstance(value, list | tuple):
            return [self.record(member) for member in value]
        return self.text(value) if isinstance(value, str) else value

    def table(self, table: Table) -> Table:
        """Return a copy of a table with only the last part of each absolute path in it."""
        if self.gets_paths:
            return table
        rows = []
        for row in table.rows:
            cells = [self.text(cell) if isinstance(cell, str) else cell for cell in row.cells]
            rows.append(row._replace(cells=cells, section=self.text(row.section)))
        return replace(table, rows=rows, caption=self.text(table.caption))

    def warnings(self, warnings: list[str]) -> list[str]:
        if self.gets_text or not warnings:
            return warnings
        return [f"The report in the results folder has {counted(len(warnings), 'warning')} here."]

    def failure(self, failure: Mapping[str, str]) -> dict[str, str]:
        """Return a trial's `cause` and `traceback`, or else only the error's type and place."""
        if self.gets_text or not failure:
            return dict(self.record(failure))
        return {"cause": _type_and_place(failure.get("traceback", ""))}


OWNER = Audience()  # of the results folder


@dataclass(frozen=True)
class Frame:
    file: str
    line: str
    function: str
    statement: str


def failing_frame(traceback: str) -> Frame | None:
    """Return the last place in a traceback that is in no installed library, if there is one."""
    frames = [
        Frame(file, line, function, code.strip().partition("\n")[0])
        for file, line, function, code in FRAME.findall(traceback)
    ]
    own = [frame for frame in frames if "site-packages" not in frame.file] or frames
    return own[-1] if own else None


def _type_and_place(traceback: str) -> str:
    frame = failing_frame(traceback)
    if frame is None:
        return "The cause is recorded in the results folder."
    *_, last = FRAME.finditer(traceback)
    error = ERROR_TYPE.match(traceback, last.end())
    place = f"{Path(frame.file).name}:{frame.line}"
    return f"{error[1] if error else 'An error'} in {frame.function}, at {place}"
