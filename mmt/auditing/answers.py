"""Make an audit's calls, and store each answer as it arrives, so that no call is made twice.

An *audit* tests whether a finished system uses its images. A *call* asks that system about one
sentence with one image: for a translation, or for the negative log-likelihood (NLL) of a given one.
Calls may be slow or cost money. So their answers are kept in a file that all audits of that system
share, under a hash of what was asked. `trial/audit.py` and `questions.py` use this module.
"""

import json
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mmt.auditing.conditions import Picture
from mmt.auditing.replies import Failure, Fault
from mmt.auditing.system import AuditedSystem
from mmt.store.folders import ANSWERS, Store
from mmt.support.console import counted, say, track
from mmt.support.files import check_format, digest, file_digest, write_text

FORMAT = 2  # the first has no failures with a cause
Progress = Callable[[float], None]  # is told the share of the work that is done


def ignore_progress(share: float) -> None:
    """Stand in where nobody follows the progress."""


@dataclass(frozen=True)
class Call:
    """One question to the system."""

    source: str
    picture: Picture | None
    target: str | None = None  # the translation to score. None asks the system for its own

    @cached_property
    def key(self) -> str:
        """The hash under which its answer is stored."""
        picture_key = self.picture.key if self.picture else None
        return digest([self.source, picture_key, self.target])


class Answers:
    """The answers that are stored in one folder. Hold that folder's lock while asking.

    An answer is a reply to a call for a translation, and otherwise an NLL with its tokens.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / ANSWERS
        self._writing = threading.Lock()
        self._known = _read_answers(self.path)

    def __getitem__(self, call: Call) -> Any:
        return self._known[call.key]

    def __contains__(self, call: Call) -> bool:
        return call.key in self._known

    def content_hash(self) -> str:
        """Hash the whole file, so that any change to an answer shows."""
        return file_digest(self.path)

    def missing(self, calls: Iterable[Call]) -> list[Call]:
        """List those of these calls that have no answer yet, each once."""
        return distinct(call for call in calls if call not in self)

    def ask(
        self, system: AuditedSystem, calls: Iterable[Call], progress: Progress = ignore_progress
    ) -> None:
        """Make the calls that have no answer yet."""
        make_calls(system, self.missing(calls), self._add, progress)

    def announce(self, system: AuditedSystem, calls: Iterable[Call]) -> None:
        """Tell the user how many of these calls are still to be made."""
        if missing := self.missing(calls):
            say(f"{system.options.label}: {counted(len(missing), 'call')} to make.")

    def forget(self, calls: Iterable[Call]) -> None:
        """Remove the answers to these calls from the file, so that they are asked again."""
        for call in calls:
            self._known.pop(call.key, None)
        write_text(self.path, _as_lines(self._known))

    def copy_to(self, folder: Path, calls: Iterable[Call]) -> None:
        """Write the answers to these calls into another folder, to keep them before `forget`."""
        write_text(folder / ANSWERS, _as_lines({call.key: self[call] for call in calls}))

    def _add(self, new_answers: dict[str, Any]) -> None:
        """Append answers to the file at once. Several threads may call this."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._writing, self.path.open("a", encoding="utf-8") as file:
            file.write(_as_lines(new_answers))
            self._known |= new_answers


def _read_answers(path: Path) -> dict[str, Any]:
    """Return the answers in a file, by their calls' keys. A file that is absent has none."""
    if not path.exists():
        return {}
    answers = {}
    for line in path.read_bytes().splitlines():
        try:
            row = json.loads(line)
        except ValueError:  # A line that a crash cut short costs only its own call.
            continue
        check_format(path, row["format"], FORMAT)
        if "fault" in row:
            answers[row["call"]] = Failure(Fault[row["fault"]], row["answer"])
        else:
            answers[row["call"]] = row["answer"]
    return answers


def _as_lines(answers: dict[str, Any]) -> str:
    """Return answers as lines of JSON.

    Each line starts with its line break, so that it stands apart from one that was cut short.
    """
    lines = []
    for key, answer in answers.items():
        row = {"format": FORMAT, "call": key, "answer": answer}
        if isinstance(answer, Failure):
            row |= {"answer": answer.detail, "fault": answer.fault.name}
        lines.append(f"\n{json.dumps(row)}")
    return "".join(lines)


def set_aside_answers(system: AuditedSystem, calls: Iterable[Call], store: Store) -> None:
    """Move the answers to these calls into another folder, so that `--rerun` asks them again.

    The answers to other audits' calls stay, and nothing is deleted.
    """
    folder = store.stage(system.identity)
    with store.locked(folder):
        answers = Answers(folder)
        answered = [call for call in distinct(calls) if call in answers]
        if not answered:
            return
        aside = store.new_set_aside()
        answers.copy_to(aside / folder.relative_to(store.root), answered)
        answers.forget(answered)
    say(f"This audit's earlier answers are now in {aside}")


def distinct(calls: Iterable[Call]) -> list[Call]:
    """Drop the calls that repeat an earlier one, as those with no image often do."""
    return list({call.key: call for call in calls}.values())


def make_calls(
    system: AuditedSystem,
    calls: list[Call],
    receive: Callable[[dict[str, Any]], None],
    progress: Progress = ignore_progress,
) -> None:
    """Ask the system in batches, and hand each batch's answers to `receive`, under their keys."""
    batches = _batches(calls, system.batch)

    @lru_cache(max(2, system.parallel))
    def load(picture: Picture | None) -> Any:
        """Load a picture. Calls come in the order of their pictures, so a small cache serves."""
        return picture.load() if picture else None

    def answer(batch: list[Call]) -> None:
        """Put one batch to the system, as translations or as targets to score."""
        sources = [call.source for call in batch]
        images = [load(call.picture) for call in batch]
        answers: list[Any]
        if batch[0].target is None:
            answers = system.translate(sources, images)
        else:
            answers = system.nll(sources, [call.target or "" for call in batch], images)
        receive({call.key: returned for call, returned in zip(batch, answers, strict=True)})

    with closing(_answer_each(system, answer, batches)) as finished_batches:
        for done, _ in enumerate(track(batches, "Auditing"), 1):
            next(finished_batches)
            progress(done / len(batches))
        next(finished_batches, None)  # lets the generator end by itself, so that it stops nothing


def _batches(calls: list[Call], size: int) -> list[list[Call]]:
    """Split calls into batches that either translate or score.

    They come in the order of their pictures, so that each picture is loaded and encoded once.
    """
    translating = [call for call in calls if call.target is None]
    scoring = [call for call in calls if call.target is not None]
    batches = []
    for of_one_kind in (translating, scoring):
        ordered = sorted(of_one_kind, key=_picture_key)
        batches += [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return sorted(batches, key=lambda batch: _picture_key(batch[0]))


def _picture_key(call: Call) -> str:
    return call.picture.key if call.picture else ""


def _answer_each(
    system: AuditedSystem, answer: Callable[[list[Call]], None], batches: list[list[Call]]
) -> Generator[None, None, None]:
    """Answer the batches, several at once if the system allows, and yield as each one ends.

    After a fault or Ctrl-C, the calls that are under way still store their answers.
    """
    if system.parallel == 1:
        yield from map(answer, batches)
        return
    pool = ThreadPoolExecutor(system.parallel)
    try:
        futures = [pool.submit(answer, batch) for batch in batches]
        for future in as_completed(futures):
            yield future.result()
    except BaseException:
        system.stop()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
