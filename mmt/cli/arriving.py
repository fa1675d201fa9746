"""Read the input of `mmt translate` where it must have exactly one line for each image.

One line too few or too many may give every later sentence another's image. So the count is checked
as early as it can be, whether the input is a whole file or arrives bit by bit through a pipe.
Blank lines at the end do not count as too many.
"""

import select
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmt.data.text import arriving_lines, stream_lines
from mmt.errors import InputError

PAUSE_SECONDS = 0.5  # A writer that is silent for longer is waiting for its answer.


@dataclass
class _LineCount:
    """The lines that have been seen so far, held against the number of images."""

    name: str  # of the input
    images: int
    images_file: Path | None
    lines: int = 0
    last_with_text: int = 0  # the number of that line, from 1

    def add(self, line: str) -> None:
        self.lines += 1
        if line:
            self.last_with_text = self.lines

    def check_so_far(self) -> None:
        """Refuse input that is already too long."""
        if self.last_with_text > self.images:
            raise self._mismatch(f"at least {self.last_with_text}")

    def check_whole(self) -> None:
        """Refuse input that has ended, and is too long or too short."""
        if self.last_with_text > self.images or self.lines < self.images:
            raise self._mismatch(str(self.lines))

    def _mismatch(self, lines: str) -> InputError:
        return InputError(
            f"{self.name} has {lines} lines, but {self.images_file} has {self.images} images."
        )


def counted_blocks(file: Any, name: str, rows: int, images: Path | None) -> Iterator[list[str]]:
    """Yield the input in blocks of lines, and refuse it unless it has `rows` lines.

    The refusal comes before the first block, unless a pipe's writer pauses before its end. The
    refusal's message calls the input `name`, and names the file of `images`.
    """
    count = _LineCount(name, rows, images)
    if file.seekable():
        return _blocks_of_file(file, count)
    return _blocks_of_pipe(file, count)


def _blocks_of_file(file: Any, count: _LineCount) -> Iterator[list[str]]:
    """Count a file's lines first, and then read it again."""
    start = file.tell()
    for line in stream_lines(file, count.name):
        count.add(line)
    count.check_whole()
    file.seek(start)
    yield from arriving_lines(file, count.name)


def _blocks_of_pipe(file: Any, count: _LineCount) -> Iterator[list[str]]:
    """Yield a pipe's lines, held back until the pipe ends or its writer waits for an answer.

    Holding them back lets a wrong number of lines be refused before anything is translated.
    """
    held_back: list[str] = []
    patience = PAUSE_SECONDS
    for lines in arriving_lines(file, count.name):
        for line in lines:
            count.add(line)
        count.check_so_far()
        held_back += lines
        if held_back and not _has_more_within(file, patience):
            yield held_back
            held_back = []
            patience = 0  # The writer takes turns with us, so later answers need not wait.
    count.check_whole()
    yield held_back


def _has_more_within(file: Any, seconds: float) -> bool:
    """Say whether the pipe has more to read, or ends, within this many seconds."""
    readable, _, _ = select.select([file], [], [], seconds)
    return bool(readable)
