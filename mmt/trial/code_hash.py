"""A hash of the package's code, which tells apart edits that are not committed."""

import re
from functools import cache
from pathlib import Path

from mmt.support.files import digest

PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(r"^ *(from \S+ import (\([^)]*\)|.*)|import .*)$", re.MULTILINE)
# Released code whose results this code gives too, as the tests of `tests/stored` hold.
SAME_RESULTS = {"110f1327aaa41302", "bc32e9fb28e7d324"}


@cache
def code_hash(package: Path = PACKAGE) -> str:
    """Paths and imports stay out of it, so moving a module changes nothing."""
    paths = (path for path in package.rglob("*.py") if path.name != "moved.py")
    texts = (IMPORT.sub("", path.read_text(encoding="utf-8")) for path in paths)
    return digest(sorted(filter(None, (" ".join(text.split()) for text in texts))))


def same_code(hashes: list[str | None]) -> bool:
    """A trial that was trained on several has them joined by ` + `."""
    parts = [part for each in hashes for part in str(each).split(" + ")]
    return len({code_hash() if each in SAME_RESULTS else each for each in parts}) <= 1
