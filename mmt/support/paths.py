"""Paths that stand inside a value or a sentence."""

import os
import re
from pathlib import Path

ELIDED = ".../"  # in place of the folders of a path
FOLDERS = re.compile(r"""(?<![\w./~<-])/(?:[^\s/'"`,;:()]+/)+""")
PATH_VALUE = re.compile(r"(\w+:)?(/(?!/).*)")  # such as /data/a.txt, or words:/data/a.txt


def absolute_path_of(value: object) -> Path | None:
    """Return the path that a key's value is, after any prefix such as `hf:`."""
    found = PATH_VALUE.fullmatch(value) if isinstance(value, str) else None
    return Path(found[2]) if found else None


def without_folders(text: str) -> str:
    """Shorten each absolute path in the text to its last part. A web address stays whole."""
    return FOLDERS.sub(ELIDED, text)


def split_paths(joined: str, folder: Path = Path()) -> list[Path]:
    """Split paths that are joined by `+`. A `+` within the name of an existing file stays.

    Relative paths are found from `folder`.
    """
    parts, paths = joined.split("+"), []
    while parts:
        readings = [
            (count, folder / Path("+".join(parts[:count]).strip()).expanduser())
            for count in range(1, len(parts) + 1)
        ]
        # Unlike `Path.is_file`, this takes a name that is too long for the system.
        existing = [reading for reading in readings if os.path.isfile(reading[1])]  # noqa: PTH113
        count, path = existing[-1] if existing else readings[0]
        paths.append(path)
        del parts[:count]
    return paths
