"""Put numbers, settings and lists into words, for the methods section of the report.

A *key* is the name of a setting. A *template* is a clause in which `{key}` stands for its value.
"""

import re
from collections.abc import Iterable, Sequence

from mmt.data.masking import mask_files
from mmt.support.paths import absolute_path_of


def value_text(key: str, value: object) -> str:
    """Return a setting's value as a paper should print it.

    A path is cut to its file's name, since the folders are those of the author's machine. The key
    `mask`, which hides source words, may name several files of words or positions.
    """
    if value is None:
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        # Python writes 1e-07, and a paper would write 1e-7.
        return re.sub(r"e-0(\d)", r"e-\1", f"{value:.6g}")

    text = str(value)
    prefix = text.partition("/")[0]  # such as hf: or words:
    if key == "mask" and mask_files(text):
        return prefix + "+".join(path.name for path in mask_files(text))
    if path := absolute_path_of(text):
        return prefix + path.name
    return text


def either(choices: Sequence[str]) -> str:
    """Join alternatives, as in `a, b or c`."""
    if len(choices) < 2:
        return "".join(choices)
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def span(counts: Iterable[int], thing: str = "") -> str:
    """Return the range of some counts, as in `120 to 140 updates` or `1 epoch`."""
    counts = list(counts)
    least = min(counts)
    most = max(counts)
    numbers = f"{most:,}" if least == most else f"{least:,} to {most:,}"
    if not thing:
        return numbers
    return f"{numbers} {thing}" if most == 1 else f"{numbers} {thing}s"


def share_of_runs(count: int, total: int) -> str:
    """Say in how many runs something happened, as in `3 of 12 runs` or `every run`."""
    if count < total:
        return f"{count:,} of {total:,} runs"
    return "every run" if total > 1 else "the one run"


def quoted(text: str) -> str:
    """Put a user's name or prompt between quotation marks, on one line."""
    return f"“{' '.join(text.split())}”"


def literal(text: str) -> str:
    """Protect a user's text in a template, where braces would be read as a setting's place."""
    return text.replace("{", "{{").replace("}", "}}")


def sentence(clause: str) -> str:
    """Make a sentence of a clause.

    Its first letter becomes a capital, so the clause must not begin with a name that a user gave.
    """
    return f"{clause[0].upper()}{clause[1:]}."
