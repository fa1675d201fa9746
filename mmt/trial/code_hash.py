"""A hash of the package's code, which tells apart edits that are not committed."""

import re
from functools import cache
from pathlib import Path

from mmt.support.files import digest

PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(r"^ *(from \S+ import (\([^)]*\)|.*)|import .*)$", re.MULTILINE)


@cache
def code_hash(package: Path = PACKAGE) -> str:
    """Paths and imports stay out of it, so moving a module changes nothing."""
    texts = (IMPORT.sub("", path.read_text(encoding="utf-8")) for path in package.rglob("*.py"))
    return digest(sorted(filter(None, (" ".join(text.split()) for text in texts))))
