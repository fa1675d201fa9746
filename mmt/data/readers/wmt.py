"""Reads the files of the WMT shared tasks, so that they can be scored as they are distributed.

The newer ones are XML, and may hold the sources, several references and several systems' outputs.
The older ones are SGML, and hold one of those. Both call a sentence a segment.
"""

import html
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from mmt.data.text import read_text
from mmt.errors import InputError

SGML_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.DOTALL)


def is_wmt(path: Path) -> bool:
    """Say whether a file to be scored needs this reader, going by its extension."""
    name = path.name.lower().removesuffix(".gz")
    return name.endswith((".xml", ".sgm"))


def segments(path: Path, side: str) -> list[list[str]]:
    """Return the sources (`src`), references (`ref`) or outputs (`hyp`) that a file holds.

    There is a list of sentences for each author, which is a translator or a system. An SGML file
    holds only one side, so `side` is not looked at there. A file is refused if it has no segments,
    or if its authors have different numbers of them.
    """
    text = read_text(path)
    if ".sgm" in path.name.lower():
        by_author = {"": [html.unescape(segment) for segment in SGML_SEGMENT.findall(text)]}
    else:
        by_author = _xml_segments(path, text, side)

    if not any(by_author.values()):
        raise InputError(f"{path} has no <seg> in a <{side}>, as WMT's files have.")
    lengths = {len(lines) for lines in by_author.values()}
    if len(lengths) > 1:
        counts = ", ".join(f"{author} has {len(lines)}" for author, lines in by_author.items())
        raise InputError(f"{path} has different numbers of <{side}> segments: {counts}.")

    columns = []
    for lines in by_author.values():
        columns.append([" ".join(line.split()) for line in lines])
    return columns


def _xml_segments(path: Path, text: str, side: str) -> dict[str, list[str]]:
    """Return the segments of one side of an XML file, by their author."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not whole XML: {error}.") from None

    by_author: dict[str, list[str]] = defaultdict(list)
    for document in root.iter("doc"):
        if "testsuite" in document.attrib:  # these have no references, and are not scored
            continue
        for version in document.iter(side):
            author = version.get("translator") or version.get("system") or ""
            by_author[author] += ["".join(segment.itertext()) for segment in version.iter("seg")]
    return by_author
