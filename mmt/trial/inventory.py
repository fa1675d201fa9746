"""Lists, for `mmt check`, what each file in a data folder was read as, or why it was passed over.

A test set or a file of features that is ignored in silence would be missed only after training. So
every file that looks like data is accounted for.
"""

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
REASON_BY_PATTERN = {  # why a file of each type is not read
    r".*\.(npy|npz|pth|pt|hdf5|h5|partial)": "no split takes features of this set from such a name",
    rf".*\.({'|'.join(PHOTO_TYPES)})": f"photos; name their folder as `photos` in {MANIFEST}",
    r".*\.(zip|tar|tgz|tar\.\w+)": f"an archive; unpack text, or name it as `photos` in {MANIFEST}",
}
DEFAULT_REASON = f"no split's file is named like this; {MANIFEST} can give other names"
MOST_LISTED = 30  # names for one reason


def inventory(root: Path, uses: dict[Path, str], passed: dict[Path, str]) -> list[str]:
    """Return a line for each file that was read, and one for each reason why others were not.

    `uses` says what each file was read as, and an empty text there keeps a known file out of the
    listing. `passed` holds the reasons for which the corpus's readers passed files over.
    """
    lines = [f"Read {_short_name(path, root)}: {use}" for path, use in uses.items() if use]

    folders_in_use: set[Path] = set()
    for path in [*uses, *passed]:
        folders_in_use.update(path.parents)
    names_by_reason = defaultdict(list)
    for path in _entries(root, folders_in_use):
        if path not in uses and not NOT_DATA.fullmatch(path.name):
            names_by_reason[_reason(path, passed)].append(_short_name(path, root))

    for reason, names in names_by_reason.items():
        listed = ", ".join(names[:MOST_LISTED])
        if len(names) > MOST_LISTED:
            listed += f" and {len(names) - MOST_LISTED:,} more"
        lines.append(f"Passed over {listed}: {reason}")
    return lines


def _entries(folder: Path, folders_in_use: set[Path]) -> Iterator[Path]:
    """Yield a folder's files, and those of each subfolder in which something is used.

    Any other subfolder is yielded as one entry, so that a folder of photos takes only one name.
    """
    for path in sorted(folder.iterdir()):
        if path in folders_in_use:
            yield from _entries(path, folders_in_use)
        else:
            yield path


def _reason(path: Path, passed: dict[Path, str]) -> str:
    """Say why a file or a whole folder is not read."""
    if not path.is_dir():
        for pattern, reason in REASON_BY_PATTERN.items():
            if re.fullmatch(pattern, path.name.lower()):
                return reason
        return passed.get(path, DEFAULT_REASON)
    if path.name.startswith("features_"):
        return "nothing in it is read as this set of features, which the key `features` chooses"
    if path.name == "raw":
        return "such a folder is read only for systems that take raw text"
    return "nothing in such a folder is read; if it holds a corpus, pass it as --data"


def _short_name(path: Path, root: Path) -> str:
    """Return a path as seen from the data folder, with a slash at the end if it is a folder."""
    name = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return f"{name}/" if path.is_dir() else name
