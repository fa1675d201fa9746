"""Every file of a data folder that looks like data: read as what, or passed over and why."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mmt.data.manifest import MANIFEST
from mmt.data.names import PHOTO_TYPES

NOT_DATA = re.compile(
    r"\..*|__\w+|readme.*|licen[cs]e.*|makefile|.*\.(md|rst|py|sh|ipynb|html|pdf|bib|log|lock)",
    re.IGNORECASE,
)
REASONS = {
    r".*\.(npy|npz|pth|pt|hdf5|h5|partial)": "no split takes features of this set from such a name",
    rf".*\.({'|'.join(PHOTO_TYPES)})": f"photos; name their folder as `photos` in {MANIFEST}",
    r".*\.(zip|tar|tgz|tar\.\w+)": f"an archive; unpack text, or name it as `photos` in {MANIFEST}",
}
UNNAMED = f"no split's file is named like this; {MANIFEST} can give other names"
LISTED = 30  # names for one reason


def inventory(root: Path, uses: dict[Path, str], passed: dict[Path, str]) -> list[str]:
    """A folder in which nothing is read is accounted for as a whole."""
    lines = [f"Read {_shown(path, root)}: {use}" for path, use in uses.items() if use]
    by_reason = defaultdict(list)
    opened = {parent for path in [*uses, *passed] for parent in path.parents}
    for path in _entries(root, opened):
        if path not in uses and not NOT_DATA.fullmatch(path.name):
            by_reason[_reason(path, passed)].append(_shown(path, root))
    for reason, names in by_reason.items():
        more = f" and {len(names) - LISTED:,} more" * (len(names) > LISTED)
        lines.append(f"Passed over {', '.join(names[:LISTED])}{more}: {reason}")
    return lines


def _entries(folder: Path, opened: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield from _entries(path, opened) if path in opened else [path]


def _reason(path: Path, passed: dict[Path, str]) -> str:
    if not path.is_dir():
        by_type = (why for like, why in REASONS.items() if re.fullmatch(like, path.name.lower()))
        return next(by_type, passed.get(path, UNNAMED))
    if path.name.startswith("features_"):
        return "nothing in it is read as this set of features, which the key `features` chooses"
    if path.name == "raw":
        return "such a folder is read only for pretrained translators and audited systems"
    return "nothing in such a folder is read; if it holds a corpus, pass it as --data"


def _shown(path: Path, root: Path) -> str:
    return f"{path.relative_to(root) if path.is_relative_to(root) else path}{'/' * path.is_dir()}"
