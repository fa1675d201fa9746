"""A run's name. The list of runs shows only its first two dozen characters."""

import re

ROOM = 24


def run_names(systems: set[str]) -> dict[str, tuple[str, str]]:
    """By system, the text before the seed: in full where it fits, and else by initials."""
    short = {system: _initials(system) for system in systems}
    is_clear = len(set(short.values())) == len(systems)
    return {
        system: (system, " seed=")
        if len(f"{system} seed=1") <= ROOM
        else (short[system] if is_clear else system, " s")
        for system in systems
    }


def is_ours(name: str, system: str) -> bool:
    """A name that a user has typed is theirs to keep."""
    stem = re.sub(r" (seed=|s)\d+$", "", name)
    return stem != name and stem in (system[:200], _initials(system)[:200])


def _initials(system: str) -> str:
    """`doubly_attentive weight_decay=0.1` becomes `DA wd=0.1`. A file keeps its name."""

    def shorten(word: str) -> str:
        key, equals, value = word.partition("=")
        if not re.fullmatch(r"[a-z]+(_[a-z]+)+", key):
            return word
        letters = "".join(part[0] for part in key.split("_"))
        return f"{letters}={value}" if equals else letters.upper()

    return " ".join(map(shorten, system.split()))
