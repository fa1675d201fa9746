"""Input that must have a line for each image, whether it is all there or comes bit by bit."""

import select
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmt.data.text import arriving_lines, stream_lines
from mmt.errors import InputError

PAUSE_SECONDS = 0.5  # a writer that is silent for longer is waiting for its answer


def counted_blocks(file: Any, name: str, rows: int, images: Path | None) -> Iterator[list[str]]:
    """A row too few or too many may shift them all, so the count is checked as soon as it can be.

    That is before any output, unless a pipe's writer pauses before its end.
    """
    count = filled = 0

    def check(is_whole: bool) -> None:
        if filled > rows or (is_whole and count < rows):
            lines = count if is_whole else f"at least {filled}"
            raise InputError(f"{name} has {lines} lines, but {images} has {rows} images.")

    if file.seekable():
        start = file.tell()
        for count, line in enumerate(stream_lines(file, name), 1):
            filled = count if line else filled
        check(is_whole=True)
        file.seek(start)
        yield from arriving_lines(file, name)
        return

    waiting: list[str] = []
    pause = PAUSE_SECONDS
    for lines in arriving_lines(file, name):
        filled = max((n for n, line in enumerate(lines, count + 1) if line), default=filled)
        count += len(lines)
        waiting += lines
        check(is_whole=False)
        if waiting and not select.select([file], [], [], pause)[0]:
            yield waiting
            waiting, pause = [], 0
    check(is_whole=True)
    yield waiting
