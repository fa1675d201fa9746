"""Messages and progress go to stderr, so that stdout holds only results."""

import time
from collections.abc import Iterator, Sequence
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


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield the items, saying now and then how far it is. Plain lines suit log files too."""
    started = spoken = time.monotonic()
    for done, item in enumerate(items):
        now = time.monotonic()
        if done and now - spoken > QUIET_SECONDS:
            left = (now - started) * (len(items) - done) / done
            say(f"{label}: {done:,} of {len(items):,}, about {duration(left)} left")
            spoken = now
        yield item
