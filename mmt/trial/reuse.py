"""Whether stored work may be reused: only if the files that made it are as they were.

Nothing short of training again can tell whether an edit changes a result, so the user is asked.
Between two of our own releases nobody is, since their revisions and stored curves vouch for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmt.errors import InputError
from mmt.plugins.opened import WRITTEN
from mmt.speed.hardware import Hardware
from mmt.store.code import Makers, read_makers, write_makers
from mmt.store.folders import Store
from mmt.store.migrations import is_from_an_early_release
from mmt.store.release import edited_files
from mmt.store.source_files import PACKAGE
from mmt.support.command_line import IfChanged
from mmt.support.console import counted, say, track
from mmt.trial.base import Trial
from mmt.trial.parts import Part

MOST_FILES_SHOWN = 20
NO_RECORD = "mmt-grid's own code (it was not a release then, or left no record of its files)"


@dataclass(frozen=True)
class Comparison:
    """A stored part against today's files."""

    part: Part
    recorded: list[Makers]  # the versions that it is known to hold for
    today: Makers
    changed: list[str]  # the files, as the user is told of them


class StoredWork:
    """The stored parts of one trial, held against today's files."""

    def __init__(self, trial: Trial[Any], store: Store, hardware: Hardware) -> None:
        self.trial, self.store, self.hardware = trial, store, hardware
        self.parts = trial.parts(store)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """One for each part that running the trial would reuse, in their order."""
        stored = [part for part in self.parts if part.holds_work]
        if stored and stored[-1] is self.parts[-1]:
            finished = self._compare(stored[-1])
            if not finished.changed:
                return [finished]  # its stages will not be read
        return list(map(self._compare, stored))

    @property
    def changed(self) -> list[str]:
        return [file for comparison in self.comparisons for file in comparison.changed]

    def folders_to_make_again(self) -> list[Path]:
        """List the first part whose files have changed, and all that are made from it."""
        first = next(comparison.part for comparison in self.comparisons if comparison.changed)
        return [part.folder for part in self.parts[self.parts.index(first) :]]

    def remember(self) -> None:
        """Record that its parts hold for today's files too."""
        for comparison in self.comparisons:
            recorded, today = comparison.recorded, comparison.today
            if recorded[-1:] != [today]:
                others = [makers for makers in recorded if makers != today]
                write_makers(comparison.part.folder, [*others, today])

    def _compare(self, part: Part) -> Comparison:
        recorded = read_makers(part.folder)
        if not recorded:
            return self._compare_unrecorded(part)
        latest_first = [_compare_with(part, recorded, makers) for makers in reversed(recorded)]
        return next((one for one in latest_first if not one.changed), latest_first[0])

    def _compare_unrecorded(self, part: Part) -> Comparison:
        """Compare a part from before there were records, whose plug-ins' files are unknown."""
        is_release = is_from_an_early_release(part.folder)
        changed = _code_paths(edited_files(part.code)) if is_release else [NO_RECORD]
        opened: dict[str, str] = {}
        if part.files:
            changed += self._plug_ins_that_fail
            opened = part.files.as_now(part.files.as_read())
            read = [name for name, file_hash in opened.items() if file_hash != WRITTEN]
            changed += [f"{part.files.path(name)} (no hash of it was kept)" for name in read]
        recorded = [Makers(code={}, is_release=True, opened=opened)] if is_release else []
        return Comparison(part, recorded, Makers.of(part.code, opened), changed)

    @cached_property
    def _plug_ins_that_fail(self) -> list[str]:
        """Run the plug-ins on a few sentences, so that they open their files."""
        try:
            self.trial.check_plugins(self.store, self.hardware)
        except InputError:
            names = [plug_in.name for plug_in in self.trial.config.plug_ins.values()]
            return [f"whatever {name} opens (it cannot be tried here)" for name in names]
        return []


def _compare_with(part: Part, recorded: list[Makers], earlier: Makers) -> Comparison:
    """Compare today's files with one of the recorded versions."""
    code = [name for name, file_hash in part.code.items() if earlier.code.get(name) != file_hash]
    if code and earlier.is_release:
        code = edited_files(part.code)  # what differs between two releases is vouched for
    changed = _code_paths(code)
    opened: dict[str, str] = {}
    if part.files:
        opened = part.files.as_now(earlier.opened)
        for name, file_hash in opened.items():
            if earlier.opened.get(name) != file_hash:
                changed.append(str(part.files.path(name).absolute()))
    return Comparison(part, recorded, Makers.of(part.code, opened), changed)


def _code_paths(names: list[str]) -> list[str]:
    return [str(PACKAGE.parent / name) for name in names]


def check_stored(
    trials: Sequence[Trial[Any]], store: Store, hardware: Hardware, if_changed: IfChanged
) -> bool:
    """Leave only the stored work that these trials may reuse. Return whether any was set aside."""
    works = compare_files(trials, store, hardware, if_changed)  # before any call is paid for
    any_went = False
    for trial in trials:
        if trial.answers and if_changed != "reuse":
            trial.answers.check_answers(store, hardware)
        any_went |= trial.set_aside_outdated(store, hardware)
    if any_went:  # a trial that has lost its result now depends on its stages
        works = compare_files(trials, store, hardware, if_changed)

    folders = []
    for work in works:
        if work.changed and if_changed == "rerun":
            folders += work.folders_to_make_again()
        else:
            work.remember()
    store.set_aside_folders(folders)
    if if_changed == "reuse" and (count := sum(bool(work.changed) for work in works)):
        say(f"Reusing the stored work of {counted(count, 'trial')}, though files have changed.")
    return any_went or bool(folders)


def compare_files(
    trials: Sequence[Trial[Any]], store: Store, hardware: Hardware, if_changed: IfChanged
) -> list[StoredWork]:
    """Compare each trial's stored work with today's files, and stop if the user must decide."""
    works = [StoredWork(trial, store, hardware) for trial in trials]
    shown = track(works, "Checking stored trials") if len(works) > 1 else works
    changed = [work for work in shown if work.changed]
    if changed and if_changed == "stop":
        raise InputError(_question(changed))
    return works


def _question(changed: list[StoredWork]) -> str:
    files = sorted({file for work in changed for file in work.changed})
    if len(files) > MOST_FILES_SHOWN:
        files[MOST_FILES_SHOWN:] = [f"and {len(files) - MOST_FILES_SHOWN} more"]
    listing = "".join(f"  {file}\n" for file in files)
    return (
        f"The stored work of {counted(len(changed), 'trial')} may no longer be true, since these "
        f"files have changed:\n{listing}"
        "Run the command again with one of these flags:\n"
        "  --reuse          if the change cannot alter a result. This is remembered.\n"
        "  --rerun-changed  to make again only the work that depends on those files.\n"
        "  --rerun          to start everything afresh.\n"
        'In Python, pass if_changed="reuse" or if_changed="rerun".'
    )


def start_afresh(trials: Sequence[Trial[Any]], store: Store, hardware: Hardware) -> None:
    """Set aside all that these trials have stored, for `--rerun`."""
    folders = []
    for trial in trials:
        assert trial.identity is not None
        if trial.answers:
            trial.answers.set_aside_answers(store, hardware)
        folders.append(store.trial(trial.identity.trial).path)
        folders += [part.folder for part in trial.parts(store)]
    store.set_aside_folders(folders)
