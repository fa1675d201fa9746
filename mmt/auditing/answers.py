"""A system's answers, each stored as it arrives, so that no call is made twice."""

import json
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mmt.auditing.conditions import Picture
from mmt.auditing.replies import Failure, Fault
from mmt.auditing.system import AuditedSystem
from mmt.store.folders import ANSWERS, Store
from mmt.support.console import counted, say, track
from mmt.support.files import check_format, digest, write_text

FORMAT = 2  # the first has no failures with a cause


@dataclass(frozen=True)
class Call:
    source: str
    picture: Picture | None
    target: str | None = None  # to score; None asks for a translation

    @cached_property
    def key(self) -> str:
        return digest([self.source, self.picture and self.picture.key, self.target])


class Answers:
    """Those kept in a folder. Hold its lock while asking."""

    def __init__(self, folder: Path) -> None:
        self.path, self._writing = folder / ANSWERS, threading.Lock()
        self._known: dict[str, Any] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValueError):  # a line that was cut costs only its own call
                row = json.loads(line)
                check_format(self.path, row["format"], FORMAT)
                failure = "fault" in row and Failure(Fault[row["fault"]], row["answer"])
                self._known[row["call"]] = failure or row["answer"]

    def __getitem__(self, call: Call) -> Any:
        return self._known[call.key]

    def __contains__(self, call: Call) -> bool:
        return call.key in self._known

    def missing(self, calls: Iterable[Call]) -> list[Call]:
        return distinct(call for call in calls if call not in self)

    def ask(
        self,
        system: AuditedSystem,
        calls: Iterable[Call],
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        """Make the calls that have no answer yet."""
        make_calls(system, self.missing(calls), self._add, progress)

    def announce(self, system: AuditedSystem, calls: Iterable[Call]) -> None:
        if missing := self.missing(calls):
            say(f"{system.options.label}: {counted(len(missing), 'call')} to make.")

    def forget(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self._known.pop(call.key, None)
        write_text(self.path, _lines(self._known))

    def copy_to(self, folder: Path, calls: Iterable[Call]) -> None:
        """Write the answers to these calls into another folder."""
        write_text(folder / ANSWERS, _lines({call.key: self[call] for call in calls}))

    def _add(self, found: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._writing, self.path.open("a", encoding="utf-8") as file:
            file.write(_lines(found))
            self._known |= found


def set_aside_answers(system: AuditedSystem, calls: Iterable[Call], store: Store) -> None:
    """Move the answers to these calls out of the way. Those to other audits' calls stay."""
    place = store.stage(system.identity)
    with store.locked(place):
        answers = Answers(place)
        answered = [call for call in distinct(calls) if call in answers]
        if not answered:
            return
        aside = store.new_set_aside()
        answers.copy_to(aside / place.relative_to(store.root), answered)
        answers.forget(answered)
    say(f"This audit's earlier answers are now in {aside}")


def _lines(answers: dict[str, Any]) -> str:
    """Each starts with its line break, so that it stands apart from a line that was cut."""
    lines = []
    for key, answer in answers.items():
        row = {"format": FORMAT, "call": key, "answer": answer}
        if isinstance(answer, Failure):
            row |= {"answer": answer.detail, "fault": answer.fault.name}
        lines.append(f"\n{json.dumps(row)}")
    return "".join(lines)


def distinct(calls: Iterable[Call]) -> list[Call]:
    return list({call.key: call for call in calls}.values())


def make_calls(
    system: AuditedSystem,
    calls: list[Call],
    receive: Callable[[dict[str, Any]], None],
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    """Hand each batch's answers to `receive` as they arrive, under their calls' keys."""
    batches = _batches(calls, system.batch)
    load = lru_cache(max(2, system.parallel))(lambda picture: picture and picture.load())

    def answer(batch: list[Call]) -> None:
        sources, images = [c.source for c in batch], [load(c.picture) for c in batch]
        answers: list[Any]
        if batch[0].target is None:
            answers = system.translate(sources, images)
        else:
            answers = system.nll(sources, [c.target or "" for c in batch], images)
        receive({call.key: given for call, given in zip(batch, answers, strict=True)})

    with closing(_as_they_end(system, answer, batches)) as ends:
        for done, _ in enumerate(track(batches, "Auditing"), 1):
            next(ends)
            progress(done / len(batches))
        next(ends, None)


def _batches(calls: list[Call], size: int) -> list[list[Call]]:
    """In the order of their pictures, so that each is loaded and encoded once."""

    def shown(call: Call) -> str:
        return call.picture.key if call.picture else ""

    kinds = ([c for c in calls if (c.target is None) == writes] for writes in (True, False))
    ordered = (sorted(kind, key=shown) for kind in kinds)
    batches = (group[n : n + size] for group in ordered for n in range(0, len(group), size))
    return sorted(batches, key=lambda batch: shown(batch[0]))


def _as_they_end(
    system: AuditedSystem, answer: Callable[[list[Call]], None], batches: list[list[Call]]
) -> Generator[None, None, None]:
    """After a fault or Ctrl-C, the calls that are under way still store their answers."""
    if system.parallel == 1:
        yield from map(answer, batches)
        return
    pool = ThreadPoolExecutor(system.parallel)
    try:
        for future in as_completed([pool.submit(answer, batch) for batch in batches]):
            yield future.result()
    except BaseException:
        system.stop()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
