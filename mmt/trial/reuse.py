"""Decides whether stored work may be reused: only if the files that made it are as they were.

A *trial* is one run of one system. Its work is stored in *parts*, such as the stages of its
training, and each part records the hashes of the files that made it. One version of those hashes is
a `Makers`. `run_trial` and the grid, which runs many trials, call this module before they start.

Nothing short of training again can tell whether an edit changes a result, so the user is asked. The
user is not asked after an upgrade from one of our releases to another, since a release that changes
results also changes their ids. Work that must be made again is *set aside*: moved to another
folder, and never deleted.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.store.code import Makers, read_makers, write_makers
from mmt.store.folders import Store
from mmt.store.release import edited_files
from mmt.support.command_line import IfChanged
from mmt.support.console import counted, say, track
from mmt.trial.base import Trial
from mmt.trial.outdated import UnrecordedWork
from mmt.trial.parts import FileChanges, Part, code_paths

MOST_FILES_SHOWN = 20


class StoredWork:
    """The stored parts of one trial, compared with today's files."""

    def __init__(self, trial: Trial[Any], store: Store, hardware: Hardware) -> None:
        self.parts = trial.parts(store)
        self._unrecorded = UnrecordedWork(trial, store, hardware)

    @cached_property
    def comparisons(self) -> list[FileChanges]:
        """One comparison for each part that running the trial would reuse, in their order."""
        stored = [part for part in self.parts if part.holds_work]
        has_result = bool(stored) and stored[-1] is self.parts[-1]
        if has_result:
            of_result = self._compare(stored[-1])
            if not of_result.changed:
                return [of_result]  # its stages will not be read
        return list(map(self._compare, stored))

    @property
    def changed(self) -> list[str]:
        """The files that have changed since they made any of those parts."""
        files = []
        for comparison in self.comparisons:
            files += comparison.changed
        return files

    def folders_to_make_again(self) -> list[Path]:
        """List the first part whose files have changed, and all that are made from it."""
        first = next(comparison.part for comparison in self.comparisons if comparison.changed)
        return [part.folder for part in self.parts[self.parts.index(first) :]]

    def remember(self) -> None:
        """Record that the parts are valid for today's files too, so the user is not asked again."""
        for comparison in self.comparisons:
            today = comparison.today
            if comparison.recorded and comparison.recorded[-1] == today:
                continue
            others = [makers for makers in comparison.recorded if makers != today]
            write_makers(comparison.part.folder, [*others, today])

    def _compare(self, part: Part) -> FileChanges:
        """Compare today's files with a recorded version that they match, or else with the latest.

        Any version will do, so that a user who undoes an edit is not asked about it.
        """
        recorded = read_makers(part.folder)
        if not recorded:
            return self._unrecorded.compare(part)
        latest_first = [_compare_with(part, recorded, makers) for makers in reversed(recorded)]
        for comparison in latest_first:
            if not comparison.changed:
                return comparison
        return latest_first[0]


def _compare_with(part: Part, recorded: list[Makers], earlier: Makers) -> FileChanges:
    """Compare today's files with `earlier`, which is one of the part's `recorded` versions."""
    changed_code = [
        name for name, file_hash in part.code.items() if earlier.code.get(name) != file_hash
    ]
    if changed_code and earlier.is_release:
        changed_code = edited_files(part.code)  # what differs between two releases is vouched for
    changed = code_paths(changed_code)

    opened: dict[str, str] = {}
    if part.files:
        opened = part.files.as_now(earlier.opened)
        for name, file_hash in opened.items():
            if earlier.opened.get(name) != file_hash:
                changed.append(str(part.files.path(name).absolute()))
    return FileChanges(part, recorded, Makers.of(part.code, opened), changed)


def check_stored(
    trials: Sequence[Trial[Any]], store: Store, hardware: Hardware, if_changed: IfChanged
) -> bool:
    """Leave only the stored work that these trials may reuse. Return whether any was set aside.

    Where files have changed, `if_changed` says whether to stop and ask, to reuse or to run again.
    Work with a known fault is always set aside. Unless the user said to reuse, an audit also
    repeats some calls, to see that the audited system still gives its stored answers.
    """
    works = compare_files(trials, store, hardware, if_changed)  # before any call is paid for
    any_was_outdated = False
    for trial in trials:
        if trial.answers and if_changed != "reuse":
            trial.answers.check_answers(store, hardware)
        if trial.set_aside_outdated(store, hardware):
            any_was_outdated = True
    if any_was_outdated:  # a trial that has lost its result now depends on its stages
        works = compare_files(trials, store, hardware, if_changed)

    to_make_again = []
    for work in works:
        if work.changed and if_changed == "rerun":
            to_make_again += work.folders_to_make_again()
        else:
            work.remember()
    store.set_aside_folders(to_make_again)

    changed = [work for work in works if work.changed]
    if changed and if_changed == "reuse":
        trial_count = counted(len(changed), "trial")
        say(f"Reusing the stored work of {trial_count}, though files have changed.")
    return any_was_outdated or bool(to_make_again)


def compare_files(
    trials: Sequence[Trial[Any]], store: Store, hardware: Hardware, if_changed: IfChanged
) -> list[StoredWork]:
    """Compare each trial's stored work with today's files, and stop if the user must decide."""
    works = [StoredWork(trial, store, hardware) for trial in trials]
    with_progress = track(works, "Checking stored trials") if len(works) > 1 else works
    changed = [work for work in with_progress if work.changed]
    if changed and if_changed == "stop":
        raise InputError(_question(changed))
    return works


def _question(changed: list[StoredWork]) -> str:
    """Write the message that names the changed files, and the flags with which to answer."""
    distinct = set()
    for work in changed:
        distinct.update(work.changed)
    files = sorted(distinct)
    if len(files) > MOST_FILES_SHOWN:
        files = [*files[:MOST_FILES_SHOWN], f"and {len(files) - MOST_FILES_SHOWN} more"]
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
