"""WMT's test sets: XML with sources, references and outputs, and the older SGML."""

import html
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from mmt.data.text import read_text
from mmt.errors import InputError

SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.DOTALL)


def is_wmt(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".xml", ".sgm"))


def segments(path: Path, side: str) -> list[list[str]]:
    """The sentences of `src`, `ref` or `hyp`, with a list for each translator or system."""
    text = read_text(path)
    if ".sgm" in path.name.lower():
        found = {"": list(map(html.unescape, SEGMENT.findall(text)))}
    else:
        found = _xml_segments(path, text, side)
    if not any(found.values()):
        raise InputError(f"{path} has no <seg> in a <{side}>, as WMT's files have.")
    if len({len(lines) for lines in found.values()}) > 1:
        counts = ", ".join(f"{name} has {len(lines)}" for name, lines in found.items())
        raise InputError(f"{path} has unlike numbers of <{side}> segments: {counts}.")
    return [[" ".join(line.split()) for line in lines] for lines in found.values()]


def _xml_segments(path: Path, text: str, side: str) -> dict[str, list[str]]:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not whole XML: {error}.") from None
    found: dict[str, list[str]] = defaultdict(list)
    # A test suite's documents have no references, and are not scored.
    for document in (element for element in root.iter("doc") if "testsuite" not in element.attrib):
        for part in document.iter(side):
            author = part.get("translator") or part.get("system") or ""
            found[author] += ["".join(segment.itertext()) for segment in part.iter("seg")]
    return found
