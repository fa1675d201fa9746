"""Prints messages and progress, and puts numbers and lists into words for them.

All of it goes to stderr, so that stdout holds only results and can be piped.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")
QUIET_SECONDS = 15  # the least time between two reports of progress, and before the first
BYTES_BY_UNIT = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}

# Markup is off because messages quote users' names and sentences.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """Print a message for the user on stderr, exactly as it is written."""
    console.print(message)


@cache
def say_once(message: str) -> None:
    """Print a message only the first time that it is given, for a notice that would repeat."""
    say(message)


def duration(seconds: float) -> str:
    """Put a time into words, such as `40 s`, `12 min` or `2.5 h`."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    minutes = seconds / 60
    if minutes < 100:
        return f"{minutes:.0f} min"
    return f"{seconds / 3600:.1f} h"


def disk_size(count: float) -> str:
    """Put a number of bytes into words, such as `4.4 GB` or `120 kB`."""
    fitting_units = [unit for unit, size in BYTES_BY_UNIT.items() if count >= size]
    unit = fitting_units[0] if fitting_units else "kB"
    amount = count / BYTES_BY_UNIT[unit]
    decimals = 1 if amount < 10 else 0
    return f"{amount:.{decimals}f} {unit}"


def counted(count: int, thing: str) -> str:
    """Return a number with its noun, such as `1 trial` or `1,200 trials`."""
    plural_ending = "" if count == 1 else "s"
    return f"{count:,} {thing}{plural_ending}"


def listed(names: Sequence[str]) -> str:
    """Join names as a sentence does: `a, b and c`."""
    if not names:
        return ""
    all_but_last = ", ".join(names[:-1])
    last = names[-1]
    if all_but_last and last:
        return f"{all_but_last} and {last}"
    return all_but_last or last


def columns(lines: Sequence[Sequence[str]]) -> str:
    """Lay out rows of cells as text, with each column padded to its widest cell."""
    widths = []
    for column in zip(*lines, strict=True):
        widths.append(max(len(cell) for cell in column))
    padded_lines = []
    for cells in lines:
        padded_cells = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        padded_lines.append("  ".join(padded_cells).rstrip())
    return "\n".join(padded_lines)


class Pace:
    """Reports the progress of long work now and then, in plain lines that suit log files too."""

    def __init__(
        self, label: str, total: int, already: int = 0, shown: Callable[[int], str] = "{:,}".format
    ) -> None:
        """Start the clock for work of the size `total`, which `label` names in each report.

        `already` is the amount that was done before, as in a resumed download. `shown` puts an
        amount into words.
        """
        self._label = label
        self._total = total
        self._already = already
        self._shown = shown
        self._start_time = time.monotonic()
        self._last_report_time = self._start_time

    def reach(self, done: int) -> None:
        """Print the amount done and the time left, unless the last report is too recent."""
        now = time.monotonic()
        if done <= self._already or now - self._last_report_time <= QUIET_SECONDS:
            return
        seconds_each = (now - self._start_time) / (done - self._already)
        left = duration(seconds_each * (self._total - done))
        say(f"{self._label}: {self._shown(done)} of {self._shown(self._total)}, about {left} left")
        self._last_report_time = now


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield the items, and say now and then how many of them the caller has worked through."""
    pace = Pace(label, len(items))
    for done, item in enumerate(items):
        pace.reach(done)
        yield item


def is_interactive() -> bool:
    """Return whether somebody at a terminal can see a question and answer it."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> bool:
    """Ask a question on the terminal, and return whether the answer is yes."""
    console.print(f"{question} [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
