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

from mmt.auditing.pictures import Picture
from mmt.auditing.subject import Subject
from mmt.support.console import counted, say, track
from mmt.support.files import check_format, digest

FORMAT = 1
FILE = "answers.jsonl"


@dataclass(frozen=True)
class Call:
    source: str
    picture: Picture | None
    target: str | None = None  # to score; None asks for a translation

    @cached_property
    def key(self) -> str:
        return digest([self.source, self.picture and self.picture.key, self.target])


class Answers:
    """Hold the folder's lock while asking."""

    def __init__(self, folder: Path) -> None:
        self.path, self._writing = folder / FILE, threading.Lock()
        self._known: dict[str, Any] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValueError):  # a line that was cut costs only its own call
                row = json.loads(line)
                check_format(self.path, row["format"], FORMAT)
                self._known[row["call"]] = row["answer"]

    def __getitem__(self, call: Call) -> Any:
        return self._known[call.key]

    def missing(self, calls: Iterable[Call]) -> list[Call]:
        return list({call.key: call for call in calls if call.key not in self._known}.values())

    def ask(
        self,
        subject: Subject,
        calls: Iterable[Call],
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        if missing := self.missing(calls):
            say(f"{subject.options.label}: {counted(len(missing), 'call')} to make.")
        batches = _batches(missing, subject.batch)
        load = lru_cache(max(2, subject.parallel))(lambda picture: picture and picture.load())

        def answer(batch: list[Call]) -> None:
            sources, images = [c.source for c in batch], [load(c.picture) for c in batch]
            if batch[0].target is None:
                self._add(batch, subject.translate(sources, images))
            else:
                self._add(batch, subject.nll(sources, [c.target or "" for c in batch], images))

        with closing(_as_they_end(subject, answer, batches)) as ends:
            for done, _ in enumerate(track(batches, "Auditing"), 1):
                next(ends)
                progress(done / len(batches))

    def _add(self, batch: list[Call], answers: list[Any]) -> None:
        found = {call.key: each for call, each in zip(batch, answers, strict=True)}
        rows = ({"format": FORMAT, "call": key, "answer": each} for key, each in found.items())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._writing, self.path.open("a", encoding="utf-8") as file:
            file.write("".join(f"\n{json.dumps(row)}" for row in rows))  # after any cut line
            self._known |= found


def _batches(calls: list[Call], size: int) -> list[list[Call]]:
    """In the order of their pictures, so that each is loaded and encoded once."""

    def shown(call: Call) -> str:
        return call.picture.key if call.picture else ""

    kinds = ([c for c in calls if (c.target is None) == writes] for writes in (True, False))
    ordered = (sorted(each, key=shown) for each in kinds)
    batches = (each[n : n + size] for each in ordered for n in range(0, len(each), size))
    return sorted(batches, key=lambda batch: shown(batch[0]))


def _as_they_end(
    subject: Subject, answer: Callable[[list[Call]], None], batches: list[list[Call]]
) -> Generator[None, None, None]:
    """After a fault or Ctrl-C, the calls that are under way still store their answers."""
    if subject.parallel == 1:
        yield from map(answer, batches)
        return
    pool = ThreadPoolExecutor(subject.parallel)
    try:
        for future in as_completed([pool.submit(answer, batch) for batch in batches]):
            yield future.result()
    finally:
        subject.stop()
        pool.shutdown(cancel_futures=True)
