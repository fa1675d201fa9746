"""Messages and progress go to stderr, so that stdout holds only results."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")
QUIET_SECONDS = 15
SIZES = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}

# Markup is off because messages quote users' names and sentences.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@cache
def say_once(message: str) -> None:
    say(message)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def disk_size(count: float) -> str:
    unit, scale = next((u, s) for u, s in SIZES.items() if count >= s or u == "kB")
    return f"{count / scale:.{int(count < 10 * scale)}f} {unit}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    """As in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def columns(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Pace:
    """Says now and then how far some work is. Plain lines suit log files too."""

    def __init__(
        self, label: str, total: int, already: int = 0, shown: Callable[[int], str] = "{:,}".format
    ) -> None:
        """`already` is the amount that was done before, and `shown` puts an amount into words."""
        self._label = label
        self._total = total
        self._already = already
        self._shown = shown
        self._started = self._spoken = time.monotonic()

    def reach(self, done: int) -> None:
        """Take note that this much of the total is done."""
        now = time.monotonic()
        if done <= self._already or now - self._spoken <= QUIET_SECONDS:
            return
        seconds_each = (now - self._started) / (done - self._already)
        left = duration(seconds_each * (self._total - done))
        say(f"{self._label}: {self._shown(done)} of {self._shown(self._total)}, about {left} left")
        self._spoken = now


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield the items, saying now and then how far it is."""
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
